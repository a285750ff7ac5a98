"""A user's module as MC dropout runs it, with no change to the module itself."""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributions import Distribution

from ppl_compare.errors import InputError
from ppl_compare.model.importing import outputs
from ppl_compare.model.importing.masking import Masking, foreign_state, generators_kept
from ppl_compare.model.importing.states import States, left_off, may_drop, own_classes

_one_at_a_time = threading.RLock()  # the swap of attributes, and torch's settings, are shared


class Runner(nn.Module):
    """It takes flat rows, and gives a list of flat outputs. Use it only within `running`.

    There each of the user's modules has attributes of its own: its dropout is on, all else is as at
    prediction, and its tensors are copies on the CPU in single precision.
    """

    def __init__(self, module: Any, shape: Sequence[int], whole: bool = False) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"The network must be a torch nn.Module, not a {type(module).__name__}."
            )
        if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            module = copy.deepcopy(module).cpu().float()  # its attributes are not in Python
        self.module, self.shape, self.whole = module, tuple(shape), whole
        self.name, self.gives_normal, self.has_scale = type(module).__name__, False, True
        self.foreign = False  # as by `foreign_state`
        self.mask_axes: set[int] = set()  # the lengths of those that are not of the rows
        self.left_off = left_off(module)
        self.states = States(module)
        for each in self.states.modules:
            self.states.train(each, may_drop(each) and each not in self.left_off.values())

    def settle(self, x: np.ndarray) -> None:
        """Learn its outputs and masks from two sizes of batch, which tell the rows' axis apart."""

        def run(count: int, seed: int = 0) -> tuple[list[np.ndarray], list[tuple[int, ...]]]:
            heads = self.heads(np.resize(x, (count, x.shape[1])), masking := Masking(seed=seed))
            return heads, [each.shape for each in masking.drawn]

        heads, masks = run(2)
        # Train mode may do more than drop units, so only a class that needs it keeps it.
        if masks or np.array_equal(heads[0], run(2, seed=1)[0][0]):
            for group in own_classes(self.states.training()):
                needed = True
                for each in group:
                    self.states.train(each, False)
                with suppress(Exception):
                    needed = run(2)[1] != masks
                for each in group:
                    self.states.train(each, needed)
        (two, masks), (three, others) = run(2), run(3)
        self.has_scale = len(two) == len(three) == 2
        self.mask_axes = {n for a, b in zip(masks, others, strict=False) for n in {*a} & {*b}}

    @contextmanager
    def running(self) -> Iterator[None]:
        with _one_at_a_time, ExitStack() as scope:
            scope.enter_context(self.states.swapped())
            scope.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            # Neither attention's fused kernel nor a check of a distribution's values can be traced.
            attention = torch.backends.mha
            scope.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
            scope.callback(Distribution.set_default_validate_args, Distribution._validate_args)
            Distribution.set_default_validate_args(False)
            scope.enter_context(generators_kept())
            scope.enter_context(torch.autocast("cpu", enabled=False))
            scope.enter_context(torch.inference_mode(False))
            scope.enter_context(torch.no_grad())
            scope.enter_context(warnings.catch_warnings(action="ignore"))
            yield

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        rows = x.reshape(len(x), *self.shape).clone()  # the module may write to it
        found = self.module(rows.long() if self.whole else rows)
        self.gives_normal = outputs.is_normal(found)
        return outputs.heads(found, len(x), self.name)[: 1 + self.has_scale]

    def heads(self, x: np.ndarray, masks: Masking) -> list[np.ndarray]:
        with self.running(), masks:
            before, found = foreign_state(), self(torch.tensor(x, dtype=torch.float32))
            self.foreign = foreign_state() != before
            return [each.float().numpy() for each in found]

    def draws(self, x: np.ndarray, count: int, seed: int, batch: int) -> list[np.ndarray]:
        """Each head's (draw, row, output). The rows of a draw share its masks."""

        def part(rows: torch.Tensor) -> list[torch.Tensor]:
            size, found = len(rows), []
            while size > 1 and size in self.mask_axes:  # or that axis would pass for the rows'
                size += 1
            padded = rows[torch.arange(size) % len(rows)]
            for draw in range(count):
                self.states.reset()  # it may keep a mask, or a recurrent state, between calls
                with Masking(shared_by=size, seed=seed + draw):
                    found.append(self(padded))
            return [torch.stack(head)[:, : len(rows)] for head in zip(*found, strict=True)]

        with self.running():
            parts = [*map(part, torch.tensor(x, dtype=torch.float32).split(batch))]
        return [torch.cat(head, 1).float().numpy() for head in zip(*parts, strict=True)]

    def with_other_weights(self, x: np.ndarray, seed: int) -> list[np.ndarray]:
        """Its heads with the weights of each layer multiplied by a number, of either sign."""
        rng = np.random.default_rng(seed)
        with self.running(), ExitStack() as scope:
            for module in self.states.modules:
                for name, each in module.named_parameters(recurse=False):
                    if each.ndim > 1 or "bias" in name:
                        scope.callback(setattr, each, "data", each.data)
                        size = 10 ** rng.uniform(0, 1 if each.ndim > 1 else 3)
                        each.data = each.data * (rng.choice([-1, 1]) * size)
            return self.heads(x, Masking(seed=seed))


def runner_of(module: Any, x: np.ndarray, shapes: Sequence[Sequence[int]], whole: bool) -> Runner:
    """With the first of these shapes of a row on which it runs, as floats or else as integers."""
    runner, errors = Runner(module, shapes[0]), []
    for shape in dict.fromkeys(map(tuple, shapes)):
        for kind in [whole, not whole][: 1 if (x % 1).any() else 2]:
            runner.shape, runner.whole = shape, kind
            try:
                runner.settle(x)
                return runner
            except InputError:
                raise
            except Exception as error:  # the user's own code, which may raise anything
                errors.append(error)
    raise InputError(
        f"The {runner.name} fails on {len(x)} rows of shape {tuple(shapes[0])}, with "
        f"{brief(errors[0])}. Give the columns that it was trained on, in their shape; if it takes "
        "several arguments, wrap it in a module that takes one."
    ) from errors[0]


def brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160].rstrip('.')}"
