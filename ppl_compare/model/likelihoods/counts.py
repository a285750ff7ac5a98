"""The likelihoods of counts. f is the logarithm of the mean count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betainc, pdtr

from ppl_compare.model.fields import LEARNED, learned_or_positive
from ppl_compare.model.likelihoods.base import Declared, Likelihood, Parameters, Units
from ppl_compare.model.likelihoods.predictive import MOST_ITERATIONS, Columns, NumericPredictive
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI, Gamma

LARGEST = 1e18  # that NumPy can sample, and an integer can hold
DISPERSION = "dispersion"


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
    takes = "counts, which are whole numbers from 0"
    judged_name = "the log rate"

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
    spacing = 1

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


def poisson_log_mass(xp: Namespace, y: Array, log_rate: Array) -> Array:
    """From the ratio of the rate to y, so that large terms cancel exactly."""
    count = y.clip(1, None)
    log_ratio = log_rate - xp.log(count)
    return y * log_ratio - count * xp.expm1(log_ratio) + (saturated(xp, y) + (y - count))


@dataclass(frozen=True)
class Poisson(Counts):
    kind = "poisson"
    log_concave = True
    mends = ("negative",)

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return poisson_log_mass(xp, y, f + xp.asarray(self.offset))

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.Poisson(xp.exp(f))

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "PoissonMixture":
        return PoissonMixture(f)

    def signal(self, y: np.ndarray) -> float:
        counts = y.astype(float)
        best = saturated(NUMPY, counts)
        return float(2 * np.nanmean(best - poisson_log_mass(NUMPY, counts, np.array(self.offset))))

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        return float(np.nanmean(y, axis=0).max().clip(1e-3) ** -0.5)

    @property
    def easier(self) -> tuple[str, ...]:
        return ("a negative-binomial likelihood",)


@dataclass(frozen=True)
class PoissonMixture(CountMixture):
    @property
    def variances(self) -> np.ndarray:
        return self.means

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        return poisson_log_mass(NUMPY, y, self.f)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return pdtr(y, self.means).mean(axis=0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return poisson_sample(rng, self.means)


def negative_binomial_log_mass(xp: Namespace, y: Array, log_mean: Array, alpha: Array) -> Array:
    """In a form that keeps its precision for large counts, and as alpha → 0."""
    r, grown, odds = 1 / alpha, xp.log1p(y * alpha), log_mean + xp.log(alpha)
    fit = r * (grown - xp.softplus(odds)) + y * (xp.log1p(r / y.clip(1, None)) - xp.softplus(-odds))
    return fit - 0.5 * grown + stirling_error(xp, y + r) - stirling_error(xp, r) + saturated(xp, y)


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """With the mean μ = exp f and the variance μ + dispersion μ²."""

    kind = "negative-binomial"
    log_concave = True
    keys: ClassVar = {DISPERSION: partial(learned_or_positive, DISPERSION)}
    mends = ("negative", "narrow", "skew", "uneven", "tails")

    dispersion: Any = LEARNED

    def declare(self) -> Declared:
        learned = self.dispersion == LEARNED
        return {DISPERSION: Gamma(1.0, 1.0) if learned else (self.dispersion,) * self.outputs}

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        alpha = self.value(xp, parameters, DISPERSION)
        return negative_binomial_log_mass(xp, y, f + xp.asarray(self.offset), alpha)

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        shape = 1 / parameters[DISPERSION] + 0 * f
        return dist.GammaPoisson(shape, shape * xp.exp(-f))

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "NegativeBinomialMixture":
        return NegativeBinomialMixture(f, parameters[DISPERSION])

    def start(self, y: np.ndarray, share: float = 1.0) -> np.ndarray:
        return np.full(self.size, 2 * np.log(share))


@dataclass(frozen=True)
class NegativeBinomialMixture(CountMixture):
    dispersion: np.ndarray  # (draw, 1, output)

    @property
    def variances(self) -> np.ndarray:
        return self.means + self.dispersion * self.means**2

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        return negative_binomial_log_mass(NUMPY, y, self.f, self.dispersion)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        success = 1 / (1 + self.dispersion * self.means)
        return betainc(1 / self.dispersion, y + 1, success).mean(axis=0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return poisson_sample(rng, rng.gamma(1 / self.dispersion, self.dispersion * self.means))
