"""Control of the random numbers that a module draws while torch runs it."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

MASKS = {"bernoulli", "bernoulli_", "rand", "rand_like", "uniform", "uniform_"}
NOISES = {"randn", "randn_like", "normal", "normal_", "normal_functional"}


class Masking(TorchDispatchMode):
    """Within it, Gaussian noise is its mean, and each random mask is kept in `drawn`."""

    def __init__(
        self, shared_by: int = 0, fixed: bool = False, seed: int = 0, spoiled: int | None = None
    ) -> None:
        """So many rows share each mask; or, if `fixed`, a mask takes its likelier value.

        The `spoiled` mask is NaN, or reversed, which shows whether the outputs depend on it.
        """
        super().__init__()
        self.shared_by, self.fixed, self.seed, self.spoiled = shared_by, fixed, seed, spoiled
        self.drawn: list[np.ndarray] = []
        self.silenced = False

    def __enter__(self) -> Any:
        torch.default_generator.manual_seed(self.seed)
        self.drawn = []
        random.seed(self.seed)
        np.random.seed(self.seed % 2**32)  # noqa: NPY002
        return super().__enter__()

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.overloadpacket.__name__, keywords or {}
        if name not in MASKS | NOISES:
            return function(*arguments, **keywords)
        state = torch.default_generator.get_state()
        found = function(*arguments, **keywords)
        if name in NOISES:
            self.silenced = True
            torch.default_generator.set_state(state)
            return found.copy_(torch.as_tensor(mean_of(name, arguments)))
        p, (low, span) = probability_of(name, arguments), range_of(name, arguments)
        if self.fixed:
            found.copy_(torch.as_tensor(low + 0.75 * span if p is None else p >= 0.5))
        elif self.shared_by:
            # As if for a single row, so that the size of a batch changes nothing.
            torch.default_generator.set_state(state)
            axis = [*found.shape, self.shared_by].index(self.shared_by)
            uniform = torch.rand([1 if i == axis else n for i, n in enumerate(found.shape)])
            found.copy_(low + span * uniform if p is None else uniform < p)
        if len(self.drawn) == self.spoiled:
            found.fill_(torch.nan) if found.is_floating_point() else found.logical_not_()
        if not self.shared_by:
            self.drawn.append(found.float().numpy().copy())
        return found


def mean_of(name: str, arguments: Sequence[Any]) -> Any:
    """Of one of `NOISES`."""
    return [*arguments[name != "normal" :], 0.0][0] if name.startswith("normal") else 0.0


def probability_of(name: str, arguments: Sequence[Any]) -> Any:
    """That one of `MASKS` is 1; None if it is uniform."""
    if not name.startswith("bernoulli"):
        return None
    return arguments[1] if arguments[1:] else 0.5 if name.endswith("_") else arguments[0]


def range_of(name: str, arguments: Sequence[Any]) -> tuple[float, float]:
    """The least value of one of `MASKS` that is uniform, and its span."""
    given = arguments[1:3] if name.startswith("uniform") else ()
    low, high = (given[0] if given else 0.0), (given[1] if given[1:] else 1.0)
    return low, high - low


@contextmanager
def generators_kept() -> Iterator[None]:
    own, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(own)
        np.random.set_state(numpy)  # noqa: NPY002


def foreign_state() -> tuple:
    """What a trace cannot follow: numbers drawn from Python or NumPy, and a new seed for torch."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return random.getstate(), state[1].tobytes(), *state[2:], torch.initial_seed()
