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
    x, used = encoding.encode_x(train), list(encoding.used)
    # A category, or a column of two values, is copied from a real row, not averaged or stretched.
    numeric, whole = np.zeros(train.shape[1], bool), train.copy()
    for index, fill in dict(zip(used, encoding.fill, strict=True)).items():
        if encoding.schema.kind(index) != "category":
            known = train[~np.isnan(train[:, index]), index]
            numeric[index] = not np.isin(known, (known.min(), known.max())).all()
            whole[:, index] = np.nan_to_num(train[:, index], nan=fill)
    rows = whole, numeric, x, numeric[used]  # as the user has them, and as the network does
    regions = {
        "train": subsample(train, generator(seed, "probes", "train")),
        "test": train[:0] if test is None else held_out_probes(test, seed),
        "between": _between(*rows, generator(seed, "probes", "between")),
        "beyond": _beyond(*rows, generator(seed, "probes", "beyond")),
    }
    return {name: points for name, points in regions.items() if len(points)}


def held_out_probes(test: np.ndarray, seed: int) -> np.ndarray:
    return subsample(test, generator(seed, "probes", "test"))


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
    train: np.ndarray,
    numeric: np.ndarray,
    x: np.ndarray,
    moves: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Midpoints of training pairs: the tenth of them that lie farthest from any training row."""
    from sklearn.metrics import pairwise_distances_argmin

    first, second = rng.integers(len(x), size=(2, CANDIDATE_PAIRS))
    # Pairs are ordered and made unique by row, so that the choice does not depend on the units.
    first, second = np.unique(np.sort([first, second], axis=0), axis=1)
    midpoints = np.where(moves, (x[first] + x[second]) / 2, x[first])
    # In any other layout, scikit-learn takes a gigabyte for the distances.
    nearest = pairwise_distances_argmin(*map(np.ascontiguousarray, (midpoints, x)))
    gap = np.linalg.norm(midpoints - x[nearest], axis=1)
    farthest = np.argsort(-gap.round(9), kind="stable")[: min(MAX_POINTS, len(gap) // 10 + 1)]
    farthest = farthest[gap[farthest] > 1e-9]
    first, second = first[farthest], second[farthest]
    return np.where(numeric, (train[first] + train[second]) / 2, train[first])


def _beyond(
    train: np.ndarray,
    numeric: np.ndarray,
    x: np.ndarray,
    moves: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Training rows moved away from the centre, to 1.5 times the farthest row's distance."""
    offsets = np.where(moves, x - x.mean(axis=0), 0)
    radius = np.linalg.norm(offsets, axis=1)
    rows = subsample(np.flatnonzero(radius > 1e-9), rng)
    # Rows on one ray land on one point; in one dimension only two points remain.
    _, distinct = np.unique(
        np.where(moves, offsets[rows] / radius[rows, None], x[rows]).round(9) + 0.0,
        axis=0,
        return_index=True,
    )
    rows = rows[np.sort(distinct)]
    stretch, centre = BEYOND * radius.max() / radius[rows, None], train.mean(axis=0)
    return np.where(numeric, centre + stretch * (train[rows] - centre), train[rows])
