"""An `nn.Sequential` of plain layers, which needs no example and no trace.

The module is read and never run, so it may be in either mode, and is left as it was.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ppl_compare.errors import InputError
from ppl_compare.model.importing.imported import Imported
from ppl_compare.model.networks.base import Image
from ppl_compare.model.networks.convolution import Conv

ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.Sigmoid: "sigmoid", nn.GELU: "gelu"}
POOLINGS = {nn.MaxPool2d: "max", nn.AvgPool2d: "average"}


@dataclass
class TorchLayers:
    """What has been read of a sequential network."""

    conv: list[Conv] = field(default_factory=list)
    convolutions: list[Any] = field(default_factory=list)
    dense: list[Any] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)  # for the inputs of each dense layer
    activation: str | None = None
    image: Image | None = None
    keep: float = 1.0  # of the dropout since the last weights
    activated: bool = False  # since the last weights
    flat: bool = True
    ended: bool = False  # by a softmax

    @classmethod
    def of(cls, module: Any) -> "TorchLayers":
        """An InputError's message is a clause, which says why the module is not plain."""
        if type(module) not in (nn.Sequential, nn.Linear):
            raise InputError(f"The network is a {type(module).__name__}")
        layers = cls()
        if any(each._forward_hooks or each._forward_pre_hooks for each in module.modules()):
            raise InputError("The network has hooks")
        if any("forward" in vars(each) for each in module.modules()):
            raise InputError("The network has had a forward replaced")
        every = module.named_modules(remove_duplicate=False)  # a layer may be used twice
        leaves = [(name or "0", each) for name, each in every if type(each) is not nn.Sequential]
        if leaves[1:] and getattr(leaves[-2][1], "out_features", 0) == 1:
            if isinstance(leaves[-1][1], nn.Softmax | nn.LogSoftmax):
                raise InputError("A softmax of one output is constant")
            if type(leaves[-1][1]) is nn.Sigmoid:
                leaves[-1] = leaves[-1][0], nn.Softmax(1)  # of the log odds and zero
        for name, layer in leaves:
            if (read := READERS.get(type(layer))) is None:
                raise InputError(f"Layer {name} is a {type(layer).__name__}")
            if fault := "follows the softmax" if layers.ended else read(layers, layer):
                raise InputError(f"Layer {name}, a {type(layer).__name__}, {fault}")
        if not layers.dense or layers.activated or layers.keep < 1:
            raise InputError("The network does not end in a Linear, or a softmax after one")
        weighted = [*layers.convolutions, *layers.dense]
        if len({layer.bias is None for layer in weighted}) > 1:
            raise InputError("Some layers have a bias and some none")
        if len({id(layer.weight) for layer in weighted}) < len(weighted):
            raise InputError("Two layers share their weights")
        return layers

    def imported(self, image: Any) -> Imported:
        """`image` is the shape of a row, unless the network makes its own."""
        settings = {
            "hidden": [layer.out_features for layer in self.dense[:-1]],
            "activation": self.activation or "relu",
            "bias": self.dense[0].bias is not None,
            "conv": self.conv,
            "image": (self.image or image) if self.conv else None,
            "single_logit": self.dense[-1].out_features == 1,
        }
        fan_ins = [layer.weight[0].numel() for layer in (*self.convolutions, *self.dense)]
        layers = [*zip(fan_ins, [*[0.0] * len(self.conv), *self.rates], strict=True)]
        return Imported(settings, self.weights(), self.rates, layers, self.dense[-1].out_features)

    def weights(self) -> dict[str, np.ndarray]:
        """M is torch's weight over the keep probability, for torch's masks are inverted."""
        found = {}
        for (w, b), layers in ((("conv", "conv_bias"), self.convolutions), ("wb", self.dense)):
            for index, layer in enumerate(layers):
                keep = 1 - self.rates[index] if w == "w" else 1
                found[f"{w}{index}"] = _array(layer.weight.flatten(1).T) / keep
                if layer.bias is not None:
                    found[f"{b}{index}"] = _array(layer.bias)
        return found

    # Each reader gives the layer's fault, if it has one.

    def linear(self, layer: nn.Linear) -> str | None:
        if not self.flat:
            return "has no Flatten before it"
        if self.dense and not self.activated:
            return "has no activation before it"
        if self.dense and self.dense[-1].out_features != layer.in_features:
            return "does not fit the width of the layer before"
        self.dense.append(layer)
        self.rates.append(round(1 - self.keep, 12))
        self.keep, self.activated = 1.0, False
        return None

    def convolution(self, layer: nn.Conv2d) -> str | None:
        padding: Any = layer.padding
        if isinstance(padding, str):
            padding = [(size - 1) / 2 * (padding == "same") for size in layer.kernel_size]
        kernel, stride, padding = map(_square, (layer.kernel_size, layer.stride, padding))
        if self.dense or self.keep < 1:
            return "follows a Linear or a Dropout"
        if None in (kernel, stride, padding):
            return "has a kernel, stride or padding that is not the same on all sides"
        if (layer.groups, _square(layer.dilation), layer.padding_mode) != (1, 1, "zeros"):
            return "has groups, a dilation, or a padding other than zeros"
        self.conv.append(
            Conv(layer.out_channels, kernel, stride=stride, padding=padding, activate=False)
        )
        self.convolutions.append(layer)
        self.activated = self.flat = False
        return None

    def activate(self, layer: nn.Module) -> str | None:
        name = ACTIVATIONS[type(layer)]
        if self.activation not in (None, name):
            return f"differs from the {self.activation} before it"
        if self.activated or not (self.dense or self.conv):
            return "does not follow a Linear or a Conv2d"
        if getattr(layer, "approximate", "none") != "none":
            return "is the approximate GELU"
        if self.keep < 1 and name != "relu":
            return "follows a Dropout"
        if not self.dense:
            last = self.conv[-1]
            if last.pool > 1 and (last.pooling != "max" or name == "gelu"):
                return "follows a pooling"
            self.conv[-1] = replace(last, activate=True)
        self.activation, self.activated = name, True
        return None

    def pool(self, layer: Any) -> str | None:
        size = _square(layer.kernel_size)
        if self.flat or not self.conv or self.conv[-1].pool > 1 or self.keep < 1:
            return "does not follow a Conv2d or its activation"
        settings = map(_square, (layer.stride, layer.padding, getattr(layer, "dilation", 1)))
        plain = not (layer.ceil_mode or getattr(layer, "divisor_override", None))
        if size is None or [*settings] != [size, 0, 1] or not plain:
            return "is not over plain squares that lie side by side"
        pooling: Any = POOLINGS[type(layer)]
        self.conv[-1] = replace(self.conv[-1], pool=size, pooling=pooling)
        return None

    def dropout(self, layer: nn.Dropout) -> str | None:
        self.keep *= 1 - layer.p
        return None if self.keep else "drops everything"

    def flatten(self, layer: nn.Flatten) -> str | None:
        self.flat = True
        return None if (layer.start_dim, layer.end_dim) == (1, -1) else "keeps more than the rows"

    def unflatten(self, layer: nn.Unflatten) -> str | None:
        if self.conv or self.dense or layer.dim not in (1, -1) or len(layer.unflattened_size) != 3:
            return "does not make (channels, height, width) of the inputs"
        self.image, self.flat = tuple(layer.unflattened_size), False  # type: ignore[assignment]
        return None

    def softmax(self, layer: Any) -> str | None:
        self.ended = True
        return None if layer.dim in (1, -1, None) else "is not over the classes"


READERS: dict[type, Any] = {
    nn.Linear: TorchLayers.linear,
    nn.Conv2d: TorchLayers.convolution,
    **dict.fromkeys(ACTIVATIONS, TorchLayers.activate),
    **dict.fromkeys(POOLINGS, TorchLayers.pool),
    nn.Dropout: TorchLayers.dropout,
    nn.Flatten: TorchLayers.flatten,
    nn.Unflatten: TorchLayers.unflatten,
    nn.Softmax: TorchLayers.softmax,
    nn.LogSoftmax: TorchLayers.softmax,
    nn.Identity: lambda layers, layer: None,
}


def _square(sizes: Any) -> Any:
    """The one whole number that all sides have, or None."""
    first, *others = np.ravel(sizes)
    return int(first) if first == math.floor(first) and set(others) <= {first} else None


def _array(values: torch.Tensor) -> np.ndarray:
    wide = values if values.dtype == torch.float64 else values.float()
    return wide.numpy(force=True).copy()
