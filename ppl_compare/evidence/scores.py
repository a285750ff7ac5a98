"""How well a posterior predicts held-out rows, in the user's units."""

from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.predictive import CategoricalMixture, GaussianMixture

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
CONFIDENCE_BINS = 10
Rows = dict[str, np.ndarray]


def score(posterior: Posterior, test: Dataset | None) -> dict[str, Any]:
    """Means over the test rows. The log-likelihood and the error are None where there are none."""
    categorical = posterior.network.categorical
    if test is None:
        return {"log_likelihood": None, "accuracy" if categorical else "rmse": None}
    y = posterior.encoding.class_index(test.y) if categorical else test.y.astype(float)
    by_row: Any = _class_rows if categorical else _regression_rows
    chunks = posterior.map_predictive(test.x, lambda mixture, rows: by_row(mixture, y[rows]))
    rows = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    exact = posterior.log_density(test.x, y)
    density = rows["log_density"] if exact is None else exact
    return {
        "log_likelihood": float(density.mean()),
        "log_likelihood_se": float(density.std(ddof=1) / np.sqrt(len(y))) if len(y) > 1 else None,
        **(_class_scores(rows) if categorical else _regression_scores(rows)),
    }


def _regression_rows(mixture: GaussianMixture, y: np.ndarray) -> Rows:
    return {
        "log_density": mixture.log_density(y),
        "error": mixture.mean - y,
        "cdf": mixture.cdf(y),
        "crps": mixture.crps(y),
    }


def _regression_scores(rows: Rows) -> dict[str, Any]:
    # y is inside the central interval of a level exactly when its cdf is that close to a half.
    covered = [float((np.abs(rows["cdf"] - 0.5) <= level / 2).mean()) for level in LEVELS]
    return {
        "rmse": float(np.sqrt((rows["error"] ** 2).mean())),
        "crps": float(rows["crps"].mean()),
        "coverage": covered[LEVELS.index(0.95)],
        "calibration": {"stated": list(LEVELS), "observed": covered},
        "calibration_error": float(np.abs(np.subtract(covered, LEVELS)).mean()),
    }


def _class_rows(mixture: CategoricalMixture, index: np.ndarray) -> Rows:
    probabilities = mixture.probabilities
    return {
        "log_density": mixture.log_density(index),
        "correct": probabilities.argmax(axis=1) == index,
        "confidence": probabilities.max(axis=1),
        "brier": ((probabilities - np.eye(probabilities.shape[1])[index]) ** 2).sum(axis=1),
        "mutual_information": mixture.mutual_information,
    }


def _class_scores(rows: Rows) -> dict[str, Any]:
    bins = np.minimum(rows["confidence"] * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    counts = np.bincount(bins)
    stated, observed = (
        np.bincount(bins, rows[name])[counts > 0] / counts[counts > 0]
        for name in ("confidence", "correct")
    )
    counts = counts[counts > 0]
    return {
        "accuracy": float(rows["correct"].mean()),
        "brier": float(rows["brier"].mean()),
        "mutual_information": float(rows["mutual_information"].mean()),
        "calibration": {
            "stated": stated.tolist(),
            "observed": observed.tolist(),
            "rows": counts.tolist(),
        },
        "calibration_error": float(np.average(np.abs(observed - stated), weights=counts)),
    }
