"""Split conformal prediction (Papadopoulos et al. 2002; Lei et al. 2018), for each target apart.

Each `Predictive` has its own score. If n held-out rows and a new one are exchangeable, the new
score is at most the ⌈(n + 1) level⌉-th smallest of theirs with probability `level` or more.
"""

import math
from collections.abc import Sequence

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.predictive import Columns, Predictive, by_target

ROUNDING = 1e-9
TIED = 1e-4  # in single precision, a row's score varies a little with the rows beside it


def unseen(rows: Dataset, train: Dataset | None, encoding: Encoding) -> Dataset:
    """Without copies: a training row's error is too small, and no copy is a further draw."""
    if not len(new := original_rows(train, rows, encoding)):
        raise InputError("Every held-out row repeats a training row; give rows that no fit saw.")
    return rows.take(new)


def limits(scores: np.ndarray, level: float, targets: Sequence[str]) -> np.ndarray:
    """The largest score that is covered, for each target."""
    found = []
    for name, column in zip(targets, scores.T, strict=True):
        known = np.sort(column[~np.isnan(column)])
        if (rank := math.ceil((len(known) + 1) * level - ROUNDING)) > len(known):
            needed = math.ceil(level / (1 - level) - ROUNDING)
            raise InputError(
                f"A conformal level of {level:g} needs {needed:,} held-out values of {name}, and "
                f"there are {len(known):,}; hold out more rows, or lower the level."
            )
        found.append(known[max(rank, 1) - 1])
    return np.array(found) + TIED * np.abs(found)


def columns(
    predictive: Predictive, limits: np.ndarray, level: float, encoding: Encoding
) -> Columns:
    """Sets of classes, or intervals that hold only values that can occur."""
    found = predictive.conforming(limits, level, encoding.labels)
    if "lower" in found and not encoding.likelihood.is_signed():
        found["lower"] = found["lower"].clip(0)
    return by_target(found, encoding.targets)
