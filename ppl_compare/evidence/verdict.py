"""From intervals to a verdict, with its reason in one sentence."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ppl_compare.evidence.bootstrap import Estimate
from ppl_compare.evidence.fidelity import Fidelity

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


class _Check(NamedTuple):
    estimate: Estimate
    limit: float
    finding: str


def function_verdict(regions: Mapping[str, Fidelity], tolerance: float) -> Verdict:
    if not regions:
        return Verdict("inconclusive", "The reference does not vary at any of the probe points.")
    return _decide(
        [
            _distance_check(
                "its functions", PLACES.get(name, f"in the region {name!r}"), found, tolerance
            )
            for name, found in regions.items()
        ]
    )


def predictive_verdict(found: Fidelity, tolerance: float) -> Verdict:
    return _decide(
        [_distance_check("its predictions with noise", PLACES["test"], found, tolerance)]
    )


def class_verdict(variation: Mapping[str, Estimate]) -> Verdict:
    spans = {"mean": "on average", "p95": "at the 95th percentile"}
    return _decide(
        [
            _Check(
                variation[name],
                limit,
                "its class probabilities at the test rows differ from HMC's by "
                + _figures(variation[name], limit, f"in total variation {spans[name]}", 3),
            )
            for name, limit in VARIATION_LIMITS.items()
        ]
    )


def _decide(checks: Sequence[_Check]) -> Verdict:
    worst = max(checks, key=lambda check: check.estimate.low / check.limit)
    if worst.estimate.low > worst.limit:
        return Verdict("unfaithful", f"{worst.finding[0].upper()}{worst.finding[1:]}.")
    closest = max(checks, key=lambda check: check.estimate.high / check.limit)
    if all(check.estimate.high < check.limit for check in checks):
        return Verdict(
            "faithful",
            f"{'At worst' if len(checks) > 1 else 'Within tolerance'}, {closest.finding}.",
        )
    return Verdict("inconclusive", f"Too close to call: {closest.finding}.")


def _distance_check(subject: str, place: str, found: Fidelity, tolerance: float) -> _Check:
    figures = _figures(found.distance, tolerance, "sds from HMC's", 2)
    spread, shift = (
        f"{found.sd_ratio:.2f} times the spread",
        f"a mean {found.mean_shift:.2f} sds off",
    )
    detail = f"with {spread} and {shift}"
    if found.shape > max(tolerance, found.mean_shift, abs(found.sd_ratio - 1)):
        detail = f"mostly in the shape of their distribution, {detail}"
    return _Check(found.distance, tolerance, f"{place} {subject} are {figures}, {detail}")


def _figures(estimate: Estimate, limit: float, unit: str, digits: int) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return f"{value} {unit} (95% interval {low} to {high}, tolerance {limit:g})"
