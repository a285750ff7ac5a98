"""The part of a module that follows a frozen backbone, as a module of its own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ppl_compare.model.importing.plain import DROPOUTS, DropoutOff


class Slot:
    """It stands for one tensor among the arguments and results of the steps."""


class Step(NamedTuple):
    function: Callable[..., Any]
    given: Any  # the arguments and the keywords
    found: list[Any]


class Tape(TorchFunctionMode):
    """It records the calls of torch that depend on a layer's input, or on a trained parameter."""

    def __init__(self, net: nn.Module, layer: str) -> None:
        super().__init__()
        self.steps, self.start = list[Step](), Slot()
        self.weights = {n: (Slot(), p) for n, p in net.named_parameters() if p.requires_grad}
        # By their ids, which last only while the tensors do.
        self.slots: dict[int, Any] = {
            id(each): (slot, each) for slot, each in self.weights.values()
        }
        net.get_submodule(layer).register_forward_pre_hook(self._begin)

    def _begin(self, _: nn.Module, given: tuple) -> None:
        self.slots[id(given[0])] = self.start, given[0]

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        given, found = (
            self._slotted((arguments, keywords or {})),
            function(*arguments, **keywords or {}),
        )
        results = [each for each in pytree.tree_leaves(found) if torch.is_tensor(each)]
        if results and any(isinstance(each, Slot) for each in pytree.tree_leaves(given)):
            self.slots |= {id(each): (Slot(), each) for each in results}
            self.steps.append(Step(function, given, self._slotted(results)))
        return found

    def _slotted(self, values: Any) -> Any:
        return pytree.tree_map(lambda each: self.slots.get(id(each), [each])[0], values)

    def leading_to(self, outputs: list[torch.Tensor]) -> "Head":
        return Head(self.steps, self.start, self._slotted(outputs), self.weights)


class Head(nn.Module):
    """It takes the backbone's features, and gives a list of outputs."""

    def __init__(
        self, steps: list[Step], start: Slot, ends: list[Slot], weights: dict[str, tuple[Slot, Any]]
    ) -> None:
        super().__init__()
        self.steps, self.start, self.ends, self.names = steps, start, ends, {}
        for name, (slot, values) in weights.items():
            self.names[slot] = name.replace(".", "_")
            self.register_parameter(self.names[slot], nn.Parameter(values.detach().cpu().clone()))

    def forward(self, features: torch.Tensor) -> list[torch.Tensor]:
        known = {slot: getattr(self, name) for slot, name in self.names.items()}
        known[self.start] = features

        def filled(each: Any) -> Any:
            return (
                each.cpu()
                if torch.is_tensor(each)
                else known[each]
                if isinstance(each, Slot)
                else each
            )

        for function, given, slots in self.steps:
            arguments, keywords = pytree.tree_map(filled, given)
            results = filter(torch.is_tensor, pytree.tree_leaves(function(*arguments, **keywords)))
            known.update(zip(slots, results, strict=True))
        return [known[slot] for slot in self.ends]

    @property
    def drops(self) -> int:
        """How many times it draws a mask."""
        own = (step.given[1] for step in self.steps if step.function in DROPOUTS)
        return sum(bool(each.get("training", True) and each.get("p", 1)) for each in own)

    def gives(self, features: np.ndarray, wanted: list[np.ndarray]) -> bool:
        """With its dropout off. The steps may have depended on the batch, or on more features."""
        with suppress(Exception), torch.no_grad(), DropoutOff():  # the user's own code
            found = self(torch.tensor(features, device="cpu").to(next(self.parameters())))
            return all(
                np.allclose(ours.float().reshape(theirs.shape), theirs, 1e-3, 1e-3 * theirs.std())
                for ours, theirs in zip(found, wanted, strict=True)
            )
        return False
