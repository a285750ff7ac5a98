"""The priors of weights, and of a likelihood's own parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ppl_compare.errors import require_positive
from ppl_compare.model.fields import assign, learned_or_positive
from ppl_compare.model.namespace import Array, Namespace

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Prior:
    """Weights are N(0, weight_sd² / fan_in) and biases N(0, bias_sd²).

    Args:
        weight_sd: a number, one for each weight layer, or "learned": log weight_sd ~ N(0, 1).
        bias_sd: a number.
        rows: for a prior that a weight decay implies, the training rows for which it holds.
    """

    weight_sd: float | Sequence[float] | Literal["learned"] = 1.4142
    bias_sd: float = 1.0
    rows: float | None = None

    def __post_init__(self) -> None:
        assign(self, weight_sd=learned_or_positive("weight_sd", self.weight_sd, per="layer"))
        assign(self, bias_sd=require_positive("bias_sd", self.bias_sd))
        if self.rows is not None:
            assign(self, rows=require_positive("rows", self.rows))


class PositivePrior(Protocol):
    """A dataclass with the name and the arguments of a distribution in NumPyro."""

    def log_prob_of_log(self, xp: Namespace, logs: Array) -> Array:
        """The density of the logarithms (..., count), summed over the last axis."""

    def slope_of_log(self, xp: Namespace, logs: Array) -> Array:
        """Its gradient."""


@dataclass(frozen=True)
class HalfNormal:
    scale: float

    def log_prob_of_log(self, xp: Namespace, logs: Array) -> Array:
        each = logs - 0.5 / self.scale**2 * xp.exp(2 * logs)
        return each.sum(-1) + logs.shape[-1] * (math.log(2 / self.scale) - HALF_LOG_2PI)

    def slope_of_log(self, xp: Namespace, logs: Array) -> Array:
        return 1 - xp.exp(2 * logs) / self.scale**2


@dataclass(frozen=True)
class Gamma:
    concentration: float
    rate: float

    def log_prob_of_log(self, xp: Namespace, logs: Array) -> Array:
        constant = self.concentration * math.log(self.rate) - math.lgamma(self.concentration)
        return (self.concentration * logs - self.rate * xp.exp(logs) + constant).sum(-1)

    def slope_of_log(self, xp: Namespace, logs: Array) -> Array:
        return self.concentration - self.rate * xp.exp(logs)
