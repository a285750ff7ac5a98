"""An observed rate against a stated one: margins, intervals and tests. All work on arrays."""

from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, rel_entr

# Errors are in Cohen's h, on which scale any rate has the standard error 1/√rows.
MARGIN = 0.2  # `calibrated` needs evidence that the overall errors are smaller
MATERIAL = 0.1  # `miscalibrated` needs evidence that some error is larger
# Both are lax near 0 and 1, so class frequencies and accuracy are also held to a ratio of odds.
MARGIN_ODDS, MATERIAL_ODDS = 4, 2
ALPHA = 0.05
EDGE = 1e-3  # no usual number of rows can tell a limit this close to 0 or 1 from it

Limits = tuple[np.ndarray, np.ndarray]


def angle(rate: Any) -> np.ndarray:
    return 2 * np.arcsin(np.sqrt(np.clip(rate, 0, 1)))


def around(stated: Any, margin: float) -> Limits:
    low, high = (np.clip(angle(stated) + step, 0, np.pi) for step in (-margin, margin))
    return np.sin(low / 2) ** 2, np.sin(high / 2) ** 2


def in_odds(stated: Any, ratio: float) -> Limits:
    low, high = (stated * k / (stated * k + 1 - stated) for k in (1 / ratio, ratio))
    return low, high


def interval(observed: Any, rows: Any, tail: float = ALPHA / 2) -> Limits:
    """Clopper and Pearson's."""

    def lower(rate: Any) -> np.ndarray:
        return betaincinv(np.maximum(rate * rows, 1e-12), (1 - rate) * rows + 1, tail)

    return lower(observed), 1 - lower(1 - observed)


def within_margin(observed: Any, stated: Any, rows: Any) -> np.ndarray:
    """Two one-sided tests. A claim that all of many rates pass needs no correction."""
    (low, high), (least, most) = interval(observed, rows, ALPHA), around(stated, MARGIN)
    return ((low > least) | (least < EDGE)) & ((high < most) | (most > 1 - EDGE))


def within_odds(observed: Any, stated: Any, rows: Any) -> np.ndarray:
    (low, high), (least, most) = interval(observed, rows, ALPHA), in_odds(stated, MARGIN_ODDS)
    return (low > least) & (high < most)


def p_value(observed: Any, limit: Any, rows: Any) -> np.ndarray:
    """The binomial chance of a rate as far beyond `limit` as the observed one, on its side."""
    rate, limit = (np.where(observed < limit, 1 - each, each) for each in (observed, limit))
    tail = betainc(np.maximum(rate * rows, 1e-12), (1 - rate) * rows + 1, limit)
    return np.where(rate > limit, tail, 1.0)


def evidence(observed: Any, limit: Any, rows: Any) -> np.ndarray:
    """The log likelihood ratio, which still orders rates whose p-values are all 0."""
    limit = np.clip(limit, 1e-12, 1 - 1e-12)
    return rows * (rel_entr(observed, limit) + rel_entr(1 - observed, 1 - limit))
