"""A module that takes one tensor, run on flat rows under masks that we control."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ppl_compare.errors import InputError
from ppl_compare.model.importing import outputs
from ppl_compare.model.importing.caller import Caller, brief, likelihood_of, meant
from ppl_compare.model.importing.masking import Masking, foreign_state
from ppl_compare.model.importing.selection import Head, selected
from ppl_compare.model.importing.states import States
from ppl_compare.model.torch_namespace import TORCH

Parts = dict[str, np.ndarray]


class Runner(nn.Module):
    """It takes flat rows, and gives a list of flat heads. The `dtype` is that of its inputs."""

    def __init__(self, caller: Caller, shape: Sequence[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.caller, self.module, self.name = caller, caller.module, caller.name
        self.shape, self.dtype = tuple(shape), dtype
        self.selection: tuple[Head, ...] = ()
        self.shared: set[str] = set()  # the outputs that are the same size for any number of rows
        self.foreign = False  # as by `foreign_state`
        self.mask_axes: set[int] = set()  # the lengths of those that are not of the rows

    @property
    def whole(self) -> bool:
        return not self.dtype.is_floating_point

    def settle(self, x: np.ndarray) -> None:
        """Learn its dropout, outputs and masks. Two sizes of batch tell the rows' axis apart."""
        two, three = (np.resize(x, (count, x.shape[1])) for count in (2, 3))

        def trial(census: Any) -> None:
            with self.caller.running(), census:
                self._parts(self._tensor(two))

        self.caller.switches.settle(trial, 2)
        with self.caller.running():
            found = self._called(self._tensor(two))
        with self.caller.running():
            more = self._called(self._tensor(three))
            self.typed = likelihood_of(more, self.caller.output)
            a, b = (dict(outputs.tensors(each)) for each in (found, more))
            self.shared = {p for p in a if p in b and a[p].ndim and a[p].shape == b[p].shape}
            self.selection = outputs.usual(
                outputs.by_row(more, 3, self.name, self.shared), self.shared
            )
        self.heads(two, first := Masking())
        self.heads(three, second := Masking())
        pairs = zip(first.shapes, second.shapes, strict=False)
        self.mask_axes = {n for a, b in pairs for n in {*a} & {*b}}

    @contextmanager
    def in_single_precision(self) -> Iterator[None]:
        """As a graph runs. It is `running` within it."""
        caller, before = self.caller, self.dtype
        floats = {each.dtype for each in caller.states.tensors if each.is_floating_point()}
        states = States(self.module, "cpu", torch.float32) if floats - {torch.float32} else None
        self.dtype = before if self.whole else torch.float32
        try:
            with caller.running(states):
                yield
        finally:
            self.dtype = before

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return selected(TORCH, self._parts(x), self.selection)

    def heads(self, x: np.ndarray, masks: Masking) -> list[np.ndarray]:
        with self.caller.running(), masks:
            before, found = foreign_state(), self(self._tensor(x))
            self.foreign = foreign_state() != before
            return [each.double().numpy() for each in found]

    def draws(self, x: np.ndarray, count: int, seed: int, batch: int, most: int = 0) -> Parts:
        """(draw, row, value) of the selected outputs, or of all that have at `most` so many values.

        The rows of a draw share its random numbers.
        """
        wanted = {head.path for head in self.selection}

        def part(rows: torch.Tensor) -> dict[str, torch.Tensor]:
            size, found = len(rows), []
            # Or an axis of units would pass for the rows'. One row alone may confuse the module.
            while size < 2 or any(length % size == 0 for length in self.mask_axes):
                size += 1
            padded = rows[torch.arange(size) % len(rows)]
            for draw in range(count):
                self.caller.states.reset()  # it may keep a mask, or a state, between calls
                with Masking(shared_by=size, seed=seed + draw):
                    own = self._parts(padded).items()
                found.append({p: v for p, v in own if p in wanted or v.shape[1] <= most})
            return {p: torch.stack([own[p][: len(rows)] for own in found]) for p in found[0]}

        with self.caller.running():
            parts = [*map(part, self._tensor(x).split(batch))]
        kind = torch.promote_types(self.caller.dtype, torch.float32)
        return {p: torch.cat([own[p] for own in parts], 1).to(kind).numpy() for p in parts[0]}

    def with_other_weights(self, x: np.ndarray, seed: int) -> Parts:
        """Its outputs with the weights of each layer multiplied by a number, of either sign."""
        rng = np.random.default_rng(seed)
        with self.caller.running(), ExitStack() as scope:
            for module in self.caller.states.modules:
                for name, each in module.named_parameters(recurse=False):
                    if each.ndim > 1 or "bias" in name:
                        scope.callback(setattr, each, "data", each.data)
                        size = 10 ** rng.uniform(0, 1 if each.ndim > 1 else 3)
                        each.data = each.data * (rng.choice([-1, 1]) * size)
            with Masking(seed=seed):
                return {p: v.double().numpy() for p, v in self._parts(self._tensor(x)).items()}

    def _tensor(self, x: np.ndarray) -> torch.Tensor:
        return torch.tensor(x, dtype=torch.float64, device="cpu")

    def shaped(self, x: Any) -> torch.Tensor:
        """Flat rows as the module takes them, in a copy that it may write to."""
        rows = x if torch.is_tensor(x) else self._tensor(x)
        return rows.reshape(len(x), *self.shape).to(self.dtype).clone()

    def _called(self, x: torch.Tensor) -> Any:
        return meant(self.module(self.shaped(x)), self.caller.output)

    def _parts(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        found = outputs.by_row(self._called(x), len(x), self.name, self.shared)
        return {path: values.reshape(len(x), -1) for path, values in found.items()}


def runner_of(
    caller: Caller, x: np.ndarray, shapes: Sequence[Sequence[int]], whole: bool
) -> Runner:
    """With the first of these shapes of a row on which it runs, as floats or else as integers."""
    # A module may take double precision though its weights are single, as to centre a time.
    exact = np.array_equal(x, x.astype(np.float32))
    floats, errors = [*[torch.float64] * (not exact), caller.dtype], []
    integers = [] if (x % 1).any() else [torch.long]
    for shape in dict.fromkeys(map(tuple, shapes)):
        for dtype in dict.fromkeys([*integers, *floats] if whole else [*floats, *integers]):
            try:
                (runner := Runner(caller, shape, dtype)).settle(x)
                return runner
            except InputError:
                raise
            except Exception as error:  # the user's own code, which may raise anything
                errors += [error] * (dtype == caller.dtype or whole)
    raise InputError(
        f"The {caller.name} fails on {len(x)} rows of shape {tuple(shapes[0])}, with "
        f"{brief(errors[0])}. Give the columns that it was trained on, in their shape; if it takes "
        "several arguments, give its batches."
    ) from errors[0]
