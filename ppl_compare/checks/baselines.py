"""Two models that any network should beat: a constant, and a linear one.

They have Gaussian noise for numbers, and are logistic regressions for labels.
"""

import warnings
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.model.likelihoods.gaussian import GaussianMixture
from ppl_compare.model.likelihoods.predictive import Predictive
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.scores import pooled_and_by_target
from ppl_compare.seeds import generator

MOST_VALUES, FEWEST_ROWS = 2_000_000, 1_000  # that the linear model is fitted to
PENALTIES = np.logspace(-3, 4, 15)


def baselines(like: Posterior, train: Dataset, test: Dataset, seed: int) -> dict[str, Any]:
    """Their scores on the test rows, and the number of training `rows` behind each."""
    encoding, likelihood = like.encoding, like.likelihood
    most = max(MOST_VALUES // len(encoding.used), FEWEST_ROWS)
    some = generator(seed, "baseline").permutation(len(train))[:most]
    x, new = encoding.encode_x(train.x[some]), encoding.encode_x(test.x)
    mean, sd = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    # One scale for pixels and for indicators, or those that seldom vary would dwarf the rest.
    sd = sd.max() if encoding.image else np.where(np.array(encoding.indicates) < 0, sd, 1)
    y, observed = encoding.observed(train.y), encoding.observed(test.y)
    designs = {
        "constant": (np.zeros((len(y), 1)), y, np.zeros((len(new), 1))),
        "linear": ((x - mean) / sd, y[some], (new - mean) / sd),
    }
    found = {}
    for name, (inputs, targets, at) in designs.items():
        each = [(inputs[own == own], own[own == own]) for own in targets.reshape(len(inputs), -1).T]
        if min(len(own) for _, own in each) < 2:
            continue
        if encoding.labels:
            f = np.hstack([_logits(*rows, at, len(encoding.labels)) for rows in each])
            if f.shape[1] > likelihood.outputs:  # it takes only the log odds of each yes
                f = f[:, 1::2]
            predictive: Predictive = likelihood.predictive(f[None], {})
        else:
            means, sds = zip(*(_gaussian(*rows, at) for rows in each), strict=True)
            predictive = GaussianMixture(np.column_stack(means)[None], np.array([[sds]]))
        values = predictive.log_scores(observed) | predictive.row_scores(observed)
        scores = pooled_and_by_target(type(predictive), values, observed, encoding.targets)
        kept = {
            "log_likelihood",
            "log_likelihood_se",
            "rmse",
            "crps",
            "coverage",
            "accuracy",
            "brier",
        }
        if likelihood.is_discrete() and not encoding.labels:
            kept -= {"log_likelihood", "log_likelihood_se"}  # a density is no count's probability
        found[name] = {"rows": len(inputs)} | {k: v for k, v in scores.items() if k in kept}
    return found


def _gaussian(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
    """Ridge regression, with its penalty and its noise from leave-one-out errors."""
    from sklearn.linear_model import RidgeCV

    fit = RidgeCV(PENALTIES).fit(x, y)
    return fit.predict(new), max(np.sqrt(-fit.best_score_), 1e-9 * np.ptp(y), 1e-30)


def _logits(x: np.ndarray, y: np.ndarray, new: np.ndarray, classes: int) -> np.ndarray:
    """Under weights N(0, 1). A row of each class at the mean keeps every probability above 0."""
    from sklearn.linear_model import LogisticRegression

    x, y = np.vstack([x, np.zeros((classes, x.shape[1]))]), np.append(y, range(classes))
    with warnings.catch_warnings(action="ignore"):  # of convergence, and of many classes
        logits = LogisticRegression().fit(x, y.astype(int)).decision_function(new)
    return logits if classes > 2 else np.outer(logits, [0, 1])
