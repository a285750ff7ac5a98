"""Why a certified posterior is miscalibrated: chance, the model, or unlike test rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.decision import Decision, Test
from ppl_compare.checks.calibration.dependence import correlations
from ppl_compare.checks.calibration.groups import EVERY_ROW
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.checks.scores import LEAST_SHARE
from ppl_compare.model.likelihoods.base import Symptom
from ppl_compare.model.likelihoods.registry import remedies
from ppl_compare.posterior.posterior import Posterior

SPARSER = 5  # times, among the training rows, for a group to count as new
MOST_REMEDIES = 3
MOST_GROUPS, MOST_EVENTS = 12, 20  # whose dependence is measured, besides all the rows
# Both halves of the rows share the posterior's own error, so confirming a slice does not undo the
# search for that part. Correcting for a few thousand slices instead triples a critical z².
SEARCH_FACTOR = 3


class Blame(NamedTuple):
    on_model: bool  # the error is more than a true model's fit would make
    trained: float | None = None  # the rate in the training rows, if they have no such error
    likelihoods: Sequence[str] = ()  # that might mend it
    fixed: str | None = None  # or else a parameter that might, if it were learned


def beyond_chance(
    posterior: Posterior, rows: Rows, tests: pd.DataFrame, rng: np.random.Generator
) -> bool:
    """Whether some error is more than a true model's fit would make.

    Its predictions err together, since they share their training rows. With the correlation ρ that
    its own draws imply, n rows count as n / (1 + (n − 1)ρ).
    """
    groups = tests[tests["material"]].groupby(["source", "group"], sort=False)
    for rank, ((source, group), own) in enumerate(groups):
        if rank < MOST_GROUPS or source == "overall":
            own = own[:MOST_EVENTS]
            found = correlations(posterior, rows, group, own["event"].tolist(), rng)
            correlation = np.minimum(found * (SEARCH_FACTOR if source == "search" else 1), 1)
            worth = own["worth"] / (1 + (own["worth"] - 1) * correlation)
            if (rates.p_value(own["observed"], own["limit"], worth) < own["alpha"]).any():
                return True
    return False


def blame(
    decision: Decision, rows: Rows, training: Rows, y: np.ndarray, posterior: Posterior, firm: bool
) -> Blame:
    """`firm` is as from `beyond_chance`."""
    test, likelihood = decision.test, posterior.likelihood
    if (trained := _shift(test, rows, training)) is not None or not firm:
        return Blame(firm, trained)
    target = rows.events[test.event].target
    symptoms = _symptoms(test, rows)
    own = y.reshape(len(y), -1)[:, target]
    if symptoms and likelihood.is_signed() and _crosses_zero(rows, target, own):
        symptoms.insert(0, "negative")
    kinds = dict.fromkeys(k for each in symptoms for k in remedies(each, y, likelihood.kind))
    fixed = [*likelihood.fixed] if not test.group and rows.events[test.event].level else []
    return Blame(True, None, [*kinds][:MOST_REMEDIES], next(iter(fixed), None))


def _crosses_zero(rows: Rows, target: int, y: np.ndarray) -> bool:
    """Whether the intervals hold negative values, which this target never takes."""
    count = len(rows.events.summaries) // 2
    mean, sd = (rows.columns[rows.derived[at + target]].values for at in (0, count))
    return bool(np.nanmin(y) >= 0 and (mean < 2 * sd).mean() > LEAST_SHARE)


def _shift(test: Test, rows: Rows, training: Rows) -> float | None:
    """The rate in the training rows, if it has no such error and surely differs."""
    # The training rows lack the user's groups and the search's sums, so there all are compared.
    group = EVERY_ROW if any(each.column >= rows.given.start for each in test.group) else test.group
    ours, theirs = (each.rate(each.within(group), test.event) for each in (rows, training))
    if SPARSER * theirs[0] / len(training) < ours[0] / len(rows):
        theirs = training.rate(training.within(EVERY_ROW), test.event)
    side = np.sign(test.observed - test.stated)
    (error, variance), (trained, more) = (
        (side * (rates.angle(observed) - rates.angle(stated)), 1 / max(count, 1))
        for count, stated, observed in (ours, theirs)
    )
    sound = trained < max(rates.MARGIN, 2 * np.sqrt(more))
    return theirs[2] if sound and error - trained > 2.5 * np.sqrt(variance + more) else None


def _symptoms(test: Test, rows: Rows) -> list[Symptom]:
    """Those that the rates suggest, the likeliest first. A wrong mean has none."""
    target = rows.events[test.event].target
    own = {i: e for i, e in enumerate(rows.events) if e.target == target and e.answer is None}
    if not own:
        return []

    def errors(inside: np.ndarray) -> dict[tuple[float, ...], float]:
        found = {tuple(np.round(e.span, 3)): rows.rate(inside, i) for i, e in own.items()}
        return {span: float(rates.angle(r[2]) - rates.angle(r[1])) for span, r in found.items()}

    inside = rows.within(test.group)
    here, everywhere = errors(inside), errors(rows.within(EVERY_ROW))
    half, median = (0.25, 0.75), (0, 0.5)
    narrow: list[Symptom] = ["narrow"] * (everywhere[half] < -rates.MATERIAL)
    if test.group:
        rest, noise = errors(~inside), np.sqrt(1 / inside.sum() + 1 / max((~inside).sum(), 1))
        spread, centre = (abs(here[span] - rest[span]) for span in (half, median))
        if max(spread, centre) > max(rates.MARGIN, 2 * noise):
            return [*narrow, "uneven"] if spread > centre / 2 else []
    lean, bias = everywhere[0.975, 1] - everywhere[0, 0.025], everywhere[median]
    if lean * bias > 0 and abs(bias) > max(rates.MATERIAL, abs(everywhere[half]) / 2):
        return ["skew", "tails"]
    if everywhere[half] < 0:
        return ["narrow"]
    return ["tails", "uneven"] if everywhere[0.005, 0.995] < rates.MATERIAL else []
