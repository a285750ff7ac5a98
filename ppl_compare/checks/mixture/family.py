"""The Bernoulli-mixture family on aligned draws: its density, its draws and its best member.

A layer's draws are one array (draw, row, column). Each row holds the weights that leave one unit,
and is p N(M, σ²I) + (1 − p) N(0, σ²I). Any biases are a last row, with p = 1 and a σ of their own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ppl_compare.model.priors import HALF_LOG_2PI

Draws = list[np.ndarray]  # one array for each layer

RESOLUTION = 0.005  # the least σ, over the layer's typical weight; dropout's own σ is zero
EM_ROUNDS = 8
FIRST_KEEP, LEAST_CHANCE = 0.8, 1e-5


@dataclass(frozen=True)
class Layer:
    """One layer of a member of the family."""

    mean: np.ndarray  # M, (row, column)
    keep: np.ndarray  # p, for each row
    sd: np.ndarray  # σ, for each row
    units: int  # the rows that are not the biases

    def log_density(self, w: np.ndarray) -> np.ndarray:
        """Of each draw."""
        rows = np.logaddexp(*self._states(w, squares(w))) - w.shape[2] * (
            np.log(self.sd) + HALF_LOG_2PI
        )
        return rows.sum(axis=1)

    def chance_on(self, w: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        """(draw, row). `sizes` are the rows' squares, if they are at hand."""
        on, off = self._states(w, squares(w) if sizes is None else sizes)
        return expit(on - off)

    def squared_errors(self, w: np.ndarray) -> np.ndarray:
        """Each weight's mean squared distance from its component's centre, (row, column)."""
        on = self.chance_on(w)[..., None]
        return (on * (w - self.mean) ** 2 + (1 - on) * w**2).mean(axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        on = rng.uniform(size=(count, len(self.keep), 1)) < self.keep[:, None]
        return on * self.mean + self.sd[:, None] * rng.normal(size=(count, *self.mean.shape))

    def _states(self, w: np.ndarray, from_zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log joint of each row and its being on, and being off, up to a constant."""
        from_mean = from_zero - 2 * np.einsum("src,rc->sr", w, self.mean) + squares(self.mean)
        with np.errstate(divide="ignore"):
            on, off = np.log(self.keep), np.log1p(-self.keep)
        return on - 0.5 * from_mean / self.sd**2, off - 0.5 * from_zero / self.sd**2


Member = list[Layer]


def fit_layer(w: np.ndarray, units: int) -> Layer:
    """Maximum likelihood, by expectation-maximisation."""
    sizes, floor, is_unit = squares(w), resolution(w), np.arange(w.shape[1]) < units
    # Weighted by size, the mean is near M however seldom the unit is on.
    votes = np.where(is_unit, sizes + 1e-300, 1)
    mean = np.einsum("sr,src->rc", votes / votes.sum(axis=0), w)
    errors, keep = squares(w - mean), np.where(is_unit, FIRST_KEEP, 1.0)
    unexplained = np.where(is_unit, np.minimum(errors, sizes), errors).mean(axis=0)
    for _ in range(EM_ROUNDS + 1):
        variance = np.where(is_unit, unexplained[:units].mean(), unexplained) / w.shape[2]
        layer = Layer(mean, keep, np.sqrt(variance.clip(floor**2)), units)
        on = layer.chance_on(w, sizes)
        shares = on.mean(axis=0).clip(1e-12)
        mean = np.einsum("sr,src->rc", on, w) / (len(w) * shares[:, None])
        keep = np.where(is_unit, shares[:units].mean().clip(LEAST_CHANCE, 1 - LEAST_CHANCE), 1.0)
        unexplained = sizes.mean(axis=0) - shares * squares(mean)
    return layer


def resolution(w: np.ndarray) -> float:
    return RESOLUTION * (float(np.sqrt(squares(w).mean() / w.shape[2])) or 1.0)


def squares(values: np.ndarray) -> np.ndarray:
    """Summed over the last axis."""
    return np.einsum("...c,...c->...", values, values)
