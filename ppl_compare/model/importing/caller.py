"""A user's module as MC dropout runs it, with no change to the module itself."""

import copy
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributions import Distribution

from ppl_compare.errors import InputError
from ppl_compare.model.importing import outputs
from ppl_compare.model.importing.masking import generators_kept
from ppl_compare.model.importing.states import States
from ppl_compare.model.importing.switches import Switches
from ppl_compare.model.torch_namespace import without_autocast_or_inference_mode

Output = Callable[[Any], Any] | None  # the user's, from what the module returns to what it means
_one_at_a_time = threading.RLock()  # the swap of attributes, and torch's settings, are shared


class Caller:
    """Call its `module` only within `running`. It stays on its own device, unless one is given."""

    def __init__(
        self,
        module: Any,
        output: Output = None,
        dropout: Sequence[str] | None = None,
        device: str | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(
                f"The network must be a torch nn.Module, not a {type(module).__name__}."
            )
        if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            module = copy.deepcopy(module).to(device)  # its attributes are not in Python
        self.module, self.output, self.name = module, output, type(module).__name__
        self.states = States(module, device)
        self.switches = Switches(module, self.states, dropout)
        own = [*module.parameters(), *self.states.tensors, torch.empty(0, device="cpu")]
        first = next(each for each in own if each.is_floating_point())
        self.dtype, self.device = first.dtype, torch.device(device or first.device)

    @contextmanager
    def running(self, states: States | None = None) -> Iterator[None]:
        """On its own copies, or on other `states` of the same module."""
        with _one_at_a_time, ExitStack() as scope:
            scope.enter_context((states := states or self.states).swapped())
            scope.enter_context(self.switches.applied())
            scope.callback(torch.set_default_dtype, torch.get_default_dtype())
            double = (states.dtype or self.dtype) == torch.float64
            torch.set_default_dtype(torch.float64 if double else torch.float32)
            if torch.empty(0).device.type != "cpu":  # torch 2.6 tells its default in no other way
                scope.enter_context(self.device)
            if "torch._dynamo" in sys.modules and not torch.compiler.is_compiling():
                scope.enter_context(torch.compiler.set_stance("force_eager"))
            # Attention's fused kernel has no dropout, and a check of values cannot be traced.
            attention = torch.backends.mha
            scope.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
            scope.callback(Distribution.set_default_validate_args, Distribution._validate_args)
            Distribution.set_default_validate_args(False)
            scope.enter_context(generators_kept(self.device))
            scope.enter_context(without_autocast_or_inference_mode())
            scope.enter_context(torch.no_grad())
            scope.enter_context(warnings.catch_warnings(action="ignore"))
            yield


def meant(found: Any, output: Output) -> Any:
    """What the user's function makes of it, if there is one."""
    if output is None:
        return found
    try:
        return output(found)
    except Exception as error:  # the user's own code
        raise InputError(f"output failed with {brief(error)}; mend it.") from error


def likelihood_of(found: Any, output: Output) -> dict[str, Any]:
    """The keys of the likelihood that the type of what was `meant` gives."""
    is_pair = output and isinstance(found, tuple | list) and len(found) == 2
    return {"kind": "heteroscedastic", "scale": "sd"} if is_pair else outputs.typed(found)


def brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:160].rstrip('.')}"
