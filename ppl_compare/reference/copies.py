"""Chains that repeat one another, or themselves. R-hat and ESS take them for independent ones."""

from itertools import combinations

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

MOST_CHAINS, MOST_COMPONENTS, MOST_TRIED = 64, 6, 200  # the last are draws of each half chain
IN_STEP, CHANCE, LAGS = 0.3, 6, 20  # a correlation of two chains' moves; in standard errors
# A draw has a twin in another chain if one is so many times as near as the third nearest. Of
# independent draws, a tenth at most have one, in any number of dimensions.
NEARER, TWINS, FEWEST = 20, 0.4, 40
FEWEST_LEVELS = 6  # with fewer distinct values, a quantity may well be discrete


def copied_chains(values: np.ndarray) -> tuple[int, int] | None:
    """Of (chain, draw, quantity): two that share draws or move in step, or one twice."""
    flat = values[:MOST_CHAINS].reshape(-1, values.shape[2]).astype(float)
    rng, flat = np.random.default_rng(0), flat[:, np.ptp(flat, axis=0) > 0]
    if not flat.size:
        return None
    moved = np.diff(flat, axis=0, prepend=np.inf).any(axis=1)  # a rejection is no copy
    if pair := _resampled(flat, np.asarray(moved), values.shape[1]):
        return pair
    # Rounded values meet by chance, unless they are first spread over their step.
    gaps = np.diff(np.sort(flat, axis=0), axis=0)
    flat += np.where(gaps > 0, gaps, np.inf).min(axis=0) * rng.random(flat.shape)
    flat = (flat - flat.mean(axis=0)) / flat.std(axis=0)
    axes = np.linalg.qr(rng.normal(size=(flat.shape[1], min(flat.shape[1], MOST_COMPONENTS))))[0]
    chains = (flat @ axes).reshape(-1, values.shape[1], axes.shape[1])
    kept = moved.reshape(chains.shape[:2])
    halves = [
        (index, half[own])
        for index, each in enumerate(zip(chains, kept, strict=True))
        for half, own in zip(*(np.array_split(part, 2) for part in each), strict=True)
    ]
    for (first, a), (second, b) in combinations(halves, 2):
        if _share_draws(a, b):
            return first, second
    # Moves forget their past far sooner than draws do, and their ranks have no heavy tails.
    moves = (
        np.diff(chains[..., 0], axis=1).argsort(axis=1).argsort(axis=1) - (values.shape[1] - 2) / 2
    )
    spectra = fft.rfft(moves / np.linalg.norm(moves, axis=1, keepdims=True), 2 * moves.shape[1])
    own = fft.irfft(np.square(np.abs(spectra)).mean(axis=0))[1 : min(LAGS, moves.shape[1])]
    error = np.sqrt((1 + 2 * own @ own) / moves.shape[1])  # Bartlett's formula
    limit = max(IN_STEP, CHANCE * error)
    for first, second in combinations(range(len(chains)), 2):
        if np.abs(fft.irfft(spectra[first] * spectra[second].conj())).max() > limit:  # at any lag
            return first, second
    return None


def _resampled(flat: np.ndarray, moved: np.ndarray, draws: int) -> tuple[int, int] | None:
    """Whether most of a chain's draws come back exactly, though the values lie on no lattice."""
    visits, chain = flat[moved], np.flatnonzero(moved) // draws
    _, which, counts = np.unique(visits, axis=0, return_inverse=True, return_counts=True)
    own = (np.unique(which.ravel()[chain == index]) for index in np.unique(chain))
    recurring = next((each for each in own if (counts[each] > 1).mean() > 1 / 2), None)
    if recurring is None:
        return None
    gaps = (np.diff(np.unique(column)) for column in visits.T)
    # On a lattice, even one of significant digits, a gap is often as long as the next.
    even = (np.isclose(g[1:], g[:-1], 1e-3, 0).mean() for g in gaps if len(g) >= FEWEST_LEVELS - 1)
    if min(even, default=1) > 0.1:
        return None
    first, *_, last = chain[which.ravel() == recurring[counts[recurring].argmax()]]
    return int(first), int(last)


def _share_draws(a: np.ndarray, b: np.ndarray) -> bool:
    """In any order, and but for a little noise."""
    if min(len(a), len(b)) < FEWEST:
        return False
    nearest, third = KDTree(b).query(a[:: -(-len(a) // MOST_TRIED)], [1, 3])[0].T
    return bool((NEARER * nearest < third).mean() > TWINS)
