"""A user's module as MC dropout runs it, with no change to the module itself."""

import copy
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ppl_compare.errors import InputError

# Of torch's own modules, only these drop units in train mode.
DROPPING = re.compile("Dropout|Attention|Transformer|RNN|LSTM|GRU")
OTHER_NOISE = re.compile("StochasticDepth|DropPath|Augment|Masking")
MASKS = {"bernoulli", "bernoulli_", "rand", "rand_like", "uniform", "uniform_"}
NOISES = {"randn", "randn_like", "normal", "normal_", "normal_functional"}

_one_at_a_time = threading.RLock()  # the swap of attributes, and torch's generator, are shared


class Borrowed(nn.Module):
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
            for each in module.modules():
                each.training = _drops(each)
        self.module, self.shape, self.whole = module, tuple(shape), whole
        self.name, self.gives_normal = type(module).__name__, False
        copies: dict[int, torch.Tensor] = {}
        with torch.inference_mode(False):
            self.states = [(each, _state(each, copies)) for each in module.modules()]

    @contextmanager
    def running(self) -> Iterator[None]:
        with _one_at_a_time, ExitStack() as scope:
            for module, state in self.states:
                scope.callback(object.__setattr__, module, "__dict__", vars(module))
                fresh = {
                    k: copy.copy(v) if isinstance(v, dict | list) else v for k, v in state.items()
                }
                object.__setattr__(module, "__dict__", fresh)
            scope.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            scope.enter_context(torch.random.fork_rng(devices=[]))
            scope.enter_context(torch.autocast("cpu", enabled=False))
            scope.enter_context(torch.inference_mode(False))
            scope.enter_context(torch.no_grad())
            scope.enter_context(warnings.catch_warnings(action="ignore"))
            yield

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        rows = x.reshape(len(x), *self.shape).clone()  # the module may write to it
        found = self.module(rows.long() if self.whole else rows)
        if isinstance(found, torch.distributions.Normal):
            found, self.gives_normal = (found.loc, found.scale), True
        if isinstance(found, Mapping):
            found = [found["logits"]] if "logits" in found else [*found.values()]
        first, *others = found if isinstance(found, tuple | list) else [found]
        heads = [first.reshape(len(x), -1)]
        # A second output is a scale if there is one for each mean, or one that all rows share.
        if others and isinstance(second := others[0], torch.Tensor):
            if second.numel() == first.numel():
                heads.append(second.reshape(len(x), -1))
            elif second.ndim and second.numel() in (1, heads[0].shape[1]):
                heads.append(second.reshape(1, -1).expand_as(heads[0]))
        return heads

    def heads(self, x: np.ndarray, masks: "Masking") -> list[np.ndarray]:
        with self.running(), masks:
            return [each.float().numpy() for each in self(torch.tensor(x, dtype=torch.float32))]

    def draws(self, x: np.ndarray, count: int, seed: int, batch: int) -> list[np.ndarray]:
        """Each head's (draw, row, output). The rows of a draw share its masks."""

        def one(rows: torch.Tensor, draw: int) -> list[torch.Tensor]:
            with Masking(shared_by=len(rows), seed=seed + draw):
                return self(rows)

        with self.running():
            parts = [
                [*map(torch.stack, zip(*(one(rows, draw) for draw in range(count)), strict=True))]
                for rows in torch.tensor(x, dtype=torch.float32).split(batch)
            ]
        return [torch.cat(head, 1).float().numpy() for head in zip(*parts, strict=True)]


class Masking(TorchDispatchMode):
    """Within it, Gaussian noise is its mean, and each random mask is kept in `drawn`."""

    def __init__(self, shared_by: int = 0, fixed: bool = False, seed: int = 0) -> None:
        """So many rows share each mask; or, if `fixed`, a mask takes its likelier value."""
        super().__init__()
        self.shared_by, self.fixed, self.seed = shared_by, fixed, seed
        self.drawn: list[np.ndarray] = []
        self.silenced = False

    def __enter__(self) -> Any:
        torch.default_generator.manual_seed(self.seed)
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
        chance = chance_of(name, arguments)
        if self.fixed:
            found.copy_(torch.as_tensor(0.75 if chance is None else chance >= 0.5))
        elif self.shared_by:
            # As if for a single row, so that the size of a batch changes nothing.
            torch.default_generator.set_state(state)
            axis = [*found.shape, self.shared_by].index(self.shared_by)
            uniform = torch.rand([1 if i == axis else n for i, n in enumerate(found.shape)])
            found.copy_(uniform if chance is None else uniform < chance)
        if not self.shared_by:
            self.drawn.append(found.float().numpy().copy())
        return found


def mean_of(name: str, arguments: Sequence[Any]) -> Any:
    """Of one of `NOISES`."""
    return [*arguments[name != "normal" :], 0.0][0] if name.startswith("normal") else 0.0


def chance_of(name: str, arguments: Sequence[Any]) -> Any:
    """That one of `MASKS` is 1; None if it is uniform."""
    if not name.startswith("bernoulli"):
        return None
    return arguments[1] if arguments[1:] else 0.5 if name.endswith("_") else arguments[0]


def borrow(module: Any, x: np.ndarray, shapes: Sequence[Sequence[int]], whole: bool) -> Borrowed:
    """With the first of these shapes of a row on which it runs, as floats or else as integers."""
    borrowed, errors = Borrowed(module, shapes[0]), []
    for shape in dict.fromkeys(map(tuple, shapes)):
        for kind in [whole, not whole][: 1 if (x % 1).any() else 2]:
            borrowed.shape, borrowed.whole = shape, kind
            try:
                borrowed.heads(x, Masking())
                return borrowed
            except Exception as error:  # the user's own code, which may raise anything
                errors.append(error)
    raise InputError(
        f"The {borrowed.name} fails on {len(x)} rows of shape {tuple(shapes[0])}, with "
        f"{brief(errors[0])}. Give the columns that it was trained on, in their shape; if it takes "
        "several arguments, wrap it in a module that takes one."
    ) from errors[0]


def brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160].rstrip('.')}"


def _drops(module: nn.Module) -> bool:
    """Whether it is to be in train mode."""
    kind = type(module)
    name = getattr(module, "original_name", kind.__name__)
    if hasattr(module, "running_mean") or OTHER_NOISE.search(name):
        return False
    return bool(DROPPING.search(name)) or not kind.__module__.startswith(("torch.nn", "torch.ao"))


def _state(module: nn.Module, copies: dict[int, torch.Tensor]) -> dict[str, Any]:
    def own(value: Any) -> Any:
        if nn.parameter.is_lazy(value):
            raise InputError("The network has lazy layers that never ran; train it first.")
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in copies:
            kind = torch.float32 if value.is_floating_point() else value.dtype
            found = value.detach().to("cpu", kind, copy=True)
            wrap: Callable = nn.Parameter if isinstance(value, nn.Parameter) else lambda t, _: t
            copies[id(value)] = wrap(found, value.requires_grad)
        return copies[id(value)]

    state = {name: own(value) for name, value in vars(module).items()}
    if isinstance(module, torch.jit.ScriptModule):
        return state
    for name in ("_parameters", "_buffers"):
        state[name] = {key: own(value) for key, value in state[name].items()}
    return state | {"training": _drops(module)}
