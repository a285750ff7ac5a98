"""The predictive distribution: an equal mixture over draws, never a Gaussian fitted to them.

`f` is (draw, row, output) and `noise` is (draw, 1, output), both in the user's units.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, log_softmax, logsumexp, ndtr, ndtri, softmax

from ppl_compare.model.network import HALF_LOG_2PI


@dataclass(frozen=True)
class GaussianMixture:
    f: np.ndarray
    noise: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.f.mean(axis=0)

    @property
    def function_sd(self) -> np.ndarray:
        return self.f.std(axis=0)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.f.var(axis=0) + (self.noise**2).mean(axis=0))

    def by_draw(self, y: np.ndarray) -> np.ndarray:
        """The log-likelihood (draw, row), of all a row's outputs together."""
        each = -0.5 * ((y - self.f) / self.noise) ** 2 - np.log(self.noise) - HALF_LOG_2PI
        return each.sum(axis=-1)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return logsumexp(self.by_draw(y), axis=0) - math.log(len(self.f))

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


@dataclass(frozen=True)
class CategoricalMixture:
    f: np.ndarray  # logits

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.f, axis=-1).mean(axis=0)

    @property
    def entropy(self) -> np.ndarray:
        return entr(self.probabilities).sum(axis=-1)

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy, in nats, that knowing the weights would remove."""
        within = entr(softmax(self.f, axis=-1)).sum(axis=-1).mean(axis=0)
        return np.maximum(self.entropy - within, 0)

    def by_draw(self, index: np.ndarray) -> np.ndarray:
        return log_softmax(self.f, axis=-1)[:, np.arange(len(index)), index]

    def log_density(self, index: np.ndarray) -> np.ndarray:
        return logsumexp(self.by_draw(index), axis=0) - math.log(len(self.f))


def _mean_absolute(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """E|X| for X ~ N(mean, sd²)."""
    z = mean / sd
    return 2 * sd * np.exp(-0.5 * z * z - HALF_LOG_2PI) + mean * (2 * ndtr(z) - 1)
