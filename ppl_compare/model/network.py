"""A model bound to the shape of its data: its parameters, forward pass and likelihood.

Every method works on one flat vector u with a standard normal prior. `Network.weights` turns it
into named arrays with the stated priors. Arrays may carry leading axes for draws or replicas.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ppl_compare.model.convolution import Image
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.spec import LEARNED, Model

Weights = Mapping[str, Array]
NOISE = "noise_sd"
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Parameter:
    """One row of the table: the value is `sd * u[span]`, times the learned scale if it has one."""

    name: str
    shape: tuple[int, ...]
    start: int
    sd: float
    scale: str | None = None  # the name of the learned scale
    positive: bool = False  # the value is exp(sd * u): a log-normal prior

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclass(frozen=True)
class Network:
    model: Model
    inputs: int
    outputs: int
    categorical: bool
    fixed_noise: tuple[float, ...] | None = None  # for each output, in the units that f has
    image: Image | None = None  # of the inputs, if the model has convolutions

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the dense layers, whose inputs are what any convolutions leave."""
        inputs = math.prod(self.images[-1]) if self.model.conv else self.inputs
        return (inputs, *self.model.hidden, 1 if self.model.single_logit else self.outputs)

    @cached_property
    def images(self) -> list[Image]:
        """The shape before each convolution, and after the last."""
        shapes = [self.image] if self.image else []
        for conv in self.model.conv:
            shapes.append(conv.output(shapes[-1]))
        return shapes

    @property
    def layers(self) -> int:
        """The dense ones."""
        return len(self.model.hidden) + 1

    @property
    def learns_noise(self) -> bool:
        return not self.categorical and self.fixed_noise is None

    @property
    def learns_scales(self) -> bool:
        return self.model.prior.weight_sd == LEARNED

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Learned scales; conv0, conv_bias0, ...; w0, b0, ... The noise is not part of u."""
        table: dict[str, Parameter] = {}

        def add(
            name: str, *shape: int, sd: float, scale: str | None = None, positive: bool = False
        ) -> None:
            start = next(reversed(table.values())).span.stop if table else 0
            table[name] = Parameter(name, shape, start, sd, scale, positive)

        prior = self.model.prior
        layers = [
            (f"conv{i}", f"conv_bias{i}", f"conv_sd{i}", image[0] * conv.kernel**2, conv.channels)
            for i, (conv, image) in enumerate(zip(self.model.conv, self.images, strict=False))
        ]
        layers += [
            (f"w{i}", f"b{i}", f"weight_sd{i}", *fans)
            for i, fans in enumerate(pairwise(self.widths))
        ]
        stated = np.broadcast_to(1.0 if self.learns_scales else prior.weight_sd, len(layers))
        for _, _, scale, _, _ in layers if self.learns_scales else ():
            add(scale, sd=1.0, positive=True)
        for (w, b, scale, fan_in, fan_out), sd in zip(layers, stated.tolist(), strict=True):
            add(
                w,
                fan_in,
                fan_out,
                sd=sd / math.sqrt(fan_in),
                scale=scale if self.learns_scales else None,
            )
            if self.model.bias:
                add(b, fan_out, sd=prior.bias_sd)
        return table

    @property
    def scales(self) -> list[str]:
        """The names of the learned scales, with which u begins."""
        return [name for name, row in self.parameters.items() if row.positive]

    @property
    def affordable_draws(self) -> int:
        """4,000, or fewer where they would pass 200 MB."""
        return int(np.clip(5e7 // self.size, 20, 4_000))

    @cached_property
    def size(self) -> int:
        """The length of u."""
        return max(row.span.stop for row in self.parameters.values())

    def weights(self, xp: Namespace, u: Array) -> dict[str, Array]:
        """The named parameters that u (..., size) stands for."""
        values: dict[str, Array] = {}
        for row in self.parameters.values():
            value = row.sd * u[..., row.span].reshape((*u.shape[:-1], *row.shape))
            if row.scale:
                value = value * values[row.scale][..., None, None]
            values[row.name] = xp.exp(value) if row.positive else value
        return values

    def forward(
        self, xp: Namespace, weights: Weights, x: Array, masks: Sequence[Array | None] = ()
    ) -> Array:
        """f(x): (..., rows, inputs) to (..., rows, outputs); logits for classes.

        `masks[l]`, of shape (..., fan_in, rows), multiplies the inputs of weight layer l.
        """
        # Rows run along the last axis: layers are narrow, and long rows vectorise better.
        h = self.convolved(xp, weights, x).mT
        for layer in range(self.layers):
            if layer:
                h = getattr(xp, self.model.activation)(h)
            if masks and masks[layer] is not None:
                h = h * masks[layer]
            h = weights[f"w{layer}"].mT @ h
            if self.model.bias:
                h = h + weights[f"b{layer}"][..., None]
        return self.to_outputs(xp, h.mT)

    def to_outputs(self, xp: Namespace, sums: Array) -> Array:
        """From the last layer's sums (..., width). Log odds become two logits, half of it each."""
        if not self.model.single_logit:
            return sums
        return sums * xp.asarray(np.array([-0.5, 0.5], np.float32))

    def convolved(self, xp: Namespace, weights: Weights, x: Array) -> Array:
        """The inputs of the dense layers, (..., rows, widths[0])."""
        if not self.model.conv:
            return x
        h = x.reshape((*x.shape[:-1], *self.images[0]))
        for layer, conv in enumerate(self.model.conv):
            bias = weights[f"conv_bias{layer}"] if self.model.bias else None
            h = conv(xp, self.model.activation, h, weights[f"conv{layer}"], bias)
        return h.reshape((*h.shape[:-3], -1))

    def log_likelihood(self, xp: Namespace, f: Array, y: Array, noise: Array | None) -> Array:
        """log p(y | f) for each row. y is one-hot for classes; `noise` is (..., outputs)."""
        if self.categorical:
            return (y * xp.log_softmax(f)).sum(-1)
        sd = (xp.asarray(self.fixed_noise) if noise is None else noise)[..., None, :]
        return -(0.5 * ((y - f) / sd) ** 2 + (xp.log(sd) + HALF_LOG_2PI)).sum(-1)

    def log_noise_prior(self, xp: Namespace, log_noise: Array) -> Array:
        """The half-normal prior of a learned noise, as a density of its logarithm."""
        scale = self.model.likelihood.noise_prior_sd
        each = log_noise - 0.5 / scale**2 * xp.exp(2 * log_noise)
        return each.sum(-1) + self.outputs * (math.log(2 / scale) - HALF_LOG_2PI)
