"""From intervals to a verdict and its reason."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.posterior.floor import TOLERANCE as TOLERANCE
from ppl_compare.posterior.provisional import Errors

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


class Verdict(NamedTuple):
    word: Literal["faithful", "unfaithful", "inconclusive"]
    reason: str
    region: str | None = None  # that the reason names


class Criterion(NamedTuple):
    """One interval that must lie below its limit, with the words for it."""

    estimate: Estimate
    limit: float
    measure: str
    place: str
    fault: str  # what is wrong if it fails, in plain words
    detail: str
    region: str | None = None
    # Only an average distance has these. It comes first in a reason, and is ranked by them.
    mass_covered: float = math.inf
    sd_ratio: float = 1.0
    errors: Errors | None = None  # of a provisional reference, in the same measure
    subtle: bool = False  # a reason names it only if no plainer criterion fails
    leeway: float = 0.0  # what another prior would score, where the reference's was our choice

    @property
    def excess(self) -> float:
        """By which it is shown to pass all that the limit and the reference's doubts allow."""
        margin = self.errors.margin if self.errors else 0.0
        return self.estimate.low - self.limit - self.leeway - margin

    def figures(self) -> str:
        digits = 2 if self.limit >= 0.2 else 3
        value, low, high = (f"{number:.{digits}f}" for number in self.estimate[:3])
        interval = f"95% interval {low} to {high}, tolerance {self.limit:g}"
        return f"{self.detail} ({self.measure} {value}, {interval})"


def decide(
    criteria: Sequence[Criterion], advice: str = "", others: Sequence[Sequence[Criterion]] = ()
) -> Verdict:
    """`advice` ends the reason of a verdict that is too close to call.

    `others` are the same criteria for the posteriors of priors that could as well have been chosen.
    """
    criteria = [
        own._replace(leeway=max((each.estimate.value for each in theirs), default=0.0))
        for own, *theirs in zip(criteria, *others, strict=True)
    ]
    if measured := [(each, each.errors) for each in criteria if each.errors]:
        return _provisionally(measured)
    if failed := [each for each in criteria if each.excess > 0]:
        return _unfaithful(_worst(failed))
    if excused := [each for each in criteria if each.estimate.low > each.limit]:
        worst = _worst(excused)
        reason = (
            f"{_finding(worst)} But the prior was not stated, and one that is twice as wide or as "
            f"narrow would score up to {worst.leeway:.2f}. State the prior, or the weight decay, "
            "for a verdict."
        )
        return Verdict("inconclusive", reason, worst.region)
    undecided = [each for each in criteria if not each.estimate.high < each.limit]
    closest = max(
        undecided or criteria,
        key=lambda each: (
            each.mass_covered < math.inf,
            not each.subtle,
            each.estimate.high / each.limit,
        ),
    )
    finding = f"{closest.place}, {closest.figures()}."
    if not undecided:
        return Verdict("faithful", f"Within tolerance. At worst, {finding}", closest.region)
    shares = (each.estimate.noise / each.limit for each in undecided)
    if not (noisy := [share for share in shares if share > TOO_NOISY]):
        return Verdict(
            "inconclusive", f"Too close to call: {finding} {advice}".rstrip(), closest.region
        )
    # Each share is itself a noisy estimate, so the largest would ask for far too many.
    draws = closest.estimate.draws
    needed = int(float(f"{draws * (np.quantile(noisy, 0.75) / QUIET) ** 2:.2g}"))
    reason = (
        f"Its {draws:,} draws are too few to tell; about {needed:,} would decide. If they are all "
        f"that the method has, as an ensemble's are, give finite=True. So far, {finding}"
    )
    return Verdict("inconclusive", reason, closest.region)


def decide_on_few(
    criteria: Sequence[Criterion], points: int, others: Sequence[Sequence[Criterion]] = ()
) -> Verdict:
    """Where many outputs have cut a region to so few `points` that they could miss a fault."""
    found = firm = decide(criteria, others=others)
    if points < FEWEST_AVERAGED:  # they may be a region's worst, so they are held to that limit
        lax = [
            each if "extreme" in each.measure else each._replace(limit=EXTREME * each.limit)
            for each in criteria
        ]
        firm = decide(lax, others=others)
    if firm.word == "unfaithful":
        return found
    reason = f"So many outputs leave room for only {points} points in a region, too few to tell."
    return Verdict("inconclusive", f"{reason} On those alone: {found.reason}", found.region)


def _provisionally(measured: Sequence[tuple[Criterion, Errors]]) -> Verdict:
    """Only what the reference's errors were measured for can convict, and nothing can acquit."""
    failed = [each for each, _ in measured if each.excess > 0]
    named = _worst(failed) if failed else max(dict(measured), key=lambda each: each.excess)
    floor, drift = dict(measured)[named]
    errors = f"floor of {floor:.2f} and drift of {drift:.2f}"
    prior = f", with {named.leeway:.2f} for the choice of prior," * bool(named.leeway)
    if failed:
        return _unfaithful(named, f" That is beyond the provisional reference's {errors}.")
    reason = (
        f"A provisional reference cannot show that a method is faithful, and its {errors}"
        f"{prior} leave room for this one: {named.place}, {named.figures()}."
    )
    return Verdict("inconclusive", reason, named.region)


def _unfaithful(worst: Criterion, more: str = "") -> Verdict:
    prior = f" A prior twice as wide or as narrow would score at most {worst.leeway:.2f}."
    return Verdict("unfaithful", _finding(worst) + more + prior * bool(worst.leeway), worst.region)


def _finding(worst: Criterion) -> str:
    return f"{worst.place[0].upper()}{worst.place[1:]}, {worst.fault}: {worst.figures()}."


def _worst(failed: Sequence[Criterion]) -> Criterion:
    """By mass covered; then by the distance in units of the narrower of the two spreads."""
    failed = [each for each in failed if not each.subtle] or failed
    least = min(each.mass_covered for each in failed)
    return max(
        (each for each in failed if each.mass_covered <= least + ALIKE),
        key=lambda each: each.estimate.low / each.limit / min(max(each.sd_ratio, 1e-3), 1),
    )
