"""Seeded points at which functions are diagnosed and compared."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.errors import InputError
from ppl_compare.seeds import generator

Probes = dict[str, np.ndarray]  # region to (points, features), in the user's units

MAX_POINTS = 200
CANDIDATE_PAIRS = 2_000
BEYOND = 1.5


def make_probes(
    encoding: Encoding, train: np.ndarray, test: np.ndarray | None, seed: int
) -> Probes:
    """The regions `train`, `test`, `between` and `beyond`; an empty one is left out."""
    x = np.zeros(train.shape)
    x[:, encoding.used] = encoding.encode_x(train)
    # A column of two values is a category: copied from a real row, not averaged or stretched.
    numeric = np.array(
        [not np.isin(column, (column.min(), column.max())).all() for column in train.T]
    )
    regions = {
        "train": subsample(train, generator(seed, "probes", "train")),
        "test": train[:0] if test is None else subsample(test, generator(seed, "probes", "test")),
        "between": _between(train, x, numeric, generator(seed, "probes", "between")),
        "beyond": _beyond(train, x, numeric, generator(seed, "probes", "beyond")),
    }
    return {name: points for name, points in regions.items() if len(points)}


def read_probes(encoding: Encoding, probes: Any) -> Probes:
    """The user's own points: one table, or one for each region; a sample of a long one."""
    regions = probes if isinstance(probes, Mapping) else {"probes": probes}
    if not regions:
        raise InputError("probes has no region; give at least one, or leave it out.")
    return {
        str(name): subsample(encoding.columns(points), generator(0, "probes"))
        for name, points in regions.items()
    }


def subsample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rows[np.sort(rng.permutation(len(rows))[:MAX_POINTS])]


def _between(
    train: np.ndarray, x: np.ndarray, numeric: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Midpoints of training pairs: the tenth of them that lie farthest from any training row."""
    from sklearn.metrics import pairwise_distances_argmin

    first, second = rng.integers(len(x), size=(2, CANDIDATE_PAIRS))
    # Pairs are ordered and made unique by row, so that the choice does not depend on the units.
    first, second = np.unique(np.sort([first, second], axis=0), axis=1)
    midpoints = np.where(numeric, (x[first] + x[second]) / 2, x[first])
    gap = np.linalg.norm(midpoints - x[pairwise_distances_argmin(midpoints, x)], axis=1)
    farthest = np.argsort(-gap.round(9), kind="stable")[: min(MAX_POINTS, len(gap) // 10 + 1)]
    farthest = farthest[gap[farthest] > 1e-9]
    first, second = first[farthest], second[farthest]
    return np.where(numeric, (train[first] + train[second]) / 2, train[first])


def _beyond(
    train: np.ndarray, x: np.ndarray, numeric: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Training rows moved away from the centre, to 1.5 times the farthest row's distance."""
    offsets = np.where(numeric, x - x.mean(axis=0), 0)
    radius = np.linalg.norm(offsets, axis=1)
    rows = subsample(np.flatnonzero(radius > 1e-9), rng)
    # Rows on one ray land on one point; in one dimension only two points remain.
    _, distinct = np.unique(
        np.where(numeric, offsets[rows] / radius[rows, None], x[rows]).round(9) + 0.0,
        axis=0,
        return_index=True,
    )
    rows = rows[np.sort(distinct)]
    stretch, centre = BEYOND * radius.max() / radius[rows, None], train.mean(axis=0)
    return np.where(numeric, centre + stretch * (train[rows] - centre), train[rows])
