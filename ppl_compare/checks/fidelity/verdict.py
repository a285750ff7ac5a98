"""From measures and their intervals to a verdict."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.checks.finding import Finding
from ppl_compare.reference.provisional import Errors

# Times the tolerance, for the worst of many points or directions. By default it is under 1, so
# that having no uncertainty fails even at one point.
EXTREME = 3
VARIATION_LIMITS = {"mean": 0.05, "p95": 0.10}  # the average alone would pass hard 0/1 labels
RARITY_LIMIT = 0.25
DIVERGENCE_LIMIT = 0.05  # nats a row; a normal that is 0.32 sds off loses as much
# Monte Carlo error, as a share of a limit: where it starts to bar a verdict, and where it cannot.
TOO_NOISY, QUIET = 1 / 3, 1 / 5
ALIKE = 0.05  # in mass covered
FEWEST_AVERAGED = 10  # points, for their average to stand for a region that was cut to them
# Times the tolerance. On average, as much mass may be missed as by a normal whose sd is so much
# too small, which is laxer than the distance for a normal, and stricter for narrow modes.
NARROWER = 1.5


class Place(NamedTuple):
    region: str | None = None  # None across the regions, and for predictions
    function: str | None = None  # or the target, where there are several
    points: tuple[int, int] | None = None  # at how many, of how many


class Criterion(NamedTuple):
    """A measure that must lie below its limit."""

    estimate: Estimate
    limit: float
    measure: str
    place: Place
    fault: str  # the code of what is wrong, if it does not
    facts: Mapping[str, Any] = {}  # that describe the fault
    # These two choose which failure to name. Both are those of a region's marginals.
    mass_covered: float = math.inf
    sd_ratio: float = 1.0
    errors: Errors | None = None  # of a provisional reference, in the same measure
    subtle: bool = False  # it is named only if no plainer criterion fails
    leeway: float = 0.0  # what another prior would score, where the reference's was our choice

    @property
    def excess(self) -> float:
        """By which it is shown to pass all that the limit and the reference's doubts allow."""
        margin = self.errors.margin if self.errors else 0.0
        return self.estimate.low - self.limit - self.leeway - margin


class Measured(NamedTuple):
    criteria: list[Criterion]
    figures: dict[str, Any]


def decide(criteria: Sequence[Criterion], others: Sequence[Measured] = (), few: int = 0) -> Finding:
    """`others` are of the posteriors under priors that could as well have been chosen.

    `few` is the number of points in a region that many outputs have cut to too few to acquit.
    """
    criteria = [
        own._replace(leeway=max((each.estimate.value for each in theirs), default=0.0))
        for own, *theirs in zip(criteria, *(each.criteria for each in others), strict=True)
    ]
    found = firm = _decide(criteria)
    if 0 < few < FEWEST_AVERAGED:  # they may be a region's worst, so they are held to that limit
        firm = _decide(
            [
                each if "extreme" in each.measure else each._replace(limit=EXTREME * each.limit)
                for each in criteria
            ]
        )
    if not few or firm.verdict == "unfaithful":
        return found
    details = {"points": few, "alone": found}
    return Finding("inconclusive", "few_points", found.criterion, details=details)


def _decide(criteria: Sequence[Criterion]) -> Finding:
    # Only what a provisional reference's errors were measured for can convict, and none acquits.
    provisional = [each for each in criteria if each.errors]
    if failed := [each for each in provisional or criteria if each.excess > 0]:
        return Finding("unfaithful", "above_limit", _worst(failed))
    if provisional:
        return Finding("inconclusive", "provisional", max(provisional, key=lambda c: c.excess))
    if excused := [each for each in criteria if each.estimate.low > each.limit]:
        return Finding("inconclusive", "prior_unstated", _worst(excused))
    undecided = [each for each in criteria if not each.estimate.high < each.limit]
    closest = max(
        undecided or criteria,
        key=lambda each: (
            each.mass_covered < math.inf,
            not each.subtle,
            each.estimate.high / each.limit,
        ),
    )
    if not undecided:
        return Finding("faithful", "within_limits", closest)
    shares = (each.estimate.noise / each.limit for each in undecided)
    if not (noisy := [share for share in shares if share > TOO_NOISY]):
        return Finding("inconclusive", "near_limit", closest)
    # Each share is itself a noisy estimate, so the largest would ask for far too many.
    needed = closest.estimate.draws * (np.quantile(noisy, 0.75) / QUIET) ** 2
    details = {"needed": int(float(f"{needed:.2g}"))}
    return Finding("inconclusive", "few_draws", closest, details=details)


def _worst(failed: Sequence[Criterion]) -> Criterion:
    """By mass covered; then by the distance in units of the narrower of the two spreads."""
    failed = [each for each in failed if not each.subtle] or failed
    least = min(each.mass_covered for each in failed)
    return max(
        (each for each in failed if each.mass_covered <= least + ALIKE),
        key=lambda each: each.estimate.low / each.limit / min(max(each.sd_ratio, 1e-3), 1),
    )
