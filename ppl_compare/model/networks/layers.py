"""The network of a TOML file: convolutions, then dense layers, with one activation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ppl_compare.model.fields import LEARNED
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.base import Blocks, Image, Masks, Network, Parameter, Site, Weights
from ppl_compare.model.networks.convolution import Conv
from ppl_compare.model.networks.dense import DenseBlocks

ACTIVATIONS = ("relu", "tanh", "sigmoid", "gelu")
HE_SD = math.sqrt(2)
IMAGE_ROWS = 64  # that are convolved at once


@dataclass(frozen=True)
class Layers(Network):
    hidden: tuple[int, ...] = ()
    activation: str = "relu"
    bias: bool = True
    conv: tuple[Conv, ...] = ()
    image: Image | None = None  # of the inputs, if there are convolutions

    @property
    def depth(self) -> int:
        """The number of dense layers."""
        return len(self.hidden) + 1

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the dense layers, whose inputs are what any convolutions leave."""
        inputs = math.prod(self.images[-1]) if self.conv else self.inputs
        return (inputs, *self.hidden, self.outputs)

    @cached_property
    def images(self) -> list[Image]:
        """The shape before each convolution, and after the last."""
        shapes = [self.image] if self.image else []
        for conv in self.conv:
            shapes.append(conv.output(shapes[-1]))
        return shapes

    def declare(self) -> Iterator[Parameter]:
        """Learned scales; conv0, conv_bias0, ...; w0, b0, ..."""
        layers = [
            (
                (f"conv{i}", f"conv_bias{i}", f"conv_sd{i}"),
                (image[0] * conv.kernel**2, conv.channels),
                (f"patch{i}", f"channels{i + 1}"),
            )
            for i, (conv, image) in enumerate(zip(self.conv, self.images, strict=False))
        ]
        layers += [
            ((f"w{i}", f"b{i}", f"weight_sd{i}"), fans, (f"units{i}", f"units{i + 1}"))
            for i, fans in enumerate(pairwise(self.widths))
        ]
        learned = self.prior.weight_sd == LEARNED
        if learned:
            yield from (Parameter(names[2], (), 1.0, positive=True) for names, _, _ in layers)
        stated = np.broadcast_to(1.0 if learned else self.prior.weight_sd, len(layers)).tolist()
        for ((w, b, scale), fans, dims), sd in zip(layers, stated, strict=True):
            yield Parameter(w, fans, sd / math.sqrt(fans[0]), scale if learned else None, dims=dims)
            if self.bias:
                yield Parameter(b, fans[1:], self.prior.bias_sd, dims=dims[1:])

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """The inputs of each dense layer."""
        return tuple(Site(units, f"w{i}", i == 0) for i, units in enumerate(self.widths[:-1]))

    def apply(self, xp: Namespace, weights: Weights, x: Array, masks: Masks = ()) -> Array:
        h = self.last_inputs(xp, weights, x, masks)
        return self.sums(weights, self.depth - 1, h, masks).mT

    def features(self, xp: Namespace, weights: Weights, x: Array) -> Array:
        h = self.last_inputs(xp, weights, x, ()).mT
        return h.reshape(h.shape[-2:])

    def last_inputs(self, xp: Namespace, weights: Weights, x: Array, masks: Masks) -> Array:
        """(..., unit, row), before their mask. Layers are narrow; long rows vectorise better."""
        h = self.convolved(xp, weights, x).mT
        for layer in range(self.depth - 1):
            h = getattr(xp, self.activation)(self.sums(weights, layer, h, masks))
        return h

    def sums(self, weights: Weights, layer: int, h: Array, masks: Masks) -> Array:
        if masks and (mask := masks[layer]) is not None:
            h = h * mask.mT
        h = weights[f"w{layer}"].mT @ h
        return h + weights[f"b{layer}"][..., None] if self.bias else h

    def convolved(self, xp: Namespace, weights: Weights, x: Array) -> Array:
        """The inputs of the dense layers, (..., row, widths[0])."""
        if not self.conv:
            return x
        h = x.reshape((*x.shape[:-1], *self.images[0]))
        for layer, conv in enumerate(self.conv):
            bias = weights[f"conv_bias{layer}"] if self.bias else None
            h = conv(xp, self.activation, h, weights[f"conv{layer}"], bias)
        return h.reshape((*h.shape[:-3], -1))

    def blocks(self, weights: Weights, masks: Masks, draws: int, double: bool = False) -> Blocks:
        """A tuned path, where all draws share the convolutions or there are none."""
        filters = {name: w for name, w in weights.items() if name.startswith("conv")}
        if any((w != w[0]).any() for w in filters.values()):
            return super().blocks(weights, masks, draws)
        dense = DenseBlocks(self.widths, self.activation, weights, masks, draws)
        shared = {name: w[0].astype(float) for name, w in filters.items()}
        return lambda x: dense(self.convolved(NUMPY, shared, x))

    def in_units(
        self, weights: Weights, used: Sequence[int], x_mean: Array, x_sd: Array, f_sd: Array
    ) -> dict[str, np.ndarray]:
        """Weights for the `used` inputs, standardised, from those for all inputs as they are."""
        found = {name: np.array(weights[name], float) for name in weights}
        found["b0"] += x_mean @ found["w0"]
        found["w0"] = found["w0"][[*used]] * np.asarray(x_sd)[:, None]
        return found | {name: found[name] / f_sd for name in self.last_layer}

    @property
    def tile_rows(self) -> int:
        return IMAGE_ROWS if self.conv else super().tile_rows

    @property
    def row_values(self) -> int:
        if not self.conv:
            return super().row_values
        return max(super().row_values, math.prod(self.conv[0].convolved(self.images[0])) // 2)

    @property
    def row_cost(self) -> int:
        pairs = zip(self.conv, self.images, strict=False)
        return self.size + sum(math.prod(c.convolved(i)) * i[0] * c.kernel**2 for c, i in pairs)

    def describe(self) -> str:
        return f"a {'convolutional ' * bool(self.conv)}{'-'.join(map(str, self.widths))} network"

    @property
    def output_dim(self) -> str:
        return f"units{self.depth}"

    @property
    def undropped_layers(self) -> int:
        return len(self.conv)

    @property
    def input_weights(self) -> str | None:
        return None if self.conv else "w0"

    @property
    def is_linear(self) -> bool:
        return not (self.hidden or self.conv)

    @property
    def easier(self) -> tuple[str, ...]:
        rectifies = bool(self.hidden) and self.activation == "relu"
        return super().easier + ('activation = "tanh"',) * rectifies

    def natural_units(self, x: np.ndarray, output_scale: np.ndarray | float) -> np.ndarray:
        """A vague prior would be a poor start, and a step sized by it would kill every ReLU."""
        x_size = np.sqrt(np.einsum("ij,ij->j", x, x, dtype=float) / len(x))
        units = np.ones(self.size)
        for layer in range(len(self.conv)):
            conv, pixel = self.parameters[f"conv{layer}"], 1.0 if layer else x_size.max() or 1.0
            units[conv.span] = HE_SD / math.sqrt(conv.shape[0]) / pixel / conv.sd
            if bias := self.parameters.get(f"conv_bias{layer}"):
                units[bias.span] = 1 / bias.sd
            x_size = np.ones(self.widths[0])
        for layer, fan_in in enumerate(self.widths[:-1]):
            size = output_scale if layer == self.depth - 1 else 1.0
            inputs = np.where(x_size > 0, x_size, 1.0)[:, None] if layer == 0 else 1.0
            sizes = {f"w{layer}": HE_SD / math.sqrt(fan_in) / inputs, f"b{layer}": 1.0}
            for name, value in sizes.items():
                if row := self.parameters.get(name):
                    units[row.span] = np.broadcast_to(value * size / row.sd, row.shape).ravel()
        return units

    def first_sums_sd(self, x: np.ndarray) -> float:
        first = self.parameters["conv0" if self.conv else "w0"]
        squares = first.sd**2 * np.einsum("ij,ij->", x, x, dtype=float) / len(x)
        squares *= first.shape[0] / self.inputs
        return math.sqrt(squares + self.bias * self.prior.bias_sd**2) or 1.0
