"""y ~ N(f, noise_sd²), with a noise for each output that is fixed or learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri

from ppl_compare.model.likelihoods.base import NOISE, Likelihood, LikelihoodSpec, Parameters
from ppl_compare.model.likelihoods.predictive import NumericPredictive
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI, HalfNormal
from ppl_compare.seeds import stratified_normal


def normal_log_prob(xp: Namespace, y: Array, mean: Array, sd: Array) -> Array:
    """log N(y; mean, sd²), summed over the last axis."""
    return -(0.5 * ((y - mean) / sd) ** 2 + (xp.log(sd) + HALF_LOG_2PI)).sum(-1)


@dataclass(frozen=True)
class Gaussian(Likelihood):
    kind: ClassVar[str] = "gaussian"
    standardizes: ClassVar[bool] = True
    in_target_units: ClassVar[tuple[str, ...]] = (NOISE,)
    quadratic: ClassVar[bool] = True

    fixed_noise: tuple[float, ...] | None = None  # for each output, in the network's units
    noise_prior_sd: float = 1.0

    @classmethod
    def bind(cls, spec: LikelihoodSpec, y_sd: tuple[float, ...], single_logit: bool) -> Self:
        noise = spec.noise_sd
        fixed = None if isinstance(noise, str) else tuple(noise / sd for sd in y_sd)
        return cls(len(y_sd), fixed, spec.noise_prior_sd)

    @classmethod
    def check_spec(cls, spec: LikelihoodSpec) -> None:
        """It takes every key."""

    @property
    def priors(self) -> Mapping[str, HalfNormal]:
        return {} if self.fixed_noise else {NOISE: HalfNormal(self.noise_prior_sd)}

    @property
    def fixed(self) -> Mapping[str, tuple[float, ...]]:
        return {NOISE: self.fixed_noise} if self.fixed_noise else {}

    def log_prob(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return normal_log_prob(xp, y, f, self._noise(xp, parameters)[..., None, :])

    def expected_log_prob(
        self, xp: Namespace, mean: Array, variance: Array, y: Array, parameters: Parameters
    ) -> Array:
        # With the rows last, as local reparameterisation holds them.
        sd, squares = self._noise(xp, parameters)[..., None], (y.mT - mean.mT) ** 2 + variance.mT
        return (-HALF_LOG_2PI - xp.log(sd) + squares * (-0.5 / sd**2)).sum(-2)

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "GaussianMixture":
        return GaussianMixture(f, parameters[NOISE])

    def output_scale(self, y: np.ndarray) -> np.ndarray:
        size = np.sqrt((y.astype(float) ** 2).mean(axis=0))
        return np.where(size > 0, size, 1.0)

    def start(self, y: np.ndarray, share: float = 1.0) -> np.ndarray:
        return np.log(share * self.largest_noise(y))[: self.size]

    def signal(self, y: np.ndarray) -> float:
        return float(((y / self.largest_noise(y)) ** 2).mean())

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        """A network leaves less unexplained than a linear fit does."""
        if self.fixed_noise:
            return min(self.fixed_noise)
        rows = slice(None, None, max(1, len(x) // 5_000))
        design = np.column_stack([x[rows], np.ones(len(x[rows]))])
        if len(design) < 2 * design.shape[1]:
            return 1.0
        fitted = design @ np.linalg.lstsq(design, y[rows])[0]
        return max(0.01, float((y[rows] - fitted).std(axis=0).min()))

    @property
    def easier(self) -> tuple[str, ...]:
        return () if self.fixed_noise else ("a fixed, larger noise_sd",)

    def largest_noise(self, y: np.ndarray) -> np.ndarray:
        """The fixed noise, or the most that a learned one has to explain."""
        if self.fixed_noise:
            return np.array(self.fixed_noise)
        return np.where((spread := y.std(axis=0)) > 0, spread, 1.0)

    def _noise(self, xp: Namespace, parameters: Parameters) -> Array:
        return parameters[NOISE] if NOISE in parameters else xp.asarray(self.fixed_noise)


@dataclass(frozen=True)
class GaussianMixture(NumericPredictive):
    noise: np.ndarray  # (draw, 1, output)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.f.var(axis=0) + (self.noise**2).mean(axis=0))

    def by_draw(self, y: np.ndarray) -> np.ndarray:
        return normal_log_prob(NUMPY, y, self.f, self.noise)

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
