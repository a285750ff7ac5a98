"""Wasserstein-2 distances between two sets of draws, with their Monte Carlo error.

To first order, W₂² is the mean of a Kantorovich potential over each set of draws (del Barrio and
Loubes 2019). So its error is that of a mean, which batches give with no resampling.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.special import bdtr

from ppl_compare.checks.fidelity import intervals
from ppl_compare.checks.fidelity.intervals import TAIL, Estimate
from ppl_compare.posterior.floor import by_quantity, wasserstein

BY_CHANCE = 2.5  # times their root-mean-square distance, which true draws seldom pass


@dataclass(frozen=True)
class Sample:
    """Draws of some quantities, in units of the reference's sds."""

    values: np.ndarray  # (quantity, draw), sorted
    batch: np.ndarray  # from which each of them came
    effective: float  # the number of independent draws that they are worth; infinite if exact

    @classmethod
    def of(cls, draws: np.ndarray, finite: bool = False) -> Self:
        """From (chain, draw, quantity). Draws that are `finite` are the whole distribution."""
        values = by_quantity(draws)
        count, order = values.shape[1], values.argsort(axis=1)
        effective = np.inf if finite else intervals.effective_size(values.T)
        batch = intervals.batches(count).astype(np.uint8)[order]
        return cls(np.sort(values, axis=1), batch, effective)

    def noise(self, effective: float) -> np.ndarray:
        """The root-mean-square distance from these values of so many independent draws of them."""
        if not np.isfinite(effective):
            return np.zeros(len(self.values))
        picks = _order_statistics(max(round(effective), 1), self.values.shape[1])
        squares = [np.square(self.values.take(each, axis=1) - self.values) for each in picks]
        return np.sqrt(np.mean([each.mean(axis=1) for each in squares], axis=0))

    @cached_property
    def own_noise(self) -> np.ndarray:
        return self.noise(self.effective)

    def influence(self, other: "Sample") -> np.ndarray:
        """The batch errors (batch, quantity) of W₂² from `other` that are due to these draws."""
        ours, theirs = self.values, other.values
        (quantities, n), m = ours.shape, theirs.shape[1]
        if not np.isfinite(self.effective):
            return np.zeros((1, quantities))
        # The potential's slope is 2(x − T(x)), where T matches our quantiles to theirs.
        edges = np.arange(1, n) * m
        matched = theirs.take((edges - 1) // n, axis=1) + theirs.take(edges // n, axis=1)
        potential = np.zeros(ours.shape)
        steps = np.diff(ours) * (ours[:, 1:] + ours[:, :-1] - matched)
        np.cumsum(steps, axis=1, dtype=float, out=potential[:, 1:])
        sums = np.array([*map(np.bincount, self.batch, potential)])
        return intervals.errors_of((sums / np.bincount(self.batch[0])).T)


@dataclass(frozen=True)
class Distances:
    """One for each quantity, and the ways to sum them up."""

    values: np.ndarray
    corrected: np.ndarray  # less the part that Monte Carlo error alone gives, for the lower limits
    noise: np.ndarray  # the method's share of that part
    errors: tuple[np.ndarray, ...]  # each side's batch errors, (batch, quantity)
    draws: int

    @classmethod
    def between(cls, ours: Sample, reference: Sample) -> Self:
        values = wasserstein(ours.values, reference.values).astype(float)
        noise, slope = reference.noise(ours.effective), 0.5 / values.clip(1e-6)
        corrected = np.sqrt((values**2 - noise**2 - reference.own_noise**2).clip(0))
        errors = slope * ours.influence(reference), slope * reference.influence(ours)
        return cls(values, corrected, noise, errors, ours.values.shape[1])

    def with_noise(self, noise: float) -> Self:
        """With a further error that moves all the draws at once, which no batch would show."""
        corrected = np.sqrt((self.corrected**2 - (BY_CHANCE * noise) ** 2).clip(0))
        return replace(self, corrected=corrected, noise=np.hypot(self.noise, noise))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows = [(each.values, each.corrected, each.noise, *each.errors) for each in parts]
        values, corrected, noise, *errors = map(np.hstack, zip(*rows, strict=True))
        return cls(values, corrected, noise, tuple(errors), parts[0].draws)

    def mean(self, below: float = 0.0, above: float = 0.0) -> Estimate:
        """`below` and `above` are the margins of any other source of error."""
        value, margin = self.values.mean(), _margin([each.mean(axis=1) for each in self.errors])
        low, high = self.corrected.mean() - np.hypot(margin, below), value + np.hypot(margin, above)
        return self._estimate(value, low, high, self.noise.mean())

    def mean_over_rows(self, rows: np.ndarray, rng: np.random.Generator) -> Estimate:
        """`rows` has each quantity's row. They are a sample, whose error counts too."""
        _, row, counts = np.unique(rows, return_inverse=True, return_counts=True)
        picks = intervals.resampled_rows(len(counts), rng)
        means = np.bincount(row, self.values)[picks].sum(axis=1) / counts[picks].sum(axis=1)
        return self.mean(*intervals.row_margins(means, len(counts)))

    def largest(self) -> Estimate:
        """Any quantity could raise the lower limit by chance, so they share its risk."""
        low = self.corrected - _margin(self.errors, TAIL / len(self.values))
        high = self.values + _margin(self.errors)
        return self._estimate(self.values.max(), low.max(), high.max(), self.noise[high.argmax()])

    def percentile(self, level: float) -> Estimate:
        """Over the rows of which these are a sample, so its lower limit is an order statistic.

        Its upper limit is the worst row's: one row cannot convict, but it bars a pass.
        """
        rows, margin = len(self.values), _margin(self.errors)
        rank = int(np.searchsorted(bdtr(np.arange(rows + 1), rows, level), TAIL))
        low, high = np.sort(self.corrected - margin)[max(rank - 1, 0)], (self.values + margin).max()
        return self._estimate(np.quantile(self.values, level), low, high, self.noise.mean())

    def _estimate(self, value: float, low: float, high: float, noise: float) -> Estimate:
        # Few draws that happen to lie far off, and close together, understate their error.
        low = low if value > BY_CHANCE * noise else 0.0
        # So do those that happen to lie close to the reference.
        limits = float(max(low, 0)), float(max(high, 2 * noise))
        return Estimate(float(value), *limits, float(noise), self.draws)


def _margin(errors: Sequence[np.ndarray], tail: float = TAIL) -> np.ndarray:
    each = [intervals.student(len(e), tail) ** 2 * np.square(e).sum(axis=0) for e in errors]
    return np.sqrt(np.sum(each, axis=0))


@lru_cache(maxsize=16)
def _order_statistics(draws: int, size: int) -> np.ndarray:
    """For each of `size` sorted values, where the matching quantile of a sample of them may fall.

    The k-th of n uniform draws is Beta(k, n + 1 − k). The fixed seed gives nodes for that integral.
    """
    rank = (2 * np.arange(size) + 1) * draws // (2 * size) + 1
    levels = np.random.default_rng(0).beta(rank, draws + 1 - rank, (2, size))
    return (levels * size).astype(int).clip(max=size - 1)
