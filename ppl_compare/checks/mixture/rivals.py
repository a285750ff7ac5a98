"""What the fitted mixture is held against: two Gaussians, and a classifier."""

from collections.abc import Sequence

import numpy as np

from ppl_compare.checks.mixture.family import squares
from ppl_compare.model.priors import HALF_LOG_2PI

TREES, LEAF = 20, 5


def gaussian_log_densities(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """(draw, 2): under a diagonal and a correlated Gaussian, both fitted to the training draws.

    The correlations are shrunk by Ledoit and Wolf's rule. It is worked on the smaller side of the
    draws-by-weights matrix, for scikit-learn's would hold a square of the weights.
    """
    mean, sd = training.mean(axis=0), training.std(axis=0)
    x, new = (((w - mean) / sd).reshape(len(w), -1) for w in (training, held_out))
    count, size = x.shape
    if size <= count:
        variances, axes = np.linalg.eigh(x.T @ x / count)
        along = new @ axes
    else:
        variances, loadings = np.linalg.eigh(x @ x.T / count)
        variances, loadings = variances[1:], loadings[:, 1:]  # centring leaves one at zero
        along = new @ x.T @ loadings / np.sqrt(count * variances.clip(1e-9))
    noise = ((squares(x) ** 2).mean() - (variances**2).sum()) / count
    shrinkage = np.clip(noise / max((variances**2).sum() - size, 1e-12), 1e-6, 1)
    variances = (1 - shrinkage) * variances.clip(0) + shrinkage
    correlated = (
        squares(along / np.sqrt(variances))
        + (squares(new) - squares(along)) / shrinkage
        + np.log(variances).sum()
        + (size - len(variances)) * np.log(shrinkage)
    )
    constant = np.log(sd).sum() + size * HALF_LOG_2PI
    return -0.5 * np.column_stack([squares(new), correlated]) - constant


def told_right(
    seen: Sequence[np.ndarray], new: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """A classifier two-sample test: the share of each new pair that is given its own sample."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.preprocessing import StandardScaler

    rows = np.concatenate(seen)
    scaler = StandardScaler().fit(rows)  # trees work in single precision
    forest = RandomForestClassifier(
        TREES, min_samples_leaf=LEAF, max_samples=0.5, random_state=rng.integers(2**31)
    )
    forest.fit(scaler.transform(rows), np.arange(len(rows)) < len(seen[0]))
    said_first, said_second = (
        forest.predict(scaler.transform(sample).clip(-1e6, 1e6)) for sample in new
    )
    return (said_first.astype(float) + ~said_second) / 2
