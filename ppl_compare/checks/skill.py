"""Whether a posterior predicts better than a constant. One that does not can pass every verdict."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from ppl_compare.checks.base import Check, Entries
from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.constant import Constant
from ppl_compare.posterior.posterior import Posterior

FIRST_ROWS, MOST_ROWS = 100, 20_000  # the first usually decide
LEVEL = 0.995


class Skill(Check):
    """True if the test rows show it; None if only the training rows do; otherwise False."""

    def of_method(self, posterior: Posterior) -> Entries:
        train, test = self.setting.train, self.setting.test
        if train is None:
            return {}
        constant = Constant.of(posterior, train)
        on_test = _sign(posterior, constant, test) if test else 0
        if on_test:
            return {"beats_constant": on_test > 0}
        known = posterior.knows(_some(train, MOST_ROWS).x)
        return {
            "beats_constant": False if known and _sign(posterior, constant, train) <= 0 else None
        }


def _sign(posterior: Posterior, constant: Constant, rows: Dataset) -> int:
    """1 if it is clearly better by either score, and −1 if clearly worse by both."""
    for count in sorted({min(FIRST_ROWS, len(rows)), min(MOST_ROWS, len(rows))} - {1}):
        some = _some(rows, count)
        gains = _scores(posterior, some) - _scores(constant, some)
        margin = stdtrit(count - 1, LEVEL) * gains.std(axis=0, ddof=1) / np.sqrt(count)
        if (gains.mean(axis=0) > margin).any():
            return 1
    return -int(len(rows) > 1 and (gains.mean(axis=0) < -margin).all())


def _scores(posterior: Posterior, rows: Dataset) -> np.ndarray:
    """(row, 2): the log score, and minus the squared error, which wrong intervals do not spoil."""
    y = posterior.encoding.observed(rows.y)

    def each(predictive: Any, at: slice) -> np.ndarray:
        errors = np.nansum(predictive.squared_errors(y[at]), axis=1)
        return np.column_stack([predictive.log_scores(y[at])["joint"], -errors])

    return np.concatenate(posterior.map_predictive(rows.x, each))


def _some(rows: Dataset, count: int) -> Dataset:
    return rows.take(np.unique(np.linspace(0, len(rows) - 1, count).astype(int)))
