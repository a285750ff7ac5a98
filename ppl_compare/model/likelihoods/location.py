"""Likelihoods of y = f + noise, whose targets are centred and scaled."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.base import Declared, Likelihood, Units
from ppl_compare.model.likelihoods.spec import NOISE, LikelihoodSpec
from ppl_compare.model.priors import HalfNormal


def moments(values: np.ndarray) -> Units:
    """Of each column. It is scaled first, so that squares of extreme numbers stay finite."""
    size = np.nanmax(np.abs(values), axis=0).clip(1e-300)
    mean, sd = (of(values / size, axis=0) * size for of in (np.nanmean, np.nanstd))
    return Units(tuple(mean.tolist()), tuple(sd.tolist()))


@dataclass(frozen=True)
class Location(Likelihood):
    @classmethod
    def standard_units(cls, y: np.ndarray) -> Units:
        return moments(y)

    @classmethod
    def encode(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return (y - np.array(units.mean)) / units.sd

    @classmethod
    def log_jacobian(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return 0 * y - np.log(units.sd)

    def output_scale(self, y: np.ndarray) -> np.ndarray:
        size = np.sqrt(np.nanmean(y.astype(float) ** 2, axis=0))
        return np.where(size > 0, size, 1.0)

    def spread(self, y: np.ndarray) -> np.ndarray:
        return np.where((sd := np.nanstd(y, axis=0)) > 0, sd, 1.0)

    def largest_noise(self, y: np.ndarray) -> np.ndarray:
        """The most that the noise has to explain."""
        return self.spread(y)

    def signal(self, y: np.ndarray) -> float:
        return float(np.nanmean((y / self.largest_noise(y)) ** 2))

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        """A network leaves less unexplained than a linear fit does."""
        rows = np.flatnonzero(~np.isnan(y).any(axis=1))[:: max(1, len(x) // 5_000)]
        design = np.column_stack([x[rows], np.ones(len(rows))])
        if len(design) < 2 * design.shape[1]:
            return 1.0
        fitted = design @ np.linalg.lstsq(design, y[rows])[0]
        return max(0.01, float((y[rows] - fitted).std(axis=0).min()))


@dataclass(frozen=True)
class LocationScale(Location):
    """With a scale `noise_sd` for each output, which is fixed or learned."""

    has_noise = True

    fixed_noise: tuple[float, ...] | None = None  # in the network's units
    noise_prior_sd: float = 1.0

    @classmethod
    def bind(cls, spec: LikelihoodSpec, units: Units, single_logit: bool) -> Self:
        noise, outputs = spec.noise_sd, len(units.sd)
        if isinstance(noise, tuple) and len(noise) != outputs:
            raise InputError(
                f"noise_sd has {len(noise)} numbers for {outputs} target{'s' * (outputs > 1)}; "
                "give one for each, or a single number."
            )
        fixed = None if isinstance(noise, str) else tuple(np.divide(noise, units.sd).tolist())
        return cls(outputs, fixed, spec.noise_prior_sd, **spec.settings)

    def declare(self) -> Declared:
        return {NOISE: self.fixed_noise or HalfNormal(self.noise_prior_sd)}

    def largest_noise(self, y: np.ndarray) -> np.ndarray:
        return np.array(self.fixed_noise) if self.fixed_noise else self.spread(y)

    def start(self, y: np.ndarray, share: float = 1.0) -> np.ndarray:
        logs = np.zeros(self.size)
        if not self.fixed_noise:
            logs[: self.outputs] = np.log(share * self.largest_noise(y))
        return logs

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        return min(self.fixed_noise) if self.fixed_noise else super().resolution(x, y)

    @property
    def easier(self) -> tuple[str, ...]:
        return () if self.fixed_noise else ("a fixed, larger noise_sd",)
