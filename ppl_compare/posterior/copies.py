"""Chains that repeat one another, or themselves. R-hat and ESS take them for independent ones."""

from itertools import combinations

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

MOST_CHAINS, MOST_COMPONENTS, MOST_TRIED = 64, 6, 200  # the last are draws of each half chain
IN_STEP, CHANCE = 0.3, 7  # a correlation of two chains' moves; in its standard errors
# A draw has a twin in another chain if one is so many times as near as the third nearest. Of
# independent draws, a tenth at most have one, in any number of dimensions.
NEARER, TWINS, FEWEST = 20, 0.4, 40


def copied_chains(values: np.ndarray) -> tuple[int, int] | None:
    """Of (chain, draw, quantity): two that share draws or move in step, or one twice."""
    flat = values[:MOST_CHAINS].reshape(-1, values.shape[2]).astype(float)
    rng, flat = np.random.default_rng(0), flat[:, np.ptp(flat, axis=0) > 0]
    if not flat.size:
        return None
    moved = np.diff(flat, axis=0, prepend=np.inf).any(axis=1)  # a rejection is no copy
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
    limit = max(IN_STEP, CHANCE / np.sqrt(moves.shape[1]))
    for first, second in combinations(range(len(chains)), 2):
        if np.abs(fft.irfft(spectra[first] * spectra[second].conj())).max() > limit:  # at any lag
            return first, second
    return None


def _share_draws(a: np.ndarray, b: np.ndarray) -> bool:
    """In any order, and but for a little noise."""
    if min(len(a), len(b)) < FEWEST:
        return False
    nearest, third = KDTree(b).query(a[:: -(-len(a) // MOST_TRIED)], [1, 3])[0].T
    return bool((NEARER * nearest < third).mean() > TWINS)
