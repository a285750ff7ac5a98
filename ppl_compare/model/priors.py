"""The priors of weights, and of a likelihood's own parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ppl_compare.errors import require_positive
from ppl_compare.model.fields import LEARNED, assign, is_list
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
        if is_list(self.weight_sd):
            scales: Any = self.weight_sd
            assign(self, weight_sd=tuple(require_positive("weight_sd", sd) for sd in scales))
        elif self.weight_sd != LEARNED:
            other = ', one such number a layer, or "learned"'
            assign(self, weight_sd=require_positive("weight_sd", self.weight_sd, other))
        assign(self, bias_sd=require_positive("bias_sd", self.bias_sd))
        if self.rows is not None:
            assign(self, rows=require_positive("rows", self.rows))


@dataclass(frozen=True)
class HalfNormal:
    """For a positive parameter. NumPyro has a distribution of this name and these arguments."""

    scale: float

    def log_prob_of_log(self, xp: Namespace, logs: Array) -> Array:
        """The density of the logarithms (..., count), summed over the last axis."""
        each = logs - 0.5 / self.scale**2 * xp.exp(2 * logs)
        return each.sum(-1) + logs.shape[-1] * (math.log(2 / self.scale) - HALF_LOG_2PI)
