"""From the table of tests to a verdict."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.dependence import correlations
from ppl_compare.checks.calibration.events import HEADLINE, Answers
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.posterior.posterior import Posterior

GROSS = 0.75  # 95% intervals that hold no more of all the rows have failed, whatever the cause
MOST_GROUPS, MOST_EVENTS = 12, 20  # whose dependence is measured, besides all the rows
USUAL_ROWS = 500  # with which a true model is usually shown to be calibrated
USUAL_CASES = 20  # and of its rarest class
LEAST_GROWTH = 1.5
# Both halves of the rows share the posterior's own error, so confirming a slice does not undo the
# search for that part. Correcting for a few thousand slices instead triples a critical z².
SEARCH_FACTOR = 3

Test = Any  # a line of `hypotheses`


class Decision(NamedTuple):
    word: Literal["calibrated", "miscalibrated", "inconclusive"]
    test: Test  # the one that settled it, or else the worst
    shared: bool = False  # errors that the rows share could have made it by chance
    growth: float = 1  # by how many times the test rows must grow to decide


def decide(
    posterior: Posterior, rows: Rows, tests: pd.DataFrame, rng: np.random.Generator
) -> Decision:
    def correlated(own: pd.DataFrame) -> pd.DataFrame:
        """For tests of one group."""
        found = correlations(posterior, rows, own["group"].iloc[0], own["event"].tolist(), rng)
        factor = SEARCH_FACTOR if own["source"].iloc[0] == "search" else 1
        return own.assign(correlation=np.minimum(factor * found, 1))

    overall, excused = tests[tests["source"] == "overall"], []
    groups = tests[tests["material"]].groupby(["source", "group"], sort=False)
    for rank, ((source, _), own) in enumerate(groups):
        if rank < MOST_GROUPS or source == "overall":
            excused.append(own := correlated(own[:MOST_EVENTS]))
            worth = own["worth"] / (1 + (own["worth"] - 1) * own["correlation"])
            firm = rates.p_value(own["observed"], own["limit"], worth) < own["alpha"]
            if firm.any():
                return Decision("miscalibrated", _first(_plainest(rows, own[firm])))
    headline = overall[[rows.events[each].level == HEADLINE for each in overall["event"]]]
    beyond = rates.p_value(headline["observed"], headline["limit"], headline["rows"])
    gross = headline[(beyond < headline["alpha"]) & (headline["observed"] <= GROSS)]
    if 2 * len(gross) > len(headline):
        return Decision("miscalibrated", _first(gross), shared=True)
    if len(suspect := tests[tests["suspect"]]):
        doubts = pd.concat(excused or [correlated(suspect[:1])])
        test = min(doubts.itertuples(), key=_to_convict)
        return _undecided(test, _to_convict(test))

    observed, stated, worth = (overall[name] for name in ("observed", "stated", "worth"))
    error = np.abs(rates.angle(observed) - rates.angle(stated))
    shown = rates.within_margin(observed, stated, worth)
    classes = np.array([rows.events[each].is_class for each in overall["event"]])
    rare = classes & isinstance(rows.events, Answers) & ~rates.within_odds(observed, stated, worth)
    if shown.all() and not rare.any():
        cited = error[headline.index] if len(headline) else error[~classes]
        return Decision("calibrated", _first(overall.loc[[cited.idxmax()]]))

    usual = USUAL_ROWS / worth[~shown].min() if not shown.all() else 0
    cases = (np.minimum(middle := (stated + observed) / 2, 1 - middle) * worth)[rare]
    if rare.any() and (times := USUAL_CASES / max(cases.min(), 0.5)) > usual:
        return _undecided(_first(overall.loc[[cases.idxmin()]]), times)
    worst = overall.loc[[error[~shown].idxmax()]]
    if usual >= LEAST_GROWTH:  # the observed error is no guide yet
        return _undecided(_first(pd.concat([headline[~shown[headline.index]], worst])), usual)
    test, room = _first(correlated(worst)), rates.MARGIN - error[~shown].max()
    to_acquit = (ndtri(rates.ALPHA) / room) ** 2 / test.worth if room > 0 else np.inf
    return _undecided(test, min(to_acquit, _to_convict(test)))


def _first(tests: pd.DataFrame) -> Test:
    return next(tests.itertuples())


def _plainest(rows: Rows, tests: pd.DataFrame) -> pd.DataFrame:
    """People know the 95% interval best, so it is cited if it is among those that hold too few."""
    headline = np.array([rows.events[each].level == HEADLINE for each in tests["event"]])
    short = headline & (tests["observed"] < tests["stated"])
    return tests[short] if short.any() else tests


def _to_convict(test: Test) -> float:
    """By how many times the rows must grow to show that the observed error matters."""
    worth = ndtri(test.alpha) ** 2 / 2 / max(test.evidence / test.worth, 1e-12)
    room = 1 - worth * test.correlation
    return worth * (1 - test.correlation) / room / test.worth if room > 0 else np.inf


def _undecided(test: Test, times: float) -> Decision:
    return Decision("inconclusive", test, bool(np.isinf(times)), max(times, LEAST_GROWTH))
