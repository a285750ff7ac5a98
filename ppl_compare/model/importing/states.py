"""The state in which a user's module is run: copies of its tensors, and its dropout on."""

import copy
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ppl_compare.errors import InputError

# Of torch's own modules, only these drop units in train mode.
DROPPING = re.compile("Dropout|Attention|Transformer|RNN|LSTM|GRU")
OTHER_NOISE = re.compile("StochasticDepth|DropPath|Augment|Masking")
LAYERS = (nn.modules.dropout._DropoutNd, nn.RNNBase, nn.MultiheadAttention)


class States:
    """Attributes of our own for each of a user's modules, swapped in while we run it.

    It finds tensors and modules in plain lists and dicts too, where torch does not look.
    """

    def __init__(self, root: nn.Module) -> None:
        self.modules: list[nn.Module] = []
        self._states: dict[int, dict[str, Any]] = {}
        self._copies: dict[int, Any] = {}
        with torch.inference_mode(False):
            self._own(root)

    def train(self, module: nn.Module, mode: bool) -> None:
        self._states[id(module)]["training"] = mode
        if isinstance(module, torch.jit.ScriptModule):  # which is a copy
            module.training = mode

    def training(self) -> list[nn.Module]:
        return [each for each in self.modules if self._states[id(each)]["training"]]

    @contextmanager
    def swapped(self) -> Iterator[None]:
        with ExitStack() as scope:
            for module in self.modules:
                scope.callback(object.__setattr__, module, "__dict__", vars(module))
            self.reset()
            yield

    def reset(self) -> None:
        """Within `swapped`: forget whatever a call has stored."""
        for module in self.modules:
            state = self._states[id(module)]
            fresh = {k: copy.copy(v) if isinstance(v, dict | list) else v for k, v in state.items()}
            object.__setattr__(module, "__dict__", fresh)

    def _own(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        self._copies[id(value)] = found = value  # for it may hold itself
        if isinstance(value, nn.Module):
            self.modules.append(value)
            self._states[id(value)] = dict(vars(value))
            if isinstance(value, torch.jit.ScriptModule):
                for each in value.children():
                    self._own(each)
            else:
                self._states[id(value)] = {k: self._own(v) for k, v in vars(value).items()}
        elif isinstance(value, torch.Tensor):
            found = _tensor(value)
        elif isinstance(value, dict):
            found = copy.copy(value)
            for key, each in value.items():
                if (own := self._own(each)) is not each:
                    found[key] = own
        elif type(value) in (list, tuple):
            found = type(value)(map(self._own, value))
        elif isinstance(value, torch.Generator):
            found = torch.default_generator
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            found = copy.deepcopy(value)
        self._copies[id(value)] = found
        return found


def _tensor(value: torch.Tensor) -> torch.Tensor:
    if nn.parameter.is_lazy(value):
        raise InputError("The network has lazy layers that never ran; train it first.")
    kind = torch.float32 if value.is_floating_point() else value.dtype
    found = value.detach().to("cpu", kind, copy=True)
    return nn.Parameter(found, value.requires_grad) if isinstance(value, nn.Parameter) else found


def may_drop(module: nn.Module) -> bool:
    if hasattr(module, "running_mean") or OTHER_NOISE.search(_name(module)):
        return False
    return bool(DROPPING.search(_name(module))) or not _is_torch(module)


def own_classes(modules: Iterable[nn.Module]) -> list[list[nn.Module]]:
    """The user's own, by class, but for those whose name says that they drop units."""
    groups: dict[str, list[nn.Module]] = {}
    for each in modules:
        if not (_is_torch(each) or _name(each).endswith("Dropout")):
            groups.setdefault(_name(each), []).append(each)
    return [*groups.values()]


def left_off(module: nn.Module) -> dict[str, nn.Module]:
    """The dropout that is off beside some that was switched on, by hand or by its own `eval`."""

    def chosen() -> dict[str, nn.Module] | None:
        children = [c for each in module.modules() if not each.training for c in each.children()]
        if not any(_rate(each) and each.training for each in children):
            return None
        return {
            name: each for name, each in module.named_modules() if _rate(each) and not each.training
        }

    found = chosen()
    kinds = {type(each) for each in module.modules() if not _is_torch(each)}
    if found is None and any((k.train, k.eval) != (nn.Module.train, nn.Module.eval) for k in kinds):
        with States(module).swapped():
            module.eval()
            found = chosen()
    return found or {}


def _rate(module: nn.Module) -> float:
    return getattr(module, "p", getattr(module, "dropout", 0)) if isinstance(module, LAYERS) else 0


def _name(module: nn.Module) -> str:
    return getattr(module, "original_name", type(module).__name__)


def _is_torch(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch.nn", "torch.ao"))
