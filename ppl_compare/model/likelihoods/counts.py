"""What the likelihoods of counts share. f is the logarithm of the mean count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ppl_compare.model.likelihoods.base import Likelihood, Units
from ppl_compare.model.likelihoods.numeric import MOST_ITERATIONS, NumericPredictive
from ppl_compare.model.likelihoods.predictive import Columns
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI

LARGEST = 1e18  # that NumPy can sample, and an integer can hold


def stirling_error(xp: Namespace, x: Array) -> Array:
    """log Γ(x) less Stirling's formula.

    Densities are written with it, for log Γ of a large count would swamp single precision.
    """
    small, inverse = x.clip(None, 10), 1 / x.clip(10, None)
    direct = xp.lgamma(small) - ((small - 0.5) * xp.log(small) - small + HALF_LOG_2PI)
    return xp.where(x < 10, direct, inverse * (1 / 12 - inverse**2 / 360))


def saturated(xp: Namespace, y: Array) -> Array:
    """log Poisson(y; y)."""
    count = y.clip(1, None)
    return -y.clip(0, 1) * (0.5 * xp.log(count) + HALF_LOG_2PI + stirling_error(xp, count))


@dataclass(frozen=True)
class Counts(Likelihood):
    takes: ClassVar[str] = "counts, which are whole numbers from 0"
    judged_name: ClassVar[str] = "the log rate"

    offset: tuple[float, ...] = ()  # the log rate where f is 0, in the network's units

    @classmethod
    def bind(cls, spec: LikelihoodSpec, units: Units, single_logit: bool) -> Self:
        return cls(len(units.mean), units.mean, **spec.settings)

    @classmethod
    def suits(cls, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y % 1 == 0)

    @classmethod
    def standard_units(cls, y: np.ndarray) -> Units:
        return Units(tuple(np.log(np.nanmean(y, axis=0)).tolist()), (1.0,) * y.shape[1])

    def output_scale(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(np.nanmean((np.log(y + 0.5) - self.offset) ** 2, axis=0)).clip(1)


@dataclass(frozen=True)
class CountMixture(NumericPredictive):
    spacing: ClassVar[int] = 1

    @cached_property
    def means(self) -> np.ndarray:
        return np.exp(self.f)

    @property
    def chances(self) -> np.ndarray:
        """Whether each count is zero."""
        zero = self.log_densities(np.zeros(self.f.shape[1:]))
        return np.stack([np.exp(zero), -np.expm1(zero)], axis=-1)

    def pit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        up_to = self.cdf(y)
        return (up_to - np.exp(self.log_densities(y)).mean(axis=0)).clip(0), up_to

    def quantile(self, probability: float) -> np.ndarray:
        """The least count whose cdf reaches it, by Newton's method inside a bracket."""
        low, y, high = self._bracket(probability)
        low, y, high = np.ceil(low).clip(0), np.round(y), np.ceil(high)
        for _ in range(MOST_ITERATIONS):
            if not (going := (high > low) & (high - low > 1e-12 * low)).any():
                break
            below, up_to = self.pit(y := y.clip(low, high))
            low = np.where(going & (below < probability), y + (up_to < probability), low)
            high = np.where(going & (up_to >= probability), y - (below >= probability), high)
            newton = y + np.ceil((probability - up_to) / (up_to - below))
            y = np.where((low <= newton) & (newton <= high), newton, (low + high) // 2)
        return high.astype(int) if (high < LARGEST).all() else high

    def conforming(self, limits: np.ndarray, level: float, labels: Sequence[Any]) -> Columns:
        lower, upper = super().conforming(limits, level, labels).values()
        lower, upper = np.sort([np.ceil(lower.clip(0)), np.floor(upper)], axis=0)
        return {"lower": lower, "upper": upper}

    def _without_ties(self, rng: np.random.Generator) -> np.ndarray:
        return self.sample(rng) + rng.uniform(-0.5, 0.5, self.f.shape)


def poisson_sample(rng: np.random.Generator, rate: np.ndarray) -> np.ndarray:
    return rng.poisson(np.fmin(rate, LARGEST)).astype(float)
