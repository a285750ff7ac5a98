"""Random streams named by labels, so that adding a consumer moves no other stream."""

import hashlib

import numpy as np
from scipy.special import ndtri


def derive(seed: int, *labels: object) -> int:
    """A 31-bit seed for the stream called `labels`, which every back end accepts."""
    digest = hashlib.sha256("/".join(map(str, (seed, *labels))).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *labels))


def stratified_uniform(rng: np.random.Generator, draws: int, *shape: int) -> np.ndarray:
    """A Latin hypercube of shape (draws, *shape).

    Each draw is exactly uniform on the cube, and each coordinate covers (0, 1) evenly, so a unit
    dropped at rate 0.002 is dropped in 8 of 4,000 draws rather than in anything from 3 to 14.
    """
    strata = np.arange(draws, dtype=float).reshape(draws, *(1 for _ in shape))
    points = strata + rng.uniform(1e-9, 1 - 1e-9, (draws, *shape))
    return rng.permuted(points / draws, axis=0)


def stratified_normal(rng: np.random.Generator, draws: int, *shape: int) -> np.ndarray:
    return ndtri(stratified_uniform(rng, draws, *shape))
