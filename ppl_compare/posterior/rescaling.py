"""The few numbers that are set on held-out rows: a noise, a temperature, a scale for the spread."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.fingerprints import original_rows, row_hashes
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NOISE_ROWS
from ppl_compare.posterior.remedy import SCALES, SPREAD, TEMPERATURE, Remedy

FOLDS, SAMPLED_ROWS = 5, 500
MOST_ROWS = 20_000  # held out; in a small sample, one outlier more or less would set the noise
MOST_DRAWS, FEWEST_DRAWS, MOST_VALUES = 200, 50, 500_000
NUDGE = 1e-6
SCALE_SD = 1.5  # of the logarithms of the scales; rows with no error would take a temperature to 0


def fitted_to(network: Posterior, rows: Dataset) -> Posterior:
    """With the parameters that best explain these rows."""
    if not (free := Free(network)).names:
        return network
    rows = rows.spaced(SAMPLED_ROWS)
    return network.with_parameters(free.named(free.best(_some_draws(network, rows.x), rows.y)))


def cross_fitted(network: Posterior, train: Dataset, test: Dataset | None) -> Posterior | None:
    """Fitted to the test rows, each of which it predicts with the fit to the other folds.

    None if there is nothing to fit, or too few rows to fit it to.
    """
    if test is None or not (free := Free(network)).names:
        return None
    new = test.take(original_rows(train or None, test, network.encoding))
    # Rows with the same inputs share a fold, so that a row's fold follows from its inputs.
    inputs, first = np.unique(row_hashes(new.x), return_index=True)
    if len(inputs) < FOLDS:
        return None
    fold = np.arange(len(inputs)) % FOLDS
    if new.clusters is not None and len(np.unique(new.clusters)) >= FOLDS:
        fold = np.unique(new.clusters, return_inverse=True)[1][first] % FOLDS

    def folds(x: np.ndarray) -> np.ndarray:
        """The last stands for any other row."""
        at = np.searchsorted(inputs, hashes := row_hashes(x)).clip(max=len(inputs) - 1)
        return np.where(inputs[at] == hashes, fold[at], FOLDS)

    width = min(math.prod(network.shape), FEWEST_DRAWS) * network.likelihood.functions
    rows = new.spaced(min(MOST_ROWS, max(10 * MOST_VALUES // width, SAMPLED_ROWS)))
    f, own = _some_draws(network, rows.x), folds(rows.x)
    whole = free.best(f, rows.y)
    logs = np.array(
        [*(free.best(f[:, own != k], rows.y[own != k], whole) for k in range(FOLDS)), whole]
    )
    found = network.with_parameters(values := free.named(whole))
    scales = {name: values[name].item() for name in SCALES if name in values}
    record = replace(
        found.record, settings={**found.record.settings, **scales, NOISE_ROWS: len(rows)}
    )
    return replace(found, record=record, row_parameters=lambda x: free.named(logs[folds(x)]))


class Free:
    """What may be fitted, as one vector of logarithms. A remedy refits even a stated noise."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, likelihood = posterior, posterior.likelihood
        self.names = dict.fromkeys(likelihood.priors, likelihood.outputs)
        if isinstance(posterior, Remedy):
            f = np.ones(likelihood.functions)
            self.names |= {NOISE: likelihood.outputs} if likelihood.has_noise else {}
            self.names |= {SPREAD: 1} if math.prod(posterior.shape) > 1 else {}
            self.names |= {TEMPERATURE: 1} if likelihood.tempered(NUMPY, f, 2.0) is not f else {}

    def named(self, logs: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(np.exp(logs), np.cumsum([*self.names.values()])[:-1], axis=-1)
        return dict(zip(self.names, parts, strict=True))

    def best(self, f: np.ndarray, y: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        """Those that maximise the predictive likelihood of y, given draws of f."""
        likelihood, encoding = self.posterior.likelihood, self.posterior.encoding
        observed = encoding.observed(y)
        fixed = {n: np.multiply(v, self.posterior.unit(n)) for n, v in likelihood.fixed.items()}

        owners = np.repeat([*self.names], [*self.names.values()])
        are_scales = np.isin(owners, SCALES)

        def densities(logs: np.ndarray) -> np.ndarray:
            own = fixed | self.named(logs)
            scales = [own.pop(name, np.ones(1)).item() for name in SCALES]
            draws = f if scales == [1, 1] else likelihood.rescaled(NUMPY, f, *scales)
            named = {name: np.array(values)[None, None] for name, values in own.items()}
            each = likelihood.predictive(draws, named).log_densities(observed)
            return np.where(np.isnan(observed).reshape(len(y), -1), 0, each)

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            """Each target's density has only its own parameters, so one nudge serves them all."""
            here, slopes = densities(logs), []
            joint = logsumexp(totals := here.sum(axis=2), axis=0)
            shares = np.exp(totals - joint)
            for name, size in self.names.items():
                change = np.nan_to_num(densities(logs + NUDGE * (owners == name)) - here)
                slopes += [*np.einsum("dr,drt->t", shares, change).reshape(size, -1).sum(axis=1)]
            pull = are_scales * logs / SCALE_SD**2
            value = (pull @ logs / 2 - joint.sum()) / len(y) + math.log(len(f))
            return value, (pull - np.array(slopes) / NUDGE) / len(y)

        if near is None:
            usual = likelihood.split(likelihood.start(encoding.encode_y(y)))
            usual |= {NOISE: usual[NOISE] + np.log(encoding.y_sd)} if NOISE in usual else {}
            usual |= {name: np.log(values) for name, values in fixed.items()}
            near = np.concatenate([usual.get(name, np.zeros(1)) for name in self.names])
        with np.errstate(all="ignore"):
            bounds, least = np.add.outer(near, [-9, 9]), 1e-5 / len(y) ** 0.5
            return minimize(loss, near, method="L-BFGS-B", jac=True, bounds=bounds, tol=least).x


def _some_draws(network: Posterior, x: np.ndarray) -> np.ndarray:
    count = np.clip(
        MOST_VALUES // (len(x) * network.likelihood.functions), FEWEST_DRAWS, MOST_DRAWS
    )
    total = math.prod(network.shape)
    parts = np.array_split(
        x, -(-len(x) * max(total * network.likelihood.functions, 20_000) // 10**7)
    )
    some = slice(None, None, -(-total // count))
    return np.hstack([np.concatenate(network.at(part))[some].copy() for part in parts])
