"""Distances between draws of a function and the reference's draws of it.

Draws are (chain, draw, point, output). Every distance is in units of the reference's sd at the
point, so 0 is a match, and 1 is what the reference's own mean scores with no uncertainty at all.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ppl_compare.checks.fidelity.bootstrap import Estimate, by_quantity, estimates

PROJECTIONS = 100
RESAMPLED_POINTS = 64  # an average over fewer points varies more, so the interval errs wide


@dataclass(frozen=True)
class Fidelity:
    """One region's comparison."""

    distance: Estimate  # Wasserstein-2 at each point, averaged
    sd_ratio: float  # the median over points; below 1 is too narrow
    mean_shift: float  # absolute, averaged
    shape: float  # the part of the distance that neither of those two explains
    joint_distance: float  # the same distance on random combinations of the points


def fidelity(draws: np.ndarray, reference: np.ndarray, rng: np.random.Generator) -> Fidelity:
    draws, reference = standardise(draws, reference)
    (estimate,) = estimates(
        lambda a, b: wasserstein(a, b).mean(keepdims=True), draws, reference, rng, RESAMPLED_POINTS
    )
    mean, sd = draws.mean(axis=(0, 1), dtype=float), draws.std(axis=(0, 1), dtype=float)
    unexplained = (
        wasserstein(by_quantity(draws), by_quantity(reference)) ** 2 - mean**2 - (sd - 1) ** 2
    )
    return Fidelity(
        distance=estimate,
        sd_ratio=float(np.median(sd)),
        mean_shift=float(np.abs(mean).mean()),
        shape=float(np.sqrt(unexplained.clip(0)).mean()),
        joint_distance=distance(*_project(draws, reference)),
    )


def distance(draws: np.ndarray, reference: np.ndarray) -> float:
    return float(wasserstein(*map(by_quantity, standardise(draws, reference))).mean())


def floors(reference: np.ndarray) -> tuple[float, float]:
    """The distance, and the joint distance, between two independent halves of the chains."""
    plain = standardise(reference, reference)[1]
    joint = standardise(*_project(plain, plain))[1]
    halves = (map(by_quantity, np.array_split(values, 2)) for values in (plain, joint))
    marginal, together = (float(wasserstein(*pair).mean()) for pair in halves)
    return marginal, together


def total_variation(
    probabilities: np.ndarray, reference: np.ndarray, rng: np.random.Generator
) -> Mapping[str, Estimate]:
    """Between mean class probabilities: its average over the points, and its 95th percentile."""
    classes = reference.shape[-1]

    def statistic(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        each = 0.5 * np.abs(a.mean(axis=1) - b.mean(axis=1)).reshape(-1, classes).sum(axis=1)
        return np.array([each.mean(), np.quantile(each, 0.95)])

    ours, theirs = (values.reshape(*values.shape[:2], -1) for values in (probabilities, reference))
    mean, p95 = estimates(statistic, ours, theirs, rng, of_means=True)
    return {"mean": mean, "p95": p95}


def wasserstein(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """W₂ between the empirical distributions in each row: √∫ (F⁻¹ − G⁻¹)², exactly."""
    a, b = np.sort(a, axis=1), np.sort(b, axis=1)
    if a.shape == b.shape:
        a -= b
        return np.sqrt(np.einsum("ij,ij->i", a, a) / a.shape[1])
    from_a, from_b, widths = _common_steps(a.shape[1], b.shape[1])
    gaps = a.take(from_a, axis=1) - b.take(from_b, axis=1)
    return np.sqrt(np.square(gaps, out=gaps) @ widths.astype(gaps.dtype))


def varies(reference: np.ndarray) -> np.ndarray:
    """Where the reference has a spread by which a distance can be measured."""
    return np.ptp(reference, axis=(0, 1)).ravel() > 0


def standardise(draws: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as (chain, draw, quantity), centred and scaled by the reference where it varies."""
    usable = varies(reference)
    draws, reference = (v.reshape(*v.shape[:2], -1)[..., usable] for v in (draws, reference))
    mean, sd = reference.mean(axis=(0, 1), dtype=float), reference.std(axis=(0, 1), dtype=float)
    # Single precision sorts twice as fast; the bound keeps squares finite in it.
    first, second = (
        ((v - mean) / sd).clip(-1e15, 1e15).astype(np.float32) for v in (draws, reference)
    )
    return first, second


def _project(draws: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Random contrasts, which differ when the points move together in one and not the other."""
    directions = np.random.default_rng(0).normal(size=(reference.shape[-1], PROJECTIONS))
    return draws @ directions.astype(np.float32), reference @ directions.astype(np.float32)


@lru_cache(maxsize=16)
def _common_steps(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The intervals on which both quantile functions are constant: ranks in each, and widths."""
    edges = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    return edges[:-1] // m, edges[:-1] // n, np.diff(edges) / (n * m)
