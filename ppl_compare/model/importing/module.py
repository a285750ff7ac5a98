"""Any torch module, as plain layers where it amounts to those and otherwise as a graph."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.importing import links, modes, tracing
from ppl_compare.model.importing.agreement import require_agreement
from ppl_compare.model.importing.borrowed import borrow
from ppl_compare.model.importing.imported import Imported
from ppl_compare.model.importing.masking import Masking
from ppl_compare.model.importing.sequential import TorchLayers
from ppl_compare.model.importing.tracing import UntraceableError
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.networks.chain import Chain, dense_chain
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.priors import Prior

CHECKED_ROWS, SAMPLED_DRAWS, BATCH = 4, 4, 509  # a prime, which no other axis is likely to equal
MOST_PARAMETERS = 20_000_000


class TorchModule:
    """`x` holds some flat rows. `shapes` are those that a row may have, the likeliest first."""

    def __init__(
        self, module: Any, x: np.ndarray, shapes: Sequence[Sequence[int]], whole: bool = False
    ) -> None:
        self.x, self.borrowed = x, borrow(module, x[:CHECKED_ROWS], shapes, whole)
        self.name, self.shape = self.borrowed.name, self.borrowed.shape
        self.size = sum(each.numel() for each in module.parameters())
        self.trainable = sum(p.numel() for p in module.parameters() if p.requires_grad) or self.size
        heads = self.borrowed.heads(x[:CHECKED_ROWS], masking := Masking())
        self.heads, self.width, self.silenced = len(heads), heads[0].shape[1], masking.silenced
        self.masked = bool(masking.drawn)
        if not all(np.isfinite(head).all() for head in heads):
            raise InputError(f"The {self.name}'s outputs are not finite; check it and its inputs.")
        self._endings: dict[int, str | None] = {}
        self.layers: TorchLayers | None = None
        if (
            not self.borrowed.left_off
            and len({each.requires_grad for each in module.parameters()}) == 1
        ):
            with suppress(InputError):
                layers = TorchLayers.of(module)
                if layers.conv or layers.dense[0].in_features == x.shape[1]:
                    self.layers = layers

    @classmethod
    def of_example(cls, module: Any, example: Any, image: Any) -> Self:
        if isinstance(example, tuple | dict):
            raise InputError(
                "example must be one array of rows; wrap a module that takes several in one that "
                "slices them from a single tensor."
            )
        try:
            rows = torch.as_tensor(example if torch.is_tensor(example) else np.array(example))
        except (TypeError, ValueError) as error:
            raise InputError(f"example must hold numbers, such as x[:2]: {error}") from None
        if rows.ndim < 1 or not rows.numel():
            raise InputError("example must hold at least one row, as x[:2] does.")
        x = rows[:BATCH].double().numpy(force=True).reshape(len(rows[:BATCH]), -1)
        return cls(
            module, x, [rows.shape[1:], *[image] * bool(image)], not rows.is_floating_point()
        )

    @cached_property
    def sample(self) -> list[np.ndarray]:
        """Each head's (draw, row, output) at `x`."""
        return self.borrowed.draws(self.x, SAMPLED_DRAWS, 0, BATCH)

    @cached_property
    def _trace(self) -> tracing.Trace | UntraceableError:
        if self.size > MOST_PARAMETERS:
            return UntraceableError(
                f"The {self.name} has {self.size:,} parameters, and a graph may have "
                f"{MOST_PARAMETERS:,}."
            )
        try:
            return tracing.trace(self.borrowed, self.x[0])
        except UntraceableError as error:
            return error

    def ending(self, head: int = 0) -> str | None:
        """As from `links.ending_of`. Head 1 is the second half of a single head."""
        if self.layers and not head:
            return ("sigmoid" if self.width == 1 else "softmax") if self.layers.ended else None

        def part(heads: list[np.ndarray]) -> np.ndarray:
            return heads[0][..., self.width // 2 :] if head == len(heads) else heads[head]

        def other(trial: int) -> np.ndarray:
            return part(self.borrowed.with_other_weights(self.x[:CHECKED_ROWS], trial))

        if head not in self._endings:
            found = links.ending_of(part(self.sample), other)
            self._endings[head] = "positive" if head and found in ("sigmoid", "softmax") else found
        return self._endings[head]

    def completed(self, likelihood: LikelihoodSpec) -> LikelihoodSpec:
        """With the kind and the scale that its outputs show, if they show any."""
        if not likelihood.stated:
            if (ending := self.ending()) in ("softmax", "log_softmax", "sigmoid"):
                several = ending == "sigmoid" and self.width > 1
                likelihood = replace(likelihood, kind="bernoulli" if several else "categorical")
            elif self.heads > 1:
                likelihood = replace(likelihood, kind="heteroscedastic")
        if not _has_scale(likelihood) or "scale" in likelihood.settings:
            return likelihood
        if self.borrowed.gives_normal:
            return read_spec(likelihood.to_dict() | {"scale": "sd"})
        if self.ending(1) == "positive":
            raise InputError(
                f"The {self.name}'s second output is positive; say what it is, with "
                'likelihood={"kind": "heteroscedastic", "scale": "sd"} or "variance".'
            )
        return likelihood

    def imported(self, likelihood: LikelihoodSpec, plain: bool = True) -> Imported:
        """Under this likelihood. Unless `plain`, even plain layers are kept as a graph."""
        wanted = self._links(likelihood)
        if off := [*self.borrowed.left_off]:
            notify(
                f"In eval mode the {self.name} has only some of its dropout on, so that in "
                f"{listed(off)} stays off. To use it all, give it after net.train()."
            )
        if plain and self.layers and not any(wanted[1:]) and self.layers.ended == bool(wanted[0]):
            return self.layers.imported(self.shape if len(self.shape) == 3 else None)
        if isinstance(trace := self._trace, UntraceableError):
            raise trace
        b, heads = trace.builder, trace.heads
        if len(wanted) > len(heads):
            heads = [
                b.slice(heads[0], 0, self.width // 2),
                b.slice(heads[0], 0, self.width // 2, None),
            ]
        parts = [links.linked_node(b, *each) for each in zip(heads, wanted, strict=False)]
        output = b.concatenate(parts, 0) if any(wanted) or self.heads > 1 else trace.heads[0]
        settings, draws = trace.finished(output)
        if not settings["parameters"]:
            raise UntraceableError(f"The {self.name}'s output depends on none of its parameters.")
        settings = {"name": self.name, "input_shape": [*self.shape], **settings}
        graph = Graph.build(settings, self.x.shape[1], output.shape[0], Prior(), None)
        rates, chain = [round(1 - draw.keep, 7) for draw in draws], dense_chain(graph)
        is_plain = plain and isinstance(chain, Chain) and graph.nodes[chain.start][0] == "input"
        require_agreement(self.borrowed, trace, self.x[:CHECKED_ROWS], not is_plain)
        if is_plain and isinstance(chain, Chain):
            return _as_layers(chain, trace.weights, rates)
        settings["tokens"] = (
            [*range(graph.inputs)] if self.borrowed.whole else graph.find_tokens(self.x[0])
        )
        table = settings["parameters"]
        layers = [
            (row["fan_in"], rates[row["site"]] if "site" in row else 0.0)
            for row in table.values()
            if row["role"] == "weight"
        ]
        keys = {"network": {"kind": "graph", **settings}, "single_logit": graph.outputs == 1}
        return Imported(keys, {n: trace.weights[n] for n in table}, rates, layers, graph.outputs)

    def untraced(self) -> dict[str, Any]:
        """The keys of a model that stands in for it. Any whole number may be a token's id."""
        embeds = any("Embedding" in type(each).__name__ for each in self.borrowed.modules())
        tokens = np.flatnonzero(~(self.x % 1).any(axis=0) & (embeds or self.borrowed.whole))
        network = {"name": self.name, "input_shape": [*self.shape], "tokens": tokens.tolist()}
        return {"network": {"kind": "untraced", **network}, "single_logit": self.width == 1}

    def draws(self, x: np.ndarray, count: int, seed: int, likelihood: LikelihoodSpec) -> np.ndarray:
        """From the module itself: the outputs (draw, row, output) that its likelihood takes."""
        heads, wanted = self.borrowed.draws(x, count, seed, BATCH), self._links(likelihood)
        heads = np.split(heads[0], 2, axis=-1) if len(wanted) > len(heads) else heads
        return np.dstack([*map(links.linked_values, heads, wanted)])

    def _links(self, likelihood: LikelihoodSpec) -> list[str | None]:
        """For the mean or the logits, and for any scale."""
        kind = LIKELIHOODS[likelihood.stated or DEFAULTS["regression"]]
        return kind.links(likelihood, self.ending(), self.width)


def read_module(
    module: Any, example: Any, image: Any, likelihood: LikelihoodSpec
) -> tuple[Imported, LikelihoodSpec]:
    """With the likelihood that its outputs show, where that is not stated."""
    if example is not None:
        opened = TorchModule.of_example(module, example, image)
        likelihood = opened.completed(likelihood)
        return opened.imported(likelihood), likelihood
    try:
        layers = TorchLayers.of(module)
        if modes.left_off(module):
            raise InputError("The network has only some of its dropout on")
    except InputError as error:
        raise InputError(f"{error}, so it must be traced; give example=x[:2].") from None
    if layers.ended and not likelihood.stated:
        likelihood = replace(likelihood, kind="categorical")
    return layers.imported(image), likelihood


def _has_scale(likelihood: LikelihoodSpec) -> bool:
    return likelihood.stated is not None and "scale" in LIKELIHOODS[likelihood.stated].keys


def _as_layers(chain: Chain, weights: dict[str, np.ndarray], rates: list[float]) -> Imported:
    keeps = [math.prod(1 - rates[site] for site in sites) for sites in chain.sites]
    found, widths = {}, [weights[layer[0]].shape for layer in chain.layers]
    for index, ((w, *bias), keep) in enumerate(zip(chain.layers, keeps, strict=True)):
        found[f"w{index}"] = weights[w].T / keep
        found |= {f"b{index}": weights[name] for name in bias}
    settings = {
        "hidden": [width for width, _ in widths[:-1]],
        "activation": chain.activation,
        "bias": "b0" in found,
        "single_logit": widths[-1][0] == 1,
    }
    own = [round(1 - keep, 12) for keep in keeps]
    layers = [(fan_in, rate) for (_, fan_in), rate in zip(widths, own, strict=True)]
    return Imported(settings, found, own, layers, widths[-1][0])
