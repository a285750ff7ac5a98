"""A posterior's scores on test rows: pooled over the targets, and for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_compare.model.likelihoods.predictive import Columns, Predictive


def pooled_and_by_target(
    kind: type[Predictive],
    values: Columns,
    y: np.ndarray,
    targets: Sequence[str],
    clusters: np.ndarray | None = None,
) -> dict[str, Any]:
    """`values` has the `log_scores` and the `row_scores` at the observed targets `y`.

    The rows of one of the `clusters` may err together, and the standard error allows for that.
    """
    known = ~np.isnan(y.reshape(len(y), -1))

    def scores(log_density: np.ndarray, where: Any, codes: np.ndarray) -> dict[str, Any]:
        chosen = {n: v[where] for n, v in values.items() if v.ndim == 2}
        sums = np.bincount(
            np.unique(codes, return_inverse=True)[1], log_density - log_density.mean()
        )
        error = float(sums.std(ddof=1) * np.sqrt(len(sums)) / len(codes)) if len(sums) > 1 else None
        found = {"log_likelihood": float(log_density.mean()), "log_likelihood_se": error}
        return found | kind.scores(chosen)

    own = np.arange(len(y)) if clusters is None else clusters
    pooled = scores(values["joint"], known, own)
    if len(targets) > 1:
        pooled["by_target"] = {
            name: {"rows": int(rows.sum())}
            | (scores(values["alone"][rows, index], (rows, index), own[rows]) if rows.any() else {})
            for index, (name, rows) in enumerate(zip(targets, known.T, strict=True))
        }
    return pooled
