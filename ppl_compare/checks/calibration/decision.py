"""From the table of tests to a verdict."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.dependence import correlations
from ppl_compare.checks.calibration.events import HEADLINE
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.posterior.posterior import Posterior

GROSS = 0.75  # 95% intervals that hold no more of all the rows have failed, whatever the cause
MOST_GROUPS, MOST_EVENTS = 12, 20  # whose dependence is measured, besides all the rows
USUAL_ROWS = 500  # with which a true model is usually shown to be calibrated
LEAST_GROWTH = 1.5
# Both halves of the rows share the posterior's own error, so confirming a slice does not undo the
# search for that part. Correcting for a few thousand slices instead triples a critical z².
SEARCH_FACTOR = 3

Test = Any  # a line of `hypotheses`


class Decision(NamedTuple):
    word: Literal["calibrated", "miscalibrated", "inconclusive"]
    test: Test  # the one that settled it, or else the worst
    shared: bool = False  # one unlucky posterior could have made the error
    needed: int = 0  # test rows that would decide


def decide(
    posterior: Posterior, rows: Rows, tests: pd.DataFrame, rng: np.random.Generator
) -> Decision:
    def correlated(own: pd.DataFrame) -> pd.DataFrame:
        """For tests of one group."""
        found = correlations(posterior, rows, own["group"].iloc[0], own["event"].tolist(), rng)
        if own["source"].iloc[0] == "search":
            found = np.minimum(SEARCH_FACTOR * found, 1)
        return own.assign(correlation=found, worth=own["rows"] / (1 + (own["rows"] - 1) * found))

    overall, excused = tests[tests["source"] == "overall"], []
    groups = tests[tests["material"]].groupby(["source", "group"], sort=False)
    for rank, ((source, _), own) in enumerate(groups):
        if rank < MOST_GROUPS or source == "overall":
            excused.append(own := correlated(own[:MOST_EVENTS]))
            firm = rates.p_value(own["observed"], own["limit"], own["worth"]) < own["alpha"]
            if firm.any():
                return Decision("miscalibrated", _first(_plainest(rows, own[firm])))
    headline = overall[[rows.events[each].level == HEADLINE for each in overall["event"]]]
    gross = headline[headline["material"] & (headline["observed"] <= GROSS)]
    if 2 * len(gross) > len(headline):
        return Decision("miscalibrated", _first(gross), shared=True)
    if len(suspect := tests[tests["suspect"]]):
        doubts = pd.concat(excused or [correlated(suspect[:1])])
        test = min(doubts.itertuples(), key=_to_convict)
        return _undecided(rows, test, _to_convict(test))

    error = np.abs(rates.angle(overall["observed"]) - rates.angle(overall["stated"]))
    shown = rates.within_margin(overall["observed"], overall["stated"], overall["rows"])
    if shown.all():
        surprise = rates.evidence(overall["observed"], overall["stated"], overall["rows"])
        return Decision("calibrated", _first(overall.iloc[[surprise.argmax()]]))
    worst = overall.loc[[error[~shown].idxmax()]]
    if (times := USUAL_ROWS / overall["rows"][~shown].min()) >= LEAST_GROWTH:
        return _undecided(rows, _first(worst), times)  # the observed error is no guide yet
    test, room = _first(correlated(worst)), rates.MARGIN - error[~shown].max()
    to_acquit = (ndtri(rates.ALPHA) / room) ** 2 / test.rows if room > 0 else np.inf
    return _undecided(rows, test, min(to_acquit, _to_convict(test)))


def _first(tests: pd.DataFrame) -> Test:
    return next(tests.itertuples())


def _plainest(rows: Rows, tests: pd.DataFrame) -> pd.DataFrame:
    """People know the 95% interval best, so it is cited if it is among those that hold too few."""
    headline = np.array([rows.events[each].level == HEADLINE for each in tests["event"]])
    short = headline & (tests["observed"] < tests["stated"])
    return tests[short] if short.any() else tests


def _to_convict(test: Test) -> float:
    """By how many times the rows must grow to show that the observed error matters."""
    worth = ndtri(test.alpha) ** 2 / 2 / max(test.evidence / test.rows, 1e-12)
    room = 1 - worth * test.correlation
    return worth * (1 - test.correlation) / room / test.rows if room > 0 else np.inf


def _undecided(rows: Rows, test: Test, times: float) -> Decision:
    if np.isinf(times):
        return Decision("inconclusive", test, shared=True)
    needed = float(f"{len(rows) * max(times, LEAST_GROWTH):.2g}")
    return Decision("inconclusive", test, needed=int(needed))
