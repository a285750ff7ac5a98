"""A threshold on the uncertainty, below which the error rate is bounded with no model.

It is Learn then Test (Angelopoulos et al. 2021). Given a threshold, the held-out rows below it are
a sample of the new rows that would be kept, so their errors are binomial. From each of a few
starts, ever larger thresholds are tested until one fails, which costs no further correction.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtr

from ppl_compare.model.likelihoods.predictive import Predictive

ALPHA = 0.05
STARTS, STEPS = (10, 30, 50, 70, 90), 100  # in hundredths of the rows


def doubt_of(predictive: Predictive) -> np.ndarray:
    """The predictive entropy or sd. Rows that differ only by rounding are tied."""
    return next(iter(predictive.doubts().values())).astype(np.float32)


class Referral(NamedTuple):
    """Rows whose predictive entropy or sd reaches `threshold` are referred."""

    threshold: float  # minus infinity if none can promise the risk, so that every row is referred
    share: float  # of the held-out rows that are referred

    @classmethod
    def of(cls, doubt: np.ndarray, wrong: np.ndarray, risk: float) -> Self:
        order = np.argsort(doubt, kind="stable")
        thresholds = np.r_[doubt[order], math.inf][np.arange(STEPS + 1) * len(doubt) // STEPS]
        kept = np.searchsorted(doubt[order], thresholds)
        errors = np.r_[0, wrong[order].cumsum()][kept]
        passes = bdtr(errors, kept, risk) <= ALPHA / len(STARTS)
        best = cls(-math.inf, 1.0)
        for start in STARTS:
            for step in np.flatnonzero(kept[start:]) + start:  # ties may leave no row below
                if not passes[step]:
                    break
                best = max(best, cls(float(thresholds[step]), float(1 - kept[step] / len(doubt))))
        return best
