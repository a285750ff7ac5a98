"""y ~ N(μ(x), σ(x)²). The network gives every target's μ, and then every target's scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppl_compare.errors import InputError, unknown
from ppl_compare.model.likelihoods.base import Parameters, Units, diagonal_root
from ppl_compare.model.likelihoods.gaussian import GaussianMixture
from ppl_compare.model.likelihoods.location import Location
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import HALF_LOG_2PI

# The power of σ that the second outputs are, and whether they are its logarithm.
SCALES = {"log-variance": (2, True), "log-sd": (1, True), "variance": (2, False), "sd": (1, False)}


def _scale(name: Any) -> str:
    if name not in tuple(SCALES):
        raise unknown("scale", name, SCALES)
    return name


@dataclass(frozen=True)
class Heteroscedastic(Location):
    """f holds each μ, and then each log σ."""

    kind = "heteroscedastic"
    keys: ClassVar = {"scale": _scale}
    mends = ("uneven", "tails")

    scale: str = "log-variance"

    @property
    def width(self) -> int:
        return 2 * self.outputs

    @classmethod
    def links(cls, spec: LikelihoodSpec, ending: str | None, width: int) -> list[str | None]:
        _, logged = SCALES[spec.settings.get("scale", cls.scale)]
        return [None, None if logged else "inverse softplus"]

    def to_f(self, xp: Namespace, outputs: Array) -> Array:
        """A variance or an sd is kept positive by a softplus after the last layer."""
        mean, second = self._halves(outputs)
        power, logged = SCALES[self.scale]
        if not logged:  # far below zero the softplus is an exponential, and would underflow
            floor = second.clip(-30, None)
            second = xp.log(xp.softplus(floor)) + (second - floor)
        return xp.concatenate([mean, second / power])

    def tempered(self, xp: Namespace, f: Array, temperature: Array) -> Array:
        mean, log_sd = self._halves(f)
        return xp.concatenate([mean, log_sd + xp.log(temperature)])

    def f_units(self, units: Units) -> Units:
        return Units((*units.mean, *np.log(units.sd)), (*units.sd, *[1.0] * self.outputs))

    def judged_names(self, outputs: Sequence[str]) -> list[str]:
        return [*outputs, *(f"log noise sd of {name}" for name in outputs)]

    @property
    def given_widths(self) -> tuple[int, ...]:
        """The means alone will do, if their noise is given beside them."""
        return self.width, self.outputs

    def read_draws(self, given: np.ndarray) -> np.ndarray:
        (mean, second), (power, logged) = self._halves(given), SCALES[self.scale]
        if not (logged or (second > 0).all()):
            raise InputError(f"The draws' second outputs are each a {self.scale}, and must be > 0.")
        return NUMPY.concatenate([mean, (second if logged else np.log(second)) / power])

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        mean, log_sd = self._halves(f)
        return -0.5 * ((y - mean) * xp.exp(-log_sd)) ** 2 - (log_sd + HALF_LOG_2PI)

    def curvature_root(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The Fisher information, for the density is not log-concave."""
        precision = np.exp(-2 * self._halves(f)[1])
        return diagonal_root(np.hstack([precision, 2 + 0 * precision]), np.hstack([y, y]))

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        mean, log_sd = self._halves(f)
        return dist.Normal(mean, xp.exp(log_sd))

    def predictive(self, f: np.ndarray, parameters: Parameters) -> GaussianMixture:
        mean, log_sd = self._halves(f)
        return GaussianMixture(mean, np.exp(log_sd))

    def output_scale(self, y: np.ndarray) -> np.ndarray:
        return np.concatenate([super().output_scale(y), np.ones(self.outputs)])

    def _halves(self, values: Array) -> tuple[Array, Array]:
        return values[..., : self.outputs], values[..., self.outputs :]
