"""From intervals to a verdict, with its reason in one sentence."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ppl_compare.checks.fidelity.bootstrap import Estimate
from ppl_compare.checks.fidelity.distances import Fidelity

TOLERANCE = 0.25
VARIATION_LIMITS = {"mean": 0.05, "p95": 0.10}  # the average alone would pass hard 0/1 labels
PLACES = {
    "train": "at the training rows",
    "test": "at the test rows",
    "between": "between the training rows",
    "beyond": "beyond the training rows",
}


class Verdict(NamedTuple):
    word: Literal["faithful", "unfaithful", "inconclusive"]
    reason: str


class _Criterion(NamedTuple):
    estimate: Estimate
    limit: float
    finding: str


def function_verdict(regions: Mapping[str, Fidelity], tolerance: float) -> Verdict:
    if not regions:
        return Verdict("inconclusive", "The reference does not vary at any of the probe points.")
    return _decide(
        [
            _distance_criterion(
                "its functions", PLACES.get(name, f"in the region {name!r}"), found, tolerance
            )
            for name, found in regions.items()
        ]
    )


def predictive_verdict(found: Fidelity, tolerance: float) -> Verdict:
    return _decide(
        [_distance_criterion("its predictions with noise", PLACES["test"], found, tolerance)]
    )


def class_verdict(variation: Mapping[str, Estimate]) -> Verdict:
    spans = {"mean": "on average", "p95": "at the 95th percentile"}
    return _decide(
        [
            _Criterion(
                variation[name],
                limit,
                "its class probabilities at the test rows differ from HMC's by "
                + _figures(variation[name], limit, f"in total variation {spans[name]}", 3),
            )
            for name, limit in VARIATION_LIMITS.items()
        ]
    )


def _decide(criteria: Sequence[_Criterion]) -> Verdict:
    worst = max(criteria, key=lambda each: each.estimate.low / each.limit)
    if worst.estimate.low > worst.limit:
        return Verdict("unfaithful", f"{worst.finding[0].upper()}{worst.finding[1:]}.")
    closest = max(criteria, key=lambda each: each.estimate.high / each.limit)
    if all(each.estimate.high < each.limit for each in criteria):
        return Verdict(
            "faithful",
            f"{'At worst' if len(criteria) > 1 else 'Within tolerance'}, {closest.finding}.",
        )
    return Verdict("inconclusive", f"Too close to call: {closest.finding}.")


def _distance_criterion(subject: str, place: str, found: Fidelity, tolerance: float) -> _Criterion:
    figures = _figures(found.distance, tolerance, "sds from HMC's", 2)
    spread, shift = (
        f"{found.sd_ratio:.2f} times the spread",
        f"a mean {found.mean_shift:.2f} sds off",
    )
    detail = f"with {spread} and {shift}"
    if found.shape > max(tolerance, found.mean_shift, abs(found.sd_ratio - 1)):
        detail = f"mostly in the shape of their distribution, {detail}"
    return _Criterion(found.distance, tolerance, f"{place} {subject} are {figures}, {detail}")


def _figures(estimate: Estimate, limit: float, unit: str, digits: int) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return f"{value} {unit} (95% interval {low} to {high}, tolerance {limit:g})"
