"""A model bound to the shape of its data: its parameters, forward pass and likelihood.

Every method works on one flat vector u with a standard normal prior. `Network.weights` turns it
into named arrays with the stated priors. Arrays may carry leading axes for draws or replicas.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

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

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.inputs, *self.model.hidden, self.outputs)

    @property
    def layers(self) -> int:
        return len(self.model.hidden) + 1

    @property
    def learns_noise(self) -> bool:
        return not self.categorical and self.fixed_noise is None

    @property
    def learns_scales(self) -> bool:
        return self.model.prior.weight_sd == LEARNED

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Learned scales first, then w0, b0, w1, ... The noise is not part of u."""
        table: dict[str, Parameter] = {}

        def add(
            name: str, *shape: int, sd: float, scale: str | None = None, positive: bool = False
        ) -> None:
            start = max((row.span.stop for row in table.values()), default=0)
            table[name] = Parameter(name, shape, start, sd, scale, positive)

        prior = self.model.prior
        if self.learns_scales:
            for layer in range(self.layers):
                add(f"weight_sd{layer}", sd=1.0, positive=True)
        for layer, (fan_in, fan_out) in enumerate(pairwise(self.widths)):
            stated = (
                prior.weight_sd[layer] if isinstance(prior.weight_sd, tuple) else prior.weight_sd
            )
            sd = (1.0 if self.learns_scales else stated) / math.sqrt(fan_in)  # type: ignore[operator]
            scale = f"weight_sd{layer}" if self.learns_scales else None
            add(f"w{layer}", fan_in, fan_out, sd=sd, scale=scale)
            if self.model.bias:
                add(f"b{layer}", fan_out, sd=prior.bias_sd)
        return table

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
        h = x.mT
        for layer in range(self.layers):
            if layer:
                h = getattr(xp, self.model.activation)(h)
            if masks and masks[layer] is not None:
                h = h * masks[layer]
            h = weights[f"w{layer}"].mT @ h
            if self.model.bias:
                h = h + weights[f"b{layer}"][..., None]
        return h.mT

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
