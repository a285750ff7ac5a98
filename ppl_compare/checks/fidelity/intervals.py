"""Confidence intervals: Monte Carlo error by batch means, and the sampling of the rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

TAIL = 0.025  # on each side of an interval
MOST_BATCHES = 20  # so that each of a certified reference's holds 20 effective draws
REPLICATES = 400


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    noise: float = 0.0  # what the reference itself would score, with as few draws as the method
    draws: int = 0  # the method's


def batches(draws: int) -> np.ndarray:
    """The batch of each draw. A batch is consecutive, so its mean allows for autocorrelation."""
    return np.arange(draws) * min(max(math.isqrt(draws), 2), MOST_BATCHES, draws) // draws


def batch_errors(values: np.ndarray) -> np.ndarray:
    """(batch, ...) from (draw, ...), whose squares sum to the variance of the mean."""
    sizes = np.bincount(batches(len(values)))
    sums = np.add.reduceat(values, sizes.cumsum() - sizes, dtype=float)
    return errors_of((sums.T / sizes).T)


def errors_of(means: np.ndarray) -> np.ndarray:
    """The same, from the batches' means."""
    return (means - means.mean(axis=0)) / math.sqrt(max(len(means) * (len(means) - 1), 1))


def effective_size(values: np.ndarray) -> float:
    """Of draws (draw, quantity), pooled over the quantities."""
    count, centred = len(values), values - values.mean(axis=0)
    squares, error = np.square(centred).sum(dtype=float), np.square(batch_errors(centred)).sum()
    if not error > 0:
        return count
    by_batches = squares / count / error
    # A short chain has batches too short for its autocorrelation. The lag-one estimate, less its
    # bias, still sees that.
    lagged = (centred[1:] * centred[:-1]).sum(dtype=float) / squares
    lagged = max(lagged + (1 + 4 * lagged) / count, 0)
    by_lag = count * (1 - lagged) / (1 + lagged)
    return float(min(max(by_lag, by_batches / 3), by_batches, count))


def student(count: int, tail: float = TAIL) -> float:
    """How many standard errors a limit lies from the mean of so many batches."""
    return float(stdtrit(max(count - 1, 1), 1 - tail))


def resampled_rows(rows: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(rows, size=(REPLICATES, rows))


def row_margins(replicates: np.ndarray, rows: int) -> np.ndarray:
    """How far a statistic may lie below and above its value, from its bootstrap over the rows.

    The percentiles are widened as Student's t would be, since few rows understate their own spread
    (Hesterberg 2015).
    """
    tail = ndtr(-student(rows) * math.sqrt(rows / max(rows - 1, 1)))
    low, middle, high = np.quantile(replicates, [tail, 0.5, 1 - tail], axis=0)
    return np.array([middle - low, high - middle])
