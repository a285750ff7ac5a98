"""A user's own module with a remedy around it, and the module that `to_torch` returns."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppl_compare.errors import InputError
from ppl_compare.model.importing import outputs, plain
from ppl_compare.model.importing.caller import Output, meant
from ppl_compare.model.importing.prefix import Prefix
from ppl_compare.model.importing.selection import Head, linked_outputs, selected
from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.serving.draws import Buffers
from ppl_compare.model.torch_namespace import TORCH

Facts = Mapping[str, Any]  # of an audited module; docs/reference/format.md lists them


def members_of(net: Any, facts: Facts) -> list[Any]:
    """Any but the network that was audited is refused."""
    members = [*net] if isinstance(net, list | tuple | nn.ModuleList) else [net]
    if not all(map(callable, members)) or plain.weights_hash(members) != facts["hash"]:
        raise InputError(
            "That is not the network that was audited, for its weights differ; load those "
            "weights, or audit this one."
        )
    return members


class Backbone(nn.Module):
    """The user's module, which is not copied, up to the input of one of its layers."""

    def __init__(self, net: nn.Module, layer: str) -> None:
        super().__init__()
        self.net, self.layer = net, layer

    def forward(self, *inputs: Any, **keywords: Any) -> Tensor:
        with plain.in_modes(self.net, ()), plain.DropoutOff():  # noqa: SIM117
            with plain.inputs_of(self.net, [self.layer]) as seen:
                self.net(*inputs, **keywords)
        return seen[self.layer]


class ModuleDraws(nn.Module):
    """So many draws of the user's own modules; or with none, one pass with the dropout off."""

    def __init__(
        self, members: list[Any], output: Output, facts: Facts, likelihood: Likelihood, draws: int
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(members) if isinstance(members[0], nn.Module) else members
        self.calls, self.facts, self.likelihood, self.draws = [output], facts, likelihood, draws
        self.heads = tuple(Head(*each) for each in facts["heads"])

    def forward(self, *inputs: Any, **keywords: Any) -> Tensor:
        facts, found = self.facts, []
        for net in self.members:
            with (
                plain.in_modes(net, facts["train_mode"] if self.draws else ()),
                ExitStack() as scope,
            ):
                if not self.draws:
                    scope.enter_context(plain.DropoutOff())
                elif facts["prefix"]:
                    scope.enter_context(Prefix([*map(net.get_submodule, facts["prefix"])]).reused())
                count = math.ceil(max(self.draws, 1) / len(self.members))
                found += [self._f(net(*inputs, **keywords)) for _ in range(count)]
        return torch.stack(found)

    def with_features(self, *inputs: Any, **keywords: Any) -> tuple[Tensor, Tensor]:
        net, layer = self.members[0], self.facts["last_layer"]
        with plain.inputs_of(net, [layer]) as seen:
            f = self(*inputs, **keywords)
        axis = -1 if isinstance(net.get_submodule(layer), nn.Linear) else 1
        return f, self._by_position(seen[layer], axis)

    def _f(self, found: Any) -> Tensor:
        parts = dict(outputs.tensors(meant(found, self.calls[0])))
        own = {
            path: parts[path].reshape(1, -1)
            if path in self.facts["shared"]
            else self._by_position(parts[path], self.facts["class_axis"])
            for path, *_ in self.heads
        }
        heads = linked_outputs(selected(TORCH, own, self.heads), self.facts["links"], TORCH)
        with heads.device:
            return self.likelihood.to_f(TORCH, heads)

    def _by_position(self, values: Tensor, axis: int) -> Tensor:
        if self.facts["class_axis"] is None:
            return values.reshape(values.shape[0], -1)
        return values.movedim(axis, -1) if axis else values[..., None]


class Remedied(nn.Module):
    """`table` has a `spread` and a `temperature`, and may have draws of a `head`."""

    def __init__(self, base: Any, likelihood: Likelihood, table: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.base, self.likelihood, self.remedy = base, likelihood, Buffers(table)

    def forward(self, *inputs: Any, **keywords: Any) -> Tensor:
        table, likelihood = self.remedy.table(), self.likelihood
        if (head := table.get("head")) is None:
            f = self.base(*inputs, **keywords)
        else:
            f, features = self.base.with_features(*inputs, **keywords)
            own = torch.einsum("...u,duo->d...o", features.to(head), head[:, :-1])
            own = (own.movedim(0, -2) + head[:, -1]).movedim(-2, 0)
            f = torch.cat([own, f[..., likelihood.outputs :].expand(*own.shape[:-1], -1)], -1)
        return likelihood.rescaled(TORCH, f, table["spread"], table["temperature"])


class Served(nn.Module):
    """`torch.export` makes it self-contained.

    The likelihood's parameters, such as `noise_sd`, are buffers of shape (draw, 1, output).
    """

    def __init__(
        self,
        draws: nn.Module,
        backbone: nn.Module | None,
        likelihood: Likelihood,
        parameters: Mapping[str, np.ndarray],
        kept: list[int],
        class_axis: int | None,
    ) -> None:
        super().__init__()
        self.functions, self.backbone, self.kept, self.axis = draws, backbone, kept, class_axis
        self.outputs = likelihood.outputs if likelihood.functions > likelihood.outputs else None
        for name, values in parameters.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32, device="cpu"))

    # An export's `dynamic_shapes` could not name a first input that was among the others.
    def forward(self, x: Any = None, *more: Any, **keywords: Any) -> Tensor:
        """f (draw, row, output), as `Posterior.functions` gives it."""
        f = self.all_functions(*[x] * (x is not None), *more, **keywords)[..., : self.outputs]
        return f.movedim(-1, 1 + self.axis) if self.axis else f

    def all_functions(self, *inputs: Any, **keywords: Any) -> Tensor:
        """With any further ones after them, such as a heteroscedastic model's log noise sds."""
        if self.backbone is not None:
            return self.functions(self.backbone(*inputs, **keywords))
        return self.functions(*inputs, **keywords)
