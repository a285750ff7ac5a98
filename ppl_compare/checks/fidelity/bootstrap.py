"""Monte Carlo error of a comparison between two sets of draws, by a circular block bootstrap."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_compare.parallel import thread_map
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.certificate import MIN_DRAWS

REPLICATES = 200
MAX_DRAWS = 2_000  # resampled from each side; thinning can only widen the interval
LEVEL = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimates(
    statistic: Callable[[np.ndarray, np.ndarray], np.ndarray],
    first: np.ndarray,
    second: np.ndarray,
    rng: np.random.Generator,
    most: int | None = None,
    of_means: bool = False,
) -> list[Estimate]:
    """Each entry of a non-negative statistic, with its 95% interval.

    `first` and `second` are (chain, draw, quantity); the statistic gets (quantity, draw) of each.
    Where it is an average over quantities, `most` of them may stand for all in the replicates.
    One that is `of_means` alone gets each replicate's mean as its only draw, which is far quicker.
    """
    values = statistic(by_quantity(first), by_quantity(second))
    if most is not None:
        some = rng.permutation(first.shape[-1])[:most]
        first, second = first[..., some], second[..., some]
    (a, picks_a), (b, picks_b) = _resamples(first, rng), _resamples(second, rng)
    if of_means:
        (a, picks_a), (b, picks_b) = _means(a, picks_a), _means(b, picks_b)
    replicates = np.array(
        thread_map(
            lambda i: statistic(a.take(picks_a[i], 1), b.take(picks_b[i], 1)), range(REPLICATES)
        )
    )
    # Resampling adds a second dose of noise, and noise raises a distance. So the replicates give
    # the interval its shape, and the estimate gives it its place.
    tails = np.quantile(replicates, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    low, high = values + tails - np.median(replicates, axis=0)
    return [Estimate(*map(float, row)) for row in zip(values, low.clip(0), high, strict=True)]


def by_quantity(draws: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)


def _resamples(draws: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Thinned draws (quantity, draw), and the positions that each replicate picks from them."""
    chains, length = draws.shape[:2]
    kept = min(length, max(1, MAX_DRAWS // chains))
    draws = draws[:, np.arange(kept) * length // kept]
    block = _block_length(draws)
    starts = rng.integers(kept, size=(REPLICATES, chains, math.ceil(kept / block), 1))
    picks = ((starts + np.arange(block)) % kept).reshape(REPLICATES, chains, -1)[..., :kept]
    return by_quantity(draws), (picks + kept * np.arange(chains)[:, None]).reshape(REPLICATES, -1)


def _means(draws: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each replicate as a draw, which that replicate alone picks."""
    counts = np.stack([np.bincount(each, minlength=draws.shape[1]) for each in picks])
    return draws @ counts.T / picks.shape[1], np.arange(len(picks))[:, None]


def _block_length(draws: np.ndarray) -> int:
    """Three autocorrelation times of the slowest among a spread of the quantities."""
    chains, length, quantities = draws.shape
    if length < MIN_DRAWS:
        return 1
    ess = arviz_api.bulk_ess(draws[..., :: math.ceil(quantities / 32)])
    slowest = np.nan_to_num(ess, nan=chains * length).min()
    return int(np.clip(math.ceil(3 * chains * length / slowest), 1, length // 4))
