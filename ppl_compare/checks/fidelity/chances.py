"""Predicted probabilities against the reference's: absolute, relative and logarithmic errors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from ppl_compare.checks.fidelity import intervals
from ppl_compare.checks.fidelity.intervals import REPLICATES, Estimate

# From the method's p and the reference's q, both (..., row, answer), to (..., entry).
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]
LEAST = np.finfo(float).eps  # of a probability, so that a logarithm is finite


class Chances(NamedTuple):
    """For one question."""

    mean: np.ndarray  # (row, answer)
    errors: np.ndarray  # (batch, row, answer)
    draws: int

    @classmethod
    def of(cls, draws: np.ndarray, finite: bool = False) -> "Chances":
        errors = intervals.batch_errors(draws[:1] if finite else draws)
        return cls(draws.mean(axis=0), errors, len(draws))


def total_variation(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Its average over the rows, and its 95th percentile."""
    each = np.abs(p - q).sum(axis=-1) / 2
    return np.stack([each.mean(axis=-1), np.quantile(each, 0.95, axis=-1)], axis=-1)


def relative_error(rarest: float) -> Statistic:
    """Each answer's mean error, as a share of its mean probability or, if more, of `rarest`."""
    return lambda p, q: np.abs(p - q).mean(axis=-2) / q.mean(axis=-2).clip(rarest)


def divergence(ours: Chances, theirs: Chances, rng: np.random.Generator) -> Estimate:
    """KL(q ‖ p) over the rows: the log-likelihood that is lost, if the reference is right."""

    def statistic(p: np.ndarray, q: np.ndarray) -> np.ndarray:
        return kl_div(q, p.clip(LEAST)).sum(axis=-1).mean(axis=-1, keepdims=True)

    (found,) = estimates(statistic, ours, theirs, rng)
    if len(ours.errors) == 1:
        return found
    # Few draws miss a rare one that carries an answer's probability, and their batches cannot
    # show it. So the lower limit allows for the most favourable further draw.
    share = 1 / (ours.draws + 1)
    nearest = theirs.mean.clip((1 - share) * ours.mean, (1 - share) * ours.mean + share)
    (least,) = estimates(statistic, ours._replace(mean=nearest), theirs, rng)
    return found._replace(low=min(found.low, least.low))


def estimates(
    statistic: Statistic, ours: Chances, theirs: Chances, rng: np.random.Generator
) -> list[Estimate]:
    """Each entry, with an interval for the Monte Carlo error of both and the sampling of rows."""
    p, q = ours.mean, theirs.mean
    values, picks = statistic(p, q), intervals.resampled_rows(len(q), rng)
    rows = intervals.row_margins(statistic(p[picks], q[picks]), len(q))
    margins, noises = [rows], []
    for side in (ours, theirs):
        count = len(side.errors)
        errors = np.tensordot(rng.normal(size=(REPLICATES, count)), side.errors, 1)
        # A normal error could take a small probability below zero.
        moved = np.maximum(side.mean + errors, side.mean / 10)
        spread = (statistic(moved, q) if side is ours else statistic(p, moved)).std(axis=0)
        margins.append(np.tile(intervals.student(count) * spread, (2, 1)))
        noises.append(np.sqrt(np.square(statistic(moved, side.mean)).mean(axis=0)))
    below, above = np.linalg.norm(margins, axis=0)
    low = np.sqrt((values**2 - np.square(noises).sum(axis=0)).clip(0)) - below
    found = np.column_stack([values, low.clip(0), values + above, noises[0]]).tolist()
    return [Estimate(*each)._replace(draws=ours.draws) for each in found]
