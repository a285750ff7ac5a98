"""Control of the random numbers that a module draws while torch runs it."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

MASKS = {"bernoulli", "bernoulli_", "rand", "rand_like", "uniform", "uniform_"}
NOISES = {"randn", "randn_like", "normal", "normal_", "normal_functional"}


class Masking(TorchDispatchMode):
    """Within it, a module draws its random numbers in one of two ways.

    So many rows may share each of them. Or else Gaussian noise is its mean, and each mask is kept
    in `drawn`, so that a graph can be held against it.
    """

    def __init__(
        self,
        shared_by: int = 0,
        fixed: float | None = None,
        seed: int = 0,
        spoiled: int | None = None,
    ) -> None:
        """With a number from 0 to 1, each mask is `fixed` at what that uniform draw would give.

        The `spoiled` mask is NaN, or reversed, which shows whether the outputs depend on it.
        """
        super().__init__()
        self.shared_by, self.fixed, self.seed, self.spoiled = shared_by, fixed, seed, spoiled
        self.drawn: list[np.ndarray] = []
        self.shapes: list[tuple[int, ...]] = []  # of the masks and the noise
        self.silenced = False

    def __enter__(self) -> Any:
        seed_all(self.seed)
        self.drawn, self.shapes = [], []
        return super().__enter__()

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.overloadpacket.__name__, keywords or {}
        if name not in MASKS | NOISES:
            return function(*arguments, **keywords)
        state, mean = torch.default_generator.get_state(), mean_of(name, arguments)
        found = function(*arguments, **keywords)
        self.shapes.append(tuple(found.shape))
        if self.shared_by or name in NOISES:
            torch.default_generator.set_state(state)
        if name in NOISES:
            self.silenced = not self.shared_by
            noise = (
                sd_of(name, arguments) * self._shared(torch.randn, found) if self.shared_by else 0
            )
            return found.copy_(torch.as_tensor(mean + noise))
        p, (low, span) = probability_of(name, arguments), range_of(name, arguments)
        if self.shared_by:
            uniform = self._shared(torch.rand, found)
            found.copy_(low + span * uniform if p is None else uniform < p)
        elif self.fixed is not None:
            found.copy_(torch.as_tensor(low + 0.75 * span if p is None else p >= self.fixed))
        if len(self.drawn) == self.spoiled:
            found.fill_(torch.nan) if found.is_floating_point() else found.logical_not_()
        if not self.shared_by:
            self.drawn.append(found.float().numpy().copy())
        return found

    def _shared(self, draw: Callable[..., torch.Tensor], like: torch.Tensor) -> torch.Tensor:
        """As if for one row, so that the size of a batch changes nothing.

        Attention's masks have one axis for the rows and the heads together.
        """
        rows, shape = self.shared_by, [*like.shape]
        multiples = [axis for axis, length in enumerate(shape) if length % rows == 0]
        if not multiples:
            return draw(shape, dtype=torch.float32)
        shape[axis := min(multiples, key=shape.__getitem__)] //= rows
        one = draw(shape, dtype=torch.float32)
        return one if shape[axis] == 1 else torch.cat([one] * rows, axis)


def seed_all(seed: int, device: torch.device | None = None) -> None:
    """Those that `generators_kept` restores."""
    for generator in _generators():
        generator.manual_seed(seed)
    if _is_other(device):
        torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def _generators() -> list[torch.Generator]:
    """With those of all GPUs once CUDA is in use, for a function does not say where it draws."""
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *on_gpus]


def _is_other(device: torch.device | None) -> TypeGuard[torch.device]:
    return device is not None and device.type not in ("cpu", "cuda")


def sd_of(name: str, arguments: Sequence[Any]) -> Any:
    """Of one of `NOISES`."""
    return [*arguments[1 + (name != "normal") :], 1.0][0] if name.startswith("normal") else 1.0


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
def generators_kept(device: torch.device | None = None) -> Iterator[None]:
    with ExitStack() as scope:
        scope.callback(random.setstate, random.getstate())
        scope.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for generator in _generators():
            scope.callback(generator.set_state, generator.get_state())
        if _is_other(device):
            scope.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


def foreign_state() -> tuple:
    """What a trace cannot follow: numbers drawn from Python or NumPy, and a new seed for torch."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return random.getstate(), state[1].tobytes(), *state[2:], torch.initial_seed()
