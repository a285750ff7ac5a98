"""y = f + noise_sd × t, where t has Student's distribution, so that outliers pull f less.

Its degrees of freedom are 2 + `excess_df`, which keeps every predictive sd finite.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtr

from ppl_compare.errors import InputError
from ppl_compare.model.fields import LEARNED, learned_or_positive
from ppl_compare.model.likelihoods.base import Declared, Parameters, diagonal_root
from ppl_compare.model.likelihoods.counts import stirling_error
from ppl_compare.model.likelihoods.location import LocationScale
from ppl_compare.model.likelihoods.predictive import NumericPredictive
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI, Gamma

EXCESS = "excess_df"
EXCESS_PRIOR = Gamma(2.0, 0.1)  # Juárez and Steel (2010)


def _df(value: Any) -> Any:
    if (df := learned_or_positive("df", value)) != LEARNED and df <= 2:
        raise InputError(f"df must be above 2, or the noise has no finite sd; not {value!r}.")
    return df


def student_log_density(xp: Namespace, y: Array, f: Array, scale: Array, df: Array) -> Array:
    # The logarithm of Γ((df + 1)/2) / (Γ(df/2) √(df/2)), which tends to 0.
    gammas = stirling_error(xp, (df + 1) / 2) - stirling_error(xp, df / 2)
    constant = gammas + (df / 2 * xp.log1p(1 / df) - 0.5) - xp.log(scale) - HALF_LOG_2PI
    return constant - (df + 1) / 2 * xp.log1p((y - f) ** 2 / (df * scale**2))


@dataclass(frozen=True)
class StudentT(LocationScale):
    kind = "student-t"
    keys: ClassVar = {"df": _df}
    mends = ("tails",)

    df: Any = LEARNED

    def declare(self) -> Declared:
        excess = EXCESS_PRIOR if self.df == LEARNED else (self.df - 2,) * self.outputs
        return super().declare() | {EXCESS: excess}

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        scale, excess = (self.value(xp, parameters, name) for name in (NOISE, EXCESS))
        return student_log_density(xp, y, f, scale, 2 + excess)

    def curvature_root(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The Fisher information, for the density is not log-concave."""
        scale, excess = (self.value(NUMPY, parameters, name) for name in (NOISE, EXCESS))
        return diagonal_root((excess + 3) / (excess + 5) / scale**2, y)

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.StudentT(2 + parameters[EXCESS], f, parameters[NOISE])

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "StudentMixture":
        return StudentMixture(f, parameters[NOISE], 2 + parameters[EXCESS])

    def start(self, y: np.ndarray, share: float = 1.0) -> np.ndarray:
        logs = super().start(y, share)
        if self.df == LEARNED:
            logs[-self.outputs :] = math.log(EXCESS_PRIOR.concentration / EXCESS_PRIOR.rate)
        return logs


@dataclass(frozen=True)
class StudentMixture(NumericPredictive):
    noise: np.ndarray  # the scale; it and df are (draw, 1, output)
    df: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        return self.noise**2 * self.df / (self.df - 2)

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        return student_log_density(NUMPY, y, self.f, self.noise, self.df)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return stdtr(self.df, (y - self.f) / self.noise).mean(axis=0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.f + self.noise * rng.standard_t(self.df, self.f.shape)
