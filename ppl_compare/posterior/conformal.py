"""Split conformal prediction (Papadopoulos et al. 2002; Lei et al. 2018), for each target apart.

Each `Predictive` has its own score. If n held-out rows and a new one are exchangeable, the new
score is at most the ⌈(n + 1) level⌉-th smallest of theirs with probability `level` or more.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.data.groups import group_labels
from ppl_compare.data.schema import positions
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, notify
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
    found = np.array([_limit(column, level) for column in scores.T])
    for name, column in compress(zip(targets, scores.T, strict=True), np.isinf(found)):
        raise InputError(
            f"A conformal level of {level:g} needs {_fewest(level):,} held-out values of {name}, "
            f"and there are {np.isfinite(column).sum():,}; hold out more rows, or lower the level."
        )
    return found


def within_classes(
    scores: np.ndarray, level: float, y: np.ndarray, encoding: Encoding
) -> np.ndarray:
    """(target, label), each from the held-out rows that have it (Vovk 2012)."""
    labels = encoding.labels
    pairs = zip(scores.T, y.T, strict=True)
    found = np.array([[_limit(a[b == k], level) for k in range(len(labels))] for a, b in pairs])
    if rare := [*compress(labels, np.isinf(found).any(axis=0))]:
        notify(
            f"Every set holds {listed(rare, 8)}, for a class needs {_fewest(level):,} held-out "
            "rows to be left out of any."
        )
    return found


def within_groups(
    scores: np.ndarray, level: float, rows: Dataset, by: str, x: Any, matrix: np.ndarray
) -> np.ndarray:
    """(row of x, target, 1), each from the held-out rows with the same value of the column."""
    if (at := positions([by], rows.features)[0]) is not None and not np.isnan(rows.x[:, at]).all():
        held, new = (rows.schema.frame(each).iloc[:, at] for each in (rows.x, matrix))
    elif (at := positions([by], [*rows.groups])[0]) is not None:
        table, held = Table.of(x), pd.Series([*rows.groups.values()][at])
        new = pd.Series(group_labels(table.column(table.require(by))))
    else:
        raise InputError(
            f"The held-out rows have no column {by!r}; name an input, or a --group of the run."
        )
    codes, values = pd.factorize(pd.concat([new, held]), use_na_sentinel=False)
    ours, theirs = np.split(codes, [len(new)])
    each = [
        limits(scores[theirs == code], level, [f"{t} where {by} is {value}" for t in rows.targets])
        for code, value in enumerate(values[: ours.max() + 1])
    ]
    return np.array(each)[ours, :, None]


def _limit(scores: np.ndarray, level: float) -> float:
    known = np.sort(scores[~np.isnan(scores)])
    if (rank := math.ceil((len(known) + 1) * level - ROUNDING)) > len(known):
        return math.inf
    return (found := known[max(rank, 1) - 1]) + TIED * abs(found)


def _fewest(level: float) -> int:
    return math.ceil(level / (1 - level) - ROUNDING)


def columns(
    predictive: Predictive, limits: np.ndarray, level: float, encoding: Encoding
) -> Columns:
    """Sets of classes, or intervals that hold only values that can occur."""
    found = predictive.conforming(limits, level, encoding.labels)
    if "lower" in found and not encoding.likelihood.is_signed():
        found["lower"] = found["lower"].clip(0)
    return by_target(found, encoding.targets)
