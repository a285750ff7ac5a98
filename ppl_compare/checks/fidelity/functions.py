"""The verdict on functions: each one in each region, and how they all move together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ppl_compare.checks.fidelity.contrasts import Contrasts, rounding_steps
from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.checks.fidelity.joint import Dependence
from ppl_compare.checks.fidelity.marginals import Marginals, mass_covered
from ppl_compare.checks.fidelity.verdict import EXTREME, Criterion, Measured, Place
from ppl_compare.data.probes import USUAL_REGIONS
from ppl_compare.parallel import thread_map
from ppl_compare.posterior.floor import (
    by_quantity,
    floor,
    is_pinned,
    standardise,
    varies,
    wasserstein,
)
from ppl_compare.reference.provisional import Errors, Pooling, mean_distance
from ppl_compare.seeds import generator

BY_REGION = (
    "distance", "distance_interval", "sd_ratio", "mean_shift", "mass_covered", "joint_distance",
    "distance_by_function",
)  # fmt: skip
Key = TypeVar("Key")
Value = TypeVar("Value")


class Functions:
    """The reference's draws (chain, draw, point, function), ready for any others to be compared.

    `points` gives those of each region, in order, and `names` names the functions.
    """

    def __init__(
        self, reference: np.ndarray, points: Mapping[str, slice], names: Sequence[str], seed: int
    ) -> None:
        self.names, self.seed = names, seed
        self.mean = reference.mean(axis=(0, 1), keepdims=True)
        sd = reference.std(axis=(0, 1)) * ~is_pinned(reference)
        # Two draws with the reference's mean and sd, which standardise others as it would.
        self.units = np.hstack([self.mean - sd, self.mean + sd])
        self.usual_sd = np.median(sd[sd > 0]) if sd.any() else 0.0
        self.fixed = ~varies(self.units).reshape(sd.shape)
        # Each point and function that varies has a column of the standardised draws.
        self.point, function = np.divmod(np.flatnonzero(varies(self.units)), len(names))
        regions = {
            name: np.flatnonzero((at.start <= self.point) & (self.point < at.stop))
            for name, at in points.items()
        }
        self.regions = {name: columns for name, columns in regions.items() if len(columns)}
        self.columns = {
            (name, int(k)): columns[function[columns] == k]
            for name, columns in self.regions.items()
            for k in np.unique(function[columns])
        }
        values = standardise(reference, self.units)[0]
        self.samples = _each(lambda _, at: Sample.of(values[..., at]), self.columns)
        # Dependence is examined in each region, in each function, and across them all.
        scopes: dict[tuple[str | None, int | None], np.ndarray] = {
            (name, None): columns for name, columns in self.regions.items()
        }
        if len(names) > 1:
            scopes |= {(None, int(k)): np.flatnonzero(function == k) for k in np.unique(function)}
        if len(self.regions) > 1:
            scopes[None, None] = np.arange(len(function))
        self.dependence = _each(
            lambda key, at: Dependence(values, at, generator(seed, "directions", *key)), scopes
        )
        own_sd, self.steps = sd[~self.fixed], rounding_steps(reference)
        self.contrasts = _each(
            lambda name, at: Contrasts(values, own_sd, at, generator(seed, "contrasts", name)),
            self.regions,
        )
        self.errors: dict[tuple[str, int], Errors] = {}
        self.drift: dict[str, float] = {}
        self.floor, self.own_mass_covered = {}, {}
        for name, columns in self.regions.items():
            self.floor[name] = floor(own := values[..., columns])
            first, second = (half.reshape(-1, len(columns)) for half in np.array_split(own, 2))
            self.own_mass_covered[name] = float(mass_covered(np.sort(first, 0), second).mean())
        self.joint_floor = {name: self.dependence[name, None].floor for name in self.regions}

    def allow_for(self, pooled: Pooling, later: np.ndarray, earlier: np.ndarray) -> None:
        """Take the reference as provisional, with these two sets of draws at the points."""
        later, earlier = (standardise(each, self.units)[0] for each in (later, earlier))
        self.errors = _each(
            lambda _, at: pooled.errors(later[..., at], earlier[..., at], mean_distance),
            self.columns,
        )
        for region in self.regions:
            own = [errors for (name, _), errors in self.errors.items() if name == region]
            self.floor[region], self.drift[region] = map(float, np.max(own, axis=0))

    def distances(self, draws: np.ndarray) -> dict[str, float]:
        """By region, with no intervals."""
        if not self.regions:
            return {}
        values = by_quantity(standardise(draws, self.units)[0])
        each = np.empty(len(values))
        for key, at in self.columns.items():
            each[at] = wasserstein(values[at], self.samples[key].values)
        return {name: float(each[columns].mean()) for name, columns in self.regions.items()}

    def measure(
        self, draws: np.ndarray, finite: bool, tolerance: float, steps: np.ndarray | None = None
    ) -> Measured:
        """`steps` (point, function) are those of any rounding that the draws do not show."""
        figures: dict[str, Any] = {key: {} for key in BY_REGION}
        if not self.regions:
            return Measured([], figures)
        values, criteria = standardise(draws, self.units)[0], []
        joint = _each(lambda _, each: each.compare(values, finite), self.dependence)
        marginals = _each(
            lambda key, at: Marginals.between(
                Sample.of(values[..., at], finite), self.samples[key]
            ),
            self.columns,
        )
        for region in self.regions:
            found = {k: each for (name, k), each in marginals.items() if name == region}
            for k, each in found.items():
                place, mean = self._place(region, k), self._mean(region, {k: each})
                figures["distance_by_function"].setdefault(self.names[k], {})[region] = mean.value
                criteria += [
                    each.on_average(mean, tolerance, place, self.errors.get((region, k))),
                    each.at_worst(each.distances.largest(), EXTREME * tolerance, place),
                    *each.in_mass(tolerance, place),
                    *each.in_mass(tolerance, place, at_worst=True),
                ]
            for figure, value in self._figures(region, found).items():
                figures[figure][region] = value
            figures["joint_distance"][region] = joint[region, None].distance
        for key, together in joint.items():
            criteria += together.criteria(tolerance, self._place(*key))
        steps = np.maximum(self.steps, rounding_steps(draws) if steps is None else steps)
        for region, contrasts in self.contrasts.items():
            criteria += contrasts.criteria(
                values, steps[~self.fixed], finite, tolerance, Place(region)
            )
        if self.fixed.any():
            criteria.append(self._where_fixed(draws, tolerance))
        return Measured(criteria, figures)

    def _where_fixed(self, draws: np.ndarray, tolerance: float) -> Criterion:
        """Where the reference has no spread of its own, its median sd is the unit."""
        errors = draws[:, :, self.fixed] - self.mean[:, :, self.fixed]
        far = float(np.sqrt(np.square(errors).mean(axis=(0, 1))).max() / self.usual_sd)
        return Criterion(
            Estimate(far, far, far), EXTREME * tolerance, "extreme distance", Place(), "fixed"
        )

    def _mean(self, region: str, found: Mapping[int, Marginals]) -> Estimate:
        distances = Distances.joined([each.distances for each in found.values()])
        if region not in USUAL_REGIONS:
            return distances.mean()
        rows = self.point[np.concatenate([self.columns[region, k] for k in found])]
        return distances.mean_over_rows(rows, generator(self.seed, "rows", region))

    def _figures(self, region: str, found: Mapping[int, Marginals]) -> dict[str, Any]:
        """Over all the functions."""
        mean, parts = self._mean(region, found), found.values()
        return {
            "distance": mean.value,
            "distance_interval": [mean.low, mean.high],
            "sd_ratio": float(np.median(np.hstack([each.sd_ratio for each in parts]))),
            "mean_shift": float(np.hstack([each.shift for each in parts]).mean()),
            "mass_covered": float(np.hstack([each.mass_covered for each in parts]).mean()),
        }

    def _place(self, region: str | None, function: int | None) -> Place:
        return Place(
            region, None if function is None or len(self.names) == 1 else self.names[function]
        )


def _each(work: Callable[[Key, Any], Value], items: Mapping[Key, Any]) -> dict[Key, Value]:
    return dict(zip(items, thread_map(lambda item: work(*item), [*items.items()]), strict=True))
