"""The state in which a user's module is run: in eval mode, on copies of its tensors."""

import copy
import random
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ppl_compare.errors import InputError

IDENTITY = "_identity"  # an attribute, by which a tracer's stand-in for a module is known too
# They would send the rows to GPUs of their own, and wait for other processes.
WRAPPERS = nn.DataParallel, nn.parallel.DistributedDataParallel


class States:
    """Attributes of our own for each of a user's modules, swapped in while we run it.

    It finds tensors and modules in plain lists and dicts too, where torch does not look. The copies
    are on the `device` and of the floating `dtype`, where those are given.
    """

    def __init__(
        self, root: nn.Module, device: str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self.device, self.dtype = device, dtype
        self.modules: list[nn.Module] = []
        self.tensors: list[torch.Tensor] = []
        self._states: dict[int, dict[str, Any]] = {}
        self._copies: dict[int, Any] = {}
        with torch.inference_mode(False):
            self._own(root)
            self.were_training = {id(each) for each in self.modules if each.training}
            with self.swapped(), torch.no_grad():
                for each in self.modules:
                    each.training = False
                root.eval()  # its own may do more, such as keep some dropout on
                self._states = {id(each): vars(each) for each in self.modules}
                self.stay_training = {id(each) for each in self.modules if each.training}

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
            fresh = {k: _shallow(v) if isinstance(v, dict | list) else v for k, v in state.items()}
            object.__setattr__(module, "__dict__", fresh | {IDENTITY: id(module)})

    @contextmanager
    def buffers_kept(self) -> Iterator[None]:
        """For a trial in train mode, which may update running statistics in place."""
        before = [(t, t.clone()) for t in self.tensors if not isinstance(t, nn.Parameter)]
        try:
            yield
        finally:
            for tensor, values in before:
                tensor.data = values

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
            if isinstance(value, WRAPPERS):
                self._states[id(value)]["forward"] = value.module.__call__
        elif isinstance(value, torch.Tensor):
            self.tensors.append(found := self._tensor(value))
        elif isinstance(value, dict):
            found = copy.copy(value)
            for key, each in value.items():
                if (own := self._own(each)) is not each:
                    found[key] = own
        elif type(value) in (list, tuple):
            found = type(value)(map(self._own, value))
        elif isinstance(value, torch.Generator) and value.device.type == "cpu":
            found = torch.default_generator
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            found = copy.deepcopy(value)
        elif self.device and _names_a_device(value):
            found = type(value)(self.device)
        self._copies[id(value)] = found
        return found

    def _tensor(self, value: torch.Tensor) -> torch.Tensor:
        if nn.parameter.is_lazy(value):
            raise InputError("The network has lazy layers that never ran; train it first.")
        dtype = self.dtype if value.is_floating_point() else None
        found = value.detach().to(self.device or value.device, dtype or value.dtype, copy=True)
        is_parameter = isinstance(value, nn.Parameter)
        return nn.Parameter(found, value.requires_grad) if is_parameter else found


def _shallow(value: Any) -> Any:
    """Each module has a dozen ordered dicts of hooks, on which `copy.copy` is slow."""
    return value.copy() if type(value) is OrderedDict else copy.copy(value)


def _names_a_device(value: Any) -> bool:
    named = type(value) is str and value.partition(":")[0] in ("cuda", "mps", "xpu")
    return named or isinstance(value, torch.device)
