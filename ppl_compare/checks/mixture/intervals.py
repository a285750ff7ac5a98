"""The Monte Carlo error of statistics of autocorrelated draws, by a jackknife over blocks.

A statistic's series has one array (draw, ...) for each half of the chains.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl_compare.checks.mixture.sample import Layout
from ppl_compare.reference import diagnostics

MOST_DIAGNOSED = 24  # columns of a series

Series = Sequence[np.ndarray]


class Jackknife(NamedTuple):
    value: float
    error: float  # its standard error
    blocks: int
    ess: float


def of_means(layout: Layout, series: Series, function: Callable[..., np.ndarray]) -> Jackknife:
    """`function` of the means of the series' columns."""
    blocks = blocked(layout, series).mean(axis=1)
    left_out = (blocks.sum(axis=0) - blocks) / (len(blocks) - 1)
    return _jackknife(function(*blocks.mean(axis=0)), function(*left_out.T), ess(layout, series))


def of_products(vectors: np.ndarray, effective: float) -> Jackknife:
    """The squared length of the mean of `vectors` (block, entry), without the bias of noise.

    It is the mean product of two blocks' vectors; neighbours, which are correlated, are not paired.
    """
    index = np.arange(len(vectors))
    paired = np.abs(index[:, None] - index) > 1
    products = paired * (vectors @ vectors.T)
    left_out = (products.sum() - 2 * products.sum(axis=0)) / (paired.sum() - 2 * paired.sum(axis=0))
    return _jackknife(products.sum() / paired.sum(), left_out, effective)


def blocked(layout: Layout, series: Series) -> np.ndarray:
    """(block, draw, column)."""
    values = np.concatenate(series)
    return values.reshape(-1, layout.block, values.shape[1])


def ess(layout: Layout, series: Series, quantile: float = 0.0) -> float:
    """A quantile over columns. Each half has its own member, so they are diagnosed apart."""
    stride = -(-series[0].shape[1] // MOST_DIAGNOSED)
    halves = [
        half[:, ::stride].reshape(len(half) // layout.length, layout.length, -1) for half in series
    ]
    total = np.zeros(halves[0].shape[2])
    for half in halves:
        varies = np.ptp(half, axis=(0, 1)) > 0
        total[~varies] += half.shape[0] * half.shape[1]
        if varies.any():
            total[varies] += np.nan_to_num(diagnostics.bulk_ess(half[..., varies]))
    return float(np.quantile(total, quantile))


def _jackknife(value: np.ndarray | float, left_out: np.ndarray, effective: float) -> Jackknife:
    count = len(left_out)
    return Jackknife(float(value), float(np.sqrt((count - 1) * left_out.var())), count, effective)
