"""The distance between two sets of draws, and its floor: what Monte Carlo error alone produces."""

from functools import lru_cache

import numpy as np

TOLERANCE = 0.25  # the largest distance that counts as a match, unless a run gives its own
ROUNDING = 1e-6  # of a function's usual range


def floor(values: np.ndarray) -> float:
    """The distance between the two halves of the chains (chain, draw, ...), where they vary."""
    halves = np.array_split(standardise(values, values)[1], 2)
    return float(wasserstein(*map(by_quantity, halves)).mean())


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


def is_pinned(f: np.ndarray) -> np.ndarray:
    """Where draws (chain, draw, point, function) differ at most by rounding: (point, function)."""
    ranges = np.ptp(f, axis=(0, 1))
    usual = [np.median(own[own > 0]) if (own > 0).any() else 0 for own in ranges.T]
    return ranges <= ROUNDING * np.array(usual)


def standardise(draws: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as (chain, draw, quantity), centred and scaled by the reference where it varies."""
    usable = varies(reference)
    draws, reference = (v.reshape(*v.shape[:2], -1)[..., usable] for v in (draws, reference))
    mean, sd = reference.mean(axis=(0, 1), dtype=float), reference.std(axis=(0, 1), dtype=float)

    def scaled(own: np.ndarray) -> np.ndarray:
        own = own.astype(float, copy=False)  # the indexing has made a copy
        own -= mean
        own /= sd
        # Single precision sorts twice as fast; the bound keeps squares finite in it.
        return own.clip(-1e15, 1e15, out=own).astype(np.float32)

    return scaled(draws), scaled(reference)


def by_quantity(draws: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)


@lru_cache(maxsize=16)
def _common_steps(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The intervals on which both quantile functions are constant: ranks in each, and widths."""
    edges = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    return edges[:-1] // m, edges[:-1] // n, np.diff(edges) / (n * m)
