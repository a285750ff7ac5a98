"""Gaussian noise, on the target or on its logarithm."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ppl_compare.model.likelihoods.base import Parameters, Units
from ppl_compare.model.likelihoods.location import LocationScale
from ppl_compare.model.likelihoods.predictive import NumericPredictive
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI
from ppl_compare.seeds import stratified_normal


def normal_log_density(xp: Namespace, y: Array, mean: Array, sd: Array) -> Array:
    return -0.5 * ((y - mean) / sd) ** 2 - (xp.log(sd) + HALF_LOG_2PI)


@dataclass(frozen=True)
class Gaussian(LocationScale):
    """y ~ N(f, noise_sd²), with a noise for each output that is fixed or learned.

    The tuned paths take a subclass too, so one may only add a term in y to the density.
    """

    kind = "gaussian"
    log_concave = True
    quadratic = True

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return normal_log_density(xp, y, f, self.value(xp, parameters, NOISE))

    def expected_log_prob(
        self, xp: Namespace, mean: Array, variance: Array, y: Array, parameters: Parameters
    ) -> Array:
        loss = 0.5 / self.value(xp, parameters, NOISE) ** 2 * variance
        return self._sum(xp, y, lambda y: self.log_densities(xp, mean, y, parameters) - loss)

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.Normal(f, parameters[NOISE])

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "GaussianMixture":
        return GaussianMixture(f, parameters[NOISE])


@dataclass(frozen=True)
class GaussianMixture(NumericPredictive):
    noise: np.ndarray  # (draw, row or 1, output)

    @property
    def variances(self) -> np.ndarray:
        return self.noise**2

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        return normal_log_density(NUMPY, y, self.f, self.noise)

    def comparable(self, rng: np.random.Generator, reference: Any) -> np.ndarray:
        return self.sample(rng)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.f + self.noise * stratified_normal(rng, *self.f.shape)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return ndtr((y - self.f) / self.noise).mean(axis=0)

    def quantile(self, probability: float) -> np.ndarray:
        """By Halley's method inside a bracket. Each value stops by its own error alone.

        The root is sought of Φ⁻¹(cdf), which is nearly straight, so one pass usually suffices.
        """
        f = self.f.reshape(len(self.f), -1).T.copy()
        precision = np.broadcast_to(1 / self.noise, self.f.shape).reshape(len(self.f), -1).T.copy()
        normal, narrowest = ndtri(probability), 1 / precision.max(axis=1)
        components = f + normal / precision
        low, high = components.min(axis=1), components.max(axis=1)
        y = (self.mean + normal * self.sd).ravel().clip(low, high)
        active = np.arange(len(y))
        for _ in range(100):
            z = (y[active, None] - f) * precision
            probit, heights = ndtri(ndtr(z).mean(axis=1)), np.exp(-0.5 * z * z) * precision
            low[active] = np.where(probit < normal, y[active], low[active])
            high[active] = np.where(probit > normal, y[active], high[active])
            with np.errstate(all="ignore"):
                slope = heights.mean(axis=1) * np.exp(0.5 * probit**2)
                bend = probit * slope - np.einsum(
                    "ij,ij,ij->i", heights, z, precision
                ) / heights.sum(axis=1)
                newton = (normal - probit) / slope
                # Where the curve bends too much to extrapolate, the bracket is halved instead.
                step = np.where(
                    np.abs(bend * newton) < 1, newton / (1 + 0.5 * bend * newton), np.nan
                )
            inside = (low[active] <= y[active] + step) & (y[active] + step <= high[active])
            y[active] = np.where(inside, y[active] + step, (low[active] + high[active]) / 2)
            # The error left is about the cube of the step, in units of the narrowest noise.
            error = np.where(inside, np.abs(newton), 1e4 * (high[active] - low[active]))
            if not (going := error > 0.01 * narrowest[active]).any():
                break
            if not going.all():
                active, f, precision = active[going], f[going], precision[going]
        return y.reshape(self.f.shape[1:])

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|Y − y| − ½ E|Y − Y′|, the second term from four partners for each draw."""
        draws = len(self.f)
        order, spread = np.random.default_rng(0).permutation(draws), []
        f, variance = self.f[order], self.noise[order] ** 2
        for shift in range(1, min(draws, 4) + 1):
            sd = np.sqrt(variance + np.roll(variance, shift, axis=0))
            spread.append(_mean_absolute(f - np.roll(f, shift, axis=0), sd).mean(axis=0))
        return _mean_absolute(self.f - y, self.noise).mean(axis=0) - 0.5 * np.mean(spread, axis=0)


def _mean_absolute(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """E|X| for X ~ N(mean, sd²)."""
    z = mean / sd
    return 2 * sd * np.exp(-0.5 * z * z - HALF_LOG_2PI) + mean * (2 * ndtr(z) - 1)


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """log y ~ N(f, noise_sd²), for a positive target whose errors are in proportion to its size.

    An encoded target is the standardised log y. The density is that of its exponential.
    """

    kind = "log-normal"
    mends = ("skew", "negative", "uneven")
    takes = "positive numbers"
    judged_name = "the mean logarithm"

    @classmethod
    def suits(cls, y: np.ndarray) -> np.ndarray:
        return y > 0

    @classmethod
    def standard_units(cls, y: np.ndarray) -> Units:
        return super().standard_units(np.log(y))

    @classmethod
    def encode(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return super().encode(np.log(y), units)

    @classmethod
    def log_jacobian(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return super().log_jacobian(y, units) + y - (y * units.sd + units.mean)

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return super().log_densities(xp, f, y, parameters) - y

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.LogNormal(f, parameters[NOISE])

    def predictive(self, f: np.ndarray, parameters: Parameters) -> Any:
        return LogNormalMixture(f, parameters[NOISE])


@dataclass(frozen=True)
class LogNormalMixture(NumericPredictive):
    noise: np.ndarray  # (draw, 1, output)

    @cached_property
    def means(self) -> np.ndarray:
        return np.exp(self.f + self.noise**2 / 2)

    @property
    def variances(self) -> np.ndarray:
        return self.means**2 * np.expm1(self.noise**2)

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        return self._of_logs.log_densities(np.log(y)) - np.log(y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._of_logs.cdf(np.log(y))

    def quantile(self, probability: float) -> np.ndarray:
        return np.exp(self._of_logs.quantile(probability))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.exp(self.f + self.noise * rng.standard_normal(self.f.shape))

    def comparable(self, rng: np.random.Generator, reference: Any) -> np.ndarray:
        return self._of_logs.sample(rng)

    @property
    def _of_logs(self) -> GaussianMixture:
        return GaussianMixture(self.f, self.noise)
