"""Two ways in which test rows are worth fewer than their number: copies, and a shared posterior."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_compare.checks.calibration.groups import Group
from ppl_compare.checks.calibration.rows import Rows
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.posterior.posterior import Posterior

JOINT_ROWS = 200
JOINT_VALUES = 4_000_000  # draws × rows × outputs


def original_rows(train: Dataset, test: Dataset, encoding: Encoding) -> np.ndarray:
    """The test rows that are not copies of a training row or of an earlier test row.

    Equal rows can be independent, as when the inputs are categories and the target is a class.
    They count as copies only where chance does not explain them.
    """
    used = sorted(set(encoding.used))
    x = np.concatenate([_hashes(part.x[:, used] + 0.0) for part in (train, test)])
    observed = np.concatenate([encoding.observed(part.y) for part in (train, test)])
    y = _hashes(targets := observed.reshape(len(x), -1) + 0.0)
    rows, order = pd.DataFrame({"x": x, "y": y}), np.argsort(x, kind="stable")
    twins = x[order[1:]] == x[order[:-1]]
    differing = (y[order[1:]] != y[order[:-1]])[twins].sum()
    by_chance = twins.sum() * (1 - (rows["y"].value_counts(normalize=True) ** 2).sum())
    copy = np.zeros(len(rows), bool)
    if differing <= by_chance / 10:
        copy = rows.duplicated("x").to_numpy()  # chosen by the inputs alone, so no rate is biased
    elif any(map(_is_continuous, targets.T)):
        copy = rows.duplicated().to_numpy()
    return np.flatnonzero(~copy[len(train) :])


def correlations(
    posterior: Posterior, rows: Rows, group: Group, events: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """For each event, the correlation that the posterior implies between two rows of the group."""
    affordable = JOINT_VALUES // (math.prod(posterior.shape) * posterior.likelihood.outputs)
    some = rng.permutation(np.flatnonzero(rows.within(group)))[: np.clip(affordable, 8, JOINT_ROWS)]
    if (count := len(some)) < 2 or math.prod(posterior.shape) < 2:
        return np.zeros(len(events))
    predictive, found = posterior.predictive_at(rows.x[some]), []
    for each in rows.events.by_draw(predictive, [rows.events[e] for e in events], rng):
        covariance = (each.sum(axis=1).var() - each.var(axis=0).sum()) / (count * (count - 1))
        found.append(covariance / max((rate := each.mean()) * (1 - rate), 1e-300))
    return np.nan_to_num(found).clip(0, 1)


def _hashes(matrix: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(matrix), index=False).to_numpy()


def _is_continuous(values: np.ndarray) -> bool:
    """Rounded values that tie by chance fill a lattice, so their least gap is the usual one."""
    gaps = np.diff(np.unique(values[~np.isnan(values)]))
    return bool(len(gaps) and np.median(gaps) > 10 * gaps.min())
