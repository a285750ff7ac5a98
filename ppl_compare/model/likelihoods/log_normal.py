"""log y ~ N(f, noise_sd²), for a positive target whose errors are in proportion to its size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ppl_compare.model.likelihoods.base import Parameters, Symptom, Units
from ppl_compare.model.likelihoods.gaussian import Gaussian, GaussianMixture
from ppl_compare.model.likelihoods.numeric import NumericPredictive
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import Array, Namespace


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """An encoded target is the standardised log y. The density is that of its exponential."""

    kind: ClassVar[str] = "log-normal"
    mends: ClassVar[tuple[Symptom, ...]] = ("skew", "negative", "uneven")
    takes: ClassVar[str] = "positive numbers"
    judged_name: ClassVar[str] = "the mean logarithm"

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
