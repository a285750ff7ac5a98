"""One function's distribution at each of some points, against the reference's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.intervals import TAIL, Estimate
from ppl_compare.checks.fidelity.verdict import EXTREME, NARROWER, Criterion, Place
from ppl_compare.reference.provisional import Errors


@dataclass(frozen=True)
class Marginals:
    """Each array has a value for each point, in the reference's sds there."""

    distances: Distances
    sd_ratio: np.ndarray  # below 1 is too narrow
    shift: np.ndarray  # of the mean, in either direction
    mass_covered: np.ndarray
    mass_inside: np.ndarray  # the reverse: its share inside the reference's central 95%
    effective: tuple[float, float]  # its draws, and the reference's

    @classmethod
    def between(cls, ours: Sample, reference: Sample) -> Self:
        return cls(
            Distances.between(ours, reference),
            ours.values.std(axis=1, dtype=float),
            np.abs(ours.values.mean(axis=1, dtype=float)),
            mass_covered(ours.values.T, reference.values.T),
            mass_covered(reference.values.T, ours.values.T),
            (ours.effective, reference.effective),
        )

    def on_average(
        self, estimate: Estimate, tolerance: float, place: Place, errors: Errors | None
    ) -> Criterion:
        facts = self._describe(slice(None), tolerance)
        ranks = facts["covered"], facts["ratio"]
        return Criterion(estimate, tolerance, "distance", place, "marginal", facts, *ranks, errors)

    def at_worst(self, estimate: Estimate, limit: float, place: Place) -> Criterion:
        """An average would hide a few points that are far off."""
        each = self.distances.values
        worst = ~(each < min(limit, estimate.value))
        place, facts = place._replace(points=(worst.sum(), len(each))), self._describe(worst, limit)
        return Criterion(estimate, limit, "extreme distance", place, "marginal", facts)

    def in_mass(
        self, tolerance: float, place: Place, at_worst: bool = False
    ) -> Iterator[Criterion]:
        """Narrow modes are near in distance to draws that miss them altogether."""
        count, times = len(self.shift), EXTREME if at_worst else NARROWER
        limit = round(float(2 * ndtr(ndtri(TAIL) * (1 - times * tolerance))), 2)
        place = place._replace(points=(1, count) if at_worst else None)
        shares = {"misses_mass": self.mass_covered, "outside_mass": self.mass_inside}
        for (fault, covered), bounding in zip(shares.items(), self.effective, strict=True):
            # Draws that are not numbers have no distance, and decide nothing here either.
            missed = 1 - covered + 0 * self.distances.values
            value = float(missed.max() if at_worst else missed.mean())
            estimate = self._share(value, bounding, TAIL / count if at_worst else TAIL)
            facts = {"covered": 1 - value}
            yield Criterion(estimate, limit, "mass missed", place, fault, facts, subtle=True)

    def _share(self, value: float, bounding: float, tail: float) -> Estimate:
        """By Wilson's interval. Even true draws miss 2 / (n + 1), if n of them give the bounds."""
        count, bias = 1 / sum(1 / each for each in self.effective), 2 / (bounding + 1)

        def end(share: float, z: float) -> float:
            half = z * np.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4)
            return float((share + z * z / count / 2 + half) / (1 + z * z / count))

        low, high = end(max(value - bias, 0), ndtri(tail)), end(value, -ndtri(TAIL))
        return Estimate(value, low, high, 0.0, self.distances.draws)

    def _describe(self, points: slice | np.ndarray, limit: float) -> dict[str, Any]:
        ratio, shift = self.sd_ratio[points], self.shift[points]
        shape = np.sqrt(
            (self.distances.corrected[points] ** 2 - shift**2 - (ratio - 1) ** 2).clip(0)
        )
        sizes = {
            "narrow": (1 - ratio).clip(0).mean(),
            "wide": (ratio - 1).clip(0).mean(),
            "shifted": shift.mean(),
            "shape": shape.mean(),
        }
        largest = max(sizes.values())
        faults = [
            fault for fault, size in sizes.items() if size >= min(max(limit, largest / 2), largest)
        ]
        covered = float(self.mass_covered[points].mean())
        return {
            "errs": faults,
            "covered": covered,
            "ratio": float(np.median(ratio)),
            "shift": shift.mean(),
        }


def mass_covered(ordered: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The share of the reference's draws inside the central 95% of `ordered`; both (draw, ...)."""
    outside = int(TAIL * len(ordered))
    return ((ordered[outside] <= reference) & (reference <= ordered[-1 - outside])).mean(axis=0)
