"""Split conformal prediction (Papadopoulos et al. 2002; Lei et al. 2018), for each target apart.

A value's score is its distance from the middle of its interval, in half-widths; a class's is minus
its probability. If n held-out rows and a new one are exchangeable, the new score is at most the
⌈(n + 1) level⌉-th smallest of theirs with probability `level` or more.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.fingerprints import original_rows
from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.predictive import Columns, by_target

SEPARATOR = "|"  # between the classes of a set
ROUNDING = 1e-9
TIED = 1e-4  # in single precision, a row's score varies a little with the rows beside it


def unseen(rows: Dataset, train: Dataset | None, encoding: Encoding) -> Dataset:
    """Without copies: a training row's error is too small, and no copy is a further draw."""
    if not len(new := original_rows(train, rows, encoding)):
        raise InputError("Every held-out row repeats a training row; give rows that no fit saw.")
    return rows.take(new)


def scores(predictive: Any, y: np.ndarray, level: float, encoding: Encoding) -> np.ndarray:
    """(row, target), and NaN for a blank."""
    if encoding.likelihood.takes_labels:
        answers = np.nan_to_num(y).astype(int)[..., None]
        return 0.0 * y - np.take_along_axis(predictive.probabilities, answers, -1)[..., 0]
    middle, half = _interval(predictive, level, encoding)
    return np.abs(y - middle) / half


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


def columns(predictive: Any, limits: np.ndarray, level: float, encoding: Encoding) -> Columns:
    """A set always holds the likeliest class, and an interval only values that can occur."""
    likelihood = encoding.likelihood
    if likelihood.takes_labels:
        p, names = predictive.probabilities, np.array([*map(_quoted, encoding.classes or (0, 1))])
        inside = (-p <= limits[:, None]) | (p == p.max(axis=-1, keepdims=True))
        sets = [[SEPARATOR.join(names[own]) for own in row] for row in inside]
        return by_target({"set": np.array(sets, object)}, encoding.targets)
    middle, half = _interval(predictive, level, encoding)
    lower, upper = middle - limits * half, middle + limits * half
    if not likelihood.suits(np.array(-1.0)):
        lower = lower.clip(0)
    if _is_whole(encoding):
        lower, upper = np.sort([np.ceil(lower), np.floor(upper)], axis=0)
    return by_target({"lower": lower, "upper": upper}, encoding.targets)


def _quoted(label: object) -> str:
    """As in CSV, and only where a reader would otherwise take the label apart."""
    text = str(label)
    return '"' + text.replace('"', '""') + '"' if SEPARATOR in text or text[:1] == '"' else text


def _interval(predictive: Any, level: float, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Its middle and its half-width. A single count is an interval of width 1."""
    lower, upper = predictive.interval(level)
    return (lower + upper) / 2, np.maximum((upper - lower + _is_whole(encoding)) / 2, 1e-300)


def _is_whole(encoding: Encoding) -> bool:
    return not encoding.likelihood.suits(np.array(0.5))
