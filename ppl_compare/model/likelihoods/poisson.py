"""y ~ Poisson(exp f)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import pdtr

from ppl_compare.model.likelihoods.base import Parameters, Symptom
from ppl_compare.model.likelihoods.counts import CountMixture, Counts, poisson_sample, saturated
from ppl_compare.model.namespace import NUMPY, Array, Namespace


def poisson_log_mass(xp: Namespace, y: Array, log_rate: Array) -> Array:
    """From the ratio of the rate to y, so that large terms cancel exactly."""
    count = y.clip(1, None)
    log_ratio = log_rate - xp.log(count)
    return y * log_ratio - count * xp.expm1(log_ratio) + (saturated(xp, y) + (y - count))


@dataclass(frozen=True)
class Poisson(Counts):
    kind: ClassVar[str] = "poisson"
    mends: ClassVar[tuple[Symptom, ...]] = ("negative",)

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
