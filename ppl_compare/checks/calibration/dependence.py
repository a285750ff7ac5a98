"""Why test rows may be worth fewer than their number: clusters and a shared posterior."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from ppl_compare.checks.calibration.groups import Group
from ppl_compare.checks.calibration.rows import Rows, totals
from ppl_compare.posterior.posterior import Posterior

JOINT_ROWS = 200
JOINT_VALUES = 4_000_000  # draws × rows × outputs


def effective_rows(rows: Rows, tests: pd.DataFrame) -> pd.Series:
    """How many independent rows each test's rows are worth, given their clusters.

    It is rows / design effect × (z / t)², after Korn and Graubard (1998), where t has the clusters'
    degrees of freedom. However alike its rows, a cluster is worth one.
    """
    worth = tests["rows"].copy()
    if rows.clusters is None:
        return worth
    codes = pd.factorize(rows.clusters)[0]
    freedom = max(len(rows) / _usual_size(codes) - 1, 1e-2)
    correlation = _intraclass(rows, codes, freedom)
    for (source, _), own in tests.groupby(["source", "group"], sort=False):
        inside = codes[rows.within(own["group"].iloc[0])]
        if source == "given" and inside.min() == inside.max():
            continue  # the user asked about this very cluster, not about others like it
        count, alpha = own["rows"], own["alpha"]
        size = (_usual_size(inside) * count / len(inside)).clip(1)
        effect = 1 + (size - 1) * correlation[own["event"]]
        doubt = (ndtri(alpha) / stdtrit(freedom, alpha)) ** 2
        worth[own.index] = np.fmax(count / effect * doubt, count / size)
    return worth


def _usual_size(codes: np.ndarray) -> float:
    """Of the cluster that a random row is in."""
    return float(np.bincount(codes)[codes].mean())


def _intraclass(rows: Rows, codes: np.ndarray, freedom: float) -> np.ndarray:
    """For each event, the correlation between the errors of two rows of one cluster."""
    count, stated, observed = totals(rows.terms, codes, codes.max() + 1).swapaxes(0, 1)
    mean = (observed - stated).sum(axis=0) / count.sum(axis=0).clip(1)
    between = ((observed - stated - count * mean) ** 2).sum(axis=0) * (1 + 1 / freedom)
    alone = ((rows.terms[:, 2] - rows.terms[:, 1] - rows.terms[:, 0] * mean) ** 2).sum(axis=0)
    # A rare event shows too little of its own clustering, so it takes at least the pooled one.
    effect = np.maximum(between / alone.clip(1e-9), between.sum() / max(alone.sum(), 1e-9))
    return ((effect - 1) / max(_usual_size(codes) - 1, 1e-9)).clip(0, 1)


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
