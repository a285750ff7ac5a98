"""Differences between two values that share most of their uncertainty.

They decide which of the two is larger, and can be far off while each value is nearly right.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.joint import LEAST_SD
from ppl_compare.checks.fidelity.verdict import EXTREME, Criterion, Place
from ppl_compare.posterior.floor import TOLERANCE, by_quantity, wasserstein

MOST_VALUES, MOST_DRAWS = 100, 1_000  # that are given partners; that choose them
LEAST_UNIT = 0.02  # in the sds of one value
ROUNDING = 4  # steps in a unit, so that rounding to those steps gives a distance of 0.1 at most


class Contrasts:
    """Of a sample of the `columns`, each with its closest partner and with a random one.

    Draws are standardised, (chain, draw, quantity), and `sd` gives each quantity's own unit back.
    Only differences narrower than `LEAST_SD` are kept, for the joint measures see the rest.
    """

    def __init__(
        self, reference: np.ndarray, sd: np.ndarray, columns: np.ndarray, rng: np.random.Generator
    ) -> None:
        flat, own = np.concatenate(reference), sd[columns]
        some = flat[:: -(-len(flat) // MOST_DRAWS), columns].astype(float)
        first = rng.permutation(len(columns))[:MOST_VALUES]
        some = (some - some.mean(axis=0)) / some.std(axis=0).clip(1e-30)
        shared = (
            some[:, first].T @ some / len(some) / (own[first, None] / own + own / own[first, None])
        )
        shared[np.arange(len(first)), first] = -np.inf
        partners = np.r_[shared.argmax(axis=1), rng.integers(len(columns), size=len(first))]
        pairs = np.unique(np.sort([np.tile(first, 2), partners], axis=0), axis=1)
        self.pairs = columns[pairs[:, pairs[0] != pairs[1]]]
        self.size = np.sqrt(np.square(sd[self.pairs]).mean(axis=0))  # of one value
        self.weights = (sd[self.pairs] / self.size).astype(np.float32)
        values = self._of(reference)
        spread = values.std(axis=(0, 1)).clip(LEAST_UNIT)
        # Where the halves of the chains disagree, even the reference's own draws would not match.
        halves = map(by_quantity, np.array_split(values / spread, 2)) if spread.size else None
        kept = (spread < LEAST_SD) & (wasserstein(*halves) < TOLERANCE) if halves else spread > 0
        self.pairs, self.weights, self.size = (
            self.pairs[:, kept],
            self.weights[:, kept],
            self.size[kept],
        )
        self.spread = spread[kept]
        self.sample = Sample.of(values[..., kept]) if kept.any() else None

    def criteria(
        self, draws: np.ndarray, steps: np.ndarray, finite: bool, tolerance: float, place: Place
    ) -> Iterator[Criterion]:
        """`steps` are those to which each quantity was rounded, in its own unit."""
        if self.sample is None:
            return
        rounding = ROUNDING * steps[self.pairs].max(axis=0) / self.size
        unit = np.maximum(self.spread, rounding.clip(max=LEAST_SD)).astype(np.float32)
        theirs = replace(self.sample, values=self.sample.values / unit[:, None])
        found = Distances.between(Sample.of(self._of(draws) / unit, finite), theirs)
        for estimate, limit, measure, fault in (
            (found.mean(), tolerance, "contrast distance", "contrasts"),
            (found.largest(), EXTREME * tolerance, "extreme contrast distance", "one_contrast"),
        ):
            yield Criterion(
                estimate, limit, measure, place, fault, {"count": len(unit)}, subtle=True
            )

    def _of(self, draws: np.ndarray) -> np.ndarray:
        first, second = (draws[..., at] * w for at, w in zip(self.pairs, self.weights, strict=True))
        return first - second


def rounding_steps(draws: np.ndarray) -> np.ndarray:
    """For (chain, draw, ...), the usual gap between distinct values; next to 0 if not rounded."""
    ordered = np.sort(by_quantity(draws.reshape(*draws.shape[:2], -1)), axis=1)
    tail = ordered.shape[1] // 20
    middle = ordered[:, tail : ordered.shape[1] - tail]
    gaps = np.count_nonzero(np.diff(middle, axis=1), axis=1)
    return np.nan_to_num((middle[:, -1] - middle[:, 0]) / gaps.clip(1)).reshape(draws.shape[2:])
