"""A posterior's scores on test rows: pooled over the targets, and for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_compare.model.likelihoods.predictive import Columns, Predictive


def pooled_and_by_target(
    kind: type[Predictive], values: Columns, y: np.ndarray, targets: Sequence[str]
) -> dict[str, Any]:
    """`values` has the `log_scores` and the `row_scores` at the observed targets `y`."""
    known = ~np.isnan(y.reshape(len(y), -1))

    def scores(log_density: np.ndarray, where: Any) -> dict[str, Any]:
        count, chosen = len(log_density), {n: v[where] for n, v in values.items() if v.ndim == 2}
        error = float(log_density.std(ddof=1) / np.sqrt(count)) if count > 1 else None
        found = {"log_likelihood": float(log_density.mean()), "log_likelihood_se": error}
        return found | kind.scores(chosen)

    pooled = scores(values["joint"], known)
    if len(targets) > 1:
        pooled["by_target"] = {
            name: {"rows": int(rows.sum())}
            | (scores(values["alone"][rows, index], (rows, index)) if rows.any() else {})
            for index, (name, rows) in enumerate(zip(targets, known.T, strict=True))
        }
    return pooled
