"""The noise of a network that gives none, and any other parameter of its likelihood."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from ppl_compare.adapters.modules import SAMPLED_ROWS
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.fingerprints import original_rows, row_hashes
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NOISE_ROWS

FOLDS = 5
MOST_ROWS = 20_000  # held out; in a small sample, one outlier more or less would set the noise
MOST_DRAWS, FEWEST_DRAWS, MOST_VALUES = 200, 50, 1_000_000


def fitted_to(network: Posterior, rows: Dataset) -> Posterior:
    """With the parameters that best explain these rows."""
    if not network.likelihood.size:
        return network
    rows = rows.spaced(SAMPLED_ROWS)
    logs = _best(network, _some_draws(network, rows.x), rows.y)
    return network.with_parameters(network.likelihood.split(np.exp(logs)))


def cross_fitted(network: Posterior, train: Dataset, test: Dataset | None) -> Posterior | None:
    """Fitted to the test rows, each of which it predicts with the fit to the other folds.

    None if there is nothing to fit, or too few rows to fit it to.
    """
    likelihood, encoding = network.likelihood, network.encoding
    if test is None or not likelihood.size:
        return None
    new = test.take(kept) if len(kept := original_rows(train or None, test, encoding)) else None
    # Rows with the same inputs share a fold, so that a row's fold follows from its inputs.
    if new is None or len(inputs := np.unique(row_hashes(new.x))) < FOLDS:
        return None

    def folds(x: np.ndarray) -> np.ndarray:
        """The last stands for any other row."""
        at = np.searchsorted(inputs, hashes := row_hashes(x)).clip(max=len(inputs) - 1)
        return np.where(inputs[at] == hashes, at % FOLDS, FOLDS)

    rows = new.spaced(MOST_ROWS)
    f, own = _some_draws(network, rows.x), folds(rows.x)
    whole = _best(network, f, rows.y)
    logs = [_best(network, f[:, own != k], rows.y[own != k], whole) for k in range(FOLDS)]
    values = np.exp([*logs, whole])
    found = network.with_parameters(likelihood.split(values[-1]))
    record = replace(found.record, settings={**found.record.settings, NOISE_ROWS: len(rows)})
    return replace(
        found, record=record, row_parameters=lambda x: likelihood.split(values[folds(x)])
    )


def _some_draws(network: Posterior, x: np.ndarray) -> np.ndarray:
    count = np.clip(
        MOST_VALUES // (len(x) * network.likelihood.functions), FEWEST_DRAWS, MOST_DRAWS
    )
    parts = np.array_split(x, -(-len(x) // SAMPLED_ROWS))
    return np.hstack([np.concatenate(network.at(part))[:count].copy() for part in parts])


def _best(
    network: Posterior, f: np.ndarray, y: np.ndarray, near: np.ndarray | None = None
) -> np.ndarray:
    """The logarithms that maximise the predictive likelihood of y, given draws of f."""
    likelihood, observed = network.likelihood, network.encoding.observed(y)

    def loss(logs: np.ndarray) -> float:
        own = likelihood.split(np.exp(logs)) | {**likelihood.fixed}
        predictive = likelihood.predictive(f, {n: np.array(v)[None, None] for n, v in own.items()})
        return -float(predictive.log_scores(observed)["joint"].mean())

    start = likelihood.start(network.encoding.encode_y(y)) if near is None else near
    with np.errstate(all="ignore"):
        return minimize(loss, start, method="L-BFGS-B", bounds=np.add.outer(start, [-9, 9])).x
