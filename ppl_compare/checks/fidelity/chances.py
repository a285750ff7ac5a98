"""Predicted probabilities against the reference's: in total variation, and relative to rarity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_compare.checks.fidelity import intervals
from ppl_compare.checks.fidelity.intervals import REPLICATES, Estimate

# From the errors |p − q| and the reference's q, both (..., row, answer), to (..., entry).
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Chances(NamedTuple):
    """For one question."""

    mean: np.ndarray  # (row, answer)
    errors: np.ndarray  # (batch, row, answer)
    draws: int

    @classmethod
    def of(cls, draws: np.ndarray, finite: bool = False) -> "Chances":
        errors = intervals.batch_errors(draws[:1] if finite else draws)
        return cls(draws.mean(axis=0), errors, len(draws))


def total_variation(errors: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Its average over the rows, and its 95th percentile."""
    each = errors.sum(axis=-1) / 2
    return np.stack([each.mean(axis=-1), np.quantile(each, 0.95, axis=-1)], axis=-1)


def relative_error(rarest: float) -> Statistic:
    """Each answer's mean error, as a share of its mean probability or, if more, of `rarest`."""
    return lambda errors, theirs: errors.mean(axis=-2) / theirs.mean(axis=-2).clip(rarest)


def estimates(
    statistic: Statistic, ours: Chances, theirs: Chances, rng: np.random.Generator
) -> list[Estimate]:
    """Each entry, with an interval for the Monte Carlo error of both and the sampling of rows."""
    gap, q = ours.mean - theirs.mean, theirs.mean
    values, picks = statistic(np.abs(gap), q), intervals.resampled_rows(len(q), rng)
    rows = intervals.row_margins(statistic(np.abs(gap)[picks], q[picks]), len(q))
    margins, noises = [rows], []
    for side in (ours, theirs):
        count = len(side.errors)
        errors = np.tensordot(rng.normal(size=(REPLICATES, count)), side.errors, 1)
        spread = statistic(np.abs(gap + errors), q).std(axis=0)
        margins.append(np.tile(intervals.student(count) * spread, (2, 1)))
        noises.append(np.sqrt(np.square(statistic(np.abs(errors), q)).mean(axis=0)))
    below, above = np.linalg.norm(margins, axis=0)
    low = np.sqrt((values**2 - np.square(noises).sum(axis=0)).clip(0)) - below
    found = np.column_stack([values, low.clip(0), values + above, noises[0]]).tolist()
    return [Estimate(*each)._replace(draws=ours.draws) for each in found]
