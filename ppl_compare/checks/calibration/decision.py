"""From the table of tests to a verdict. Given the fit, random test rows are independent."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.events import HEADLINE, Answers
from ppl_compare.checks.calibration.rows import Rows

GROSS = 0.75  # 95% intervals that hold no more of all the rows have failed, however few the groups
USUAL_ROWS = 500  # with which a true model is usually shown to be calibrated
USUAL_CASES = 20  # and of its rarest class
LEAST_GROWTH = 1.5

Test = Any  # a line of `hypotheses`


class Decision(NamedTuple):
    word: Literal["calibrated", "miscalibrated", "inconclusive"]
    test: Test  # the one that settled it, or else the worst
    shared: bool = False  # errors that a held-out group's rows share could have made it by chance
    growth: float = 1  # by how many times the test rows must grow to decide


def decide(rows: Rows, tests: pd.DataFrame) -> Decision:
    if len(material := tests[tests["material"]]):
        _, own = next(iter(material.groupby(["source", "group"], sort=False)))
        return Decision("miscalibrated", _first(_plainest(rows, own)))
    overall = tests[tests["source"] == "overall"]
    headline = overall[[rows.events[each].level == HEADLINE for each in overall["event"]]]
    beyond = rates.p_value(headline["observed"], headline["limit"], headline["rows"])
    gross = headline[(beyond < headline["alpha"]) & (headline["observed"] <= GROSS)]
    if 2 * len(gross) > len(headline):
        return Decision("miscalibrated", _first(gross), shared=True)
    if len(suspect := tests[tests["suspect"]]):
        return _undecided(test := _first(suspect), _to_convict(test))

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
    test, room = _first(worst), rates.MARGIN - error[~shown].max()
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
    return ndtri(test.alpha) ** 2 / 2 / max(test.evidence, 1e-12 * test.worth)


def _undecided(test: Test, times: float) -> Decision:
    return Decision("inconclusive", test, growth=max(times, LEAST_GROWTH))
