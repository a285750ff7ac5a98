"""Counts with the mean μ = exp f and the variance μ + dispersion μ²."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betainc

from ppl_compare.errors import require_positive
from ppl_compare.model.fields import LEARNED
from ppl_compare.model.likelihoods.base import Parameters, Symptom
from ppl_compare.model.likelihoods.counts import (
    CountMixture,
    Counts,
    poisson_sample,
    saturated,
    stirling_error,
)
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import Gamma, PositivePrior

DISPERSION = "dispersion"


def _dispersion(value: Any) -> Any:
    learned = isinstance(value, str) and value == LEARNED
    return value if learned else require_positive(DISPERSION, value, ' or "learned"')


def negative_binomial_log_mass(xp: Namespace, y: Array, log_mean: Array, alpha: Array) -> Array:
    """In a form that keeps its precision for large counts, and as alpha → 0."""
    r, grown, odds = 1 / alpha, xp.log1p(y * alpha), log_mean + xp.log(alpha)
    fit = r * (grown - xp.softplus(odds)) + y * (xp.log1p(r / y.clip(1, None)) - xp.softplus(-odds))
    return fit - 0.5 * grown + stirling_error(xp, y + r) - stirling_error(xp, r) + saturated(xp, y)


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    kind: ClassVar[str] = "negative-binomial"
    keys: ClassVar[Mapping[str, Callable[[Any], Any]]] = {DISPERSION: _dispersion}
    mends: ClassVar[tuple[Symptom, ...]] = ("negative", "narrow", "skew", "uneven", "tails")

    dispersion: Any = LEARNED

    @property
    def priors(self) -> Mapping[str, PositivePrior]:
        return {DISPERSION: Gamma(1.0, 1.0)} if self.dispersion == LEARNED else {}

    @property
    def fixed(self) -> Mapping[str, tuple[float, ...]]:
        return {} if self.priors else {DISPERSION: (self.dispersion,) * self.outputs}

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
