"""A module with its dropout off, and the layers at which a remedy takes over from it."""

import hashlib
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

DROPOUTS = {
    torch.dropout, functional.dropout, functional.dropout1d, functional.dropout2d,
    functional.dropout3d, functional.alpha_dropout, functional.feature_alpha_dropout,
}  # fmt: skip
CANDIDATES = 4  # of the last dense layers


class DropoutOff(TorchFunctionMode):
    """For dropout that is on in eval mode too."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in DROPOUTS and arguments:
            return arguments[0]
        return function(*arguments, **(keywords or {}))


class Layers(NamedTuple):
    """By their names in the module."""

    last: str | None = None  # the dense layer that gives the mean or the logits
    cut: str | None = None  # where a frozen backbone ends
    width: int = 0  # of the inputs of the last

    @property
    def names(self) -> list[str]:
        return [name for name in dict.fromkeys(self[:2]) if name is not None]

    def features(self, inputs: Mapping[Any, Any]) -> Any:
        """(row, unit), from the layers' inputs (pass, row, value).

        None if the layer is applied at each of a row's steps, of which a head would see them all.
        """
        found = inputs.get(self.last)
        return None if found is None or found.shape[2] != self.width else found[0]


def layers(net: nn.Module, run: Callable[[], torch.Tensor]) -> Layers:
    """`run` calls the module, and gives its mean or its logits."""
    dense, cuts = deque[tuple[str, torch.Tensor]](maxlen=CANDIDATES), list[str]()
    dropped: tuple[str, Any] = "", None
    widths: dict[str | None, int] = {}

    def note(name: str, layer: nn.Module, given: tuple, found: Any) -> None:
        nonlocal dropped
        is_pointwise = isinstance(layer, nn.modules.conv._ConvNd) and {*layer.kernel_size} == {1}
        if given and (isinstance(layer, nn.Linear) or is_pointwise):
            dense.append((name, found))
            widths[name] = layer.in_channels if is_pointwise else layer.in_features  # type: ignore[assignment]
        if isinstance(layer, nn.Dropout):
            dropped = name, found
        if given and any(each.requires_grad for each in layer.parameters(recurse=False)):
            cuts.append(dropped[0] if given[0] is dropped[1] else name)

    with ExitStack() as scope, DropoutOff():
        for name, layer in net.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                scope.callback(layer.register_forward_hook(partial(note, name)).remove)
        output = run().flatten()
    same = [name for name, found in dense if torch.equal(found.flatten(), output)]
    is_frozen = bool(cuts) and not all(each.requires_grad for each in net.parameters())
    last = [None, *(name for name, _ in dense), *same][-1]
    return Layers(last, cuts[0] if is_frozen else None, widths.get(last, 0))


@contextmanager
def inputs_of(net: Any, names: Iterable[str]) -> Iterator[dict[str, torch.Tensor]]:
    """What these submodules are given within the block."""
    seen: dict[str, torch.Tensor] = {}

    def note(name: str, _: nn.Module, given: tuple) -> None:
        seen[name] = given[0].clone()

    with ExitStack() as scope:
        for name in names:
            hook = net.get_submodule(name).register_forward_pre_hook(partial(note, name))
            scope.callback(hook.remove)
        yield seen


@contextmanager
def in_modes(net: Any, training: Container[str]) -> Iterator[None]:
    """Only the submodules of these names are in train mode, within the block."""
    with ExitStack() as scope:
        for name, each in net.named_modules() if isinstance(net, nn.Module) else ():
            scope.callback(setattr, each, "training", each.training)
            each.training = name in training
        yield


def weights_hash(nets: Iterable[Any]) -> str:
    """Equal for modules with the same parameters and buffers, on any device."""
    digest = hashlib.sha256()
    for net in (each for each in nets if isinstance(each, nn.Module)):
        for each in net.state_dict().values():
            if torch.is_tensor(each) and not each.is_quantized:
                digest.update(each.float().contiguous().numpy(force=True).data)
    return digest.hexdigest()[:32]
