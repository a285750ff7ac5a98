"""Two models that any network should beat: a constant, and a linear one."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import stdtrit

from ppl_compare.checks.finding import Finding, Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.model.likelihoods.gaussian import GaussianMixture
from ppl_compare.model.likelihoods.predictive import Predictive
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.scores import pooled_and_by_target
from ppl_compare.seeds import generator

MOST_VALUES, FEWEST_ROWS = 2_000_000, 1_000  # that the linear model is fitted to
PENALTIES = np.logspace(-3, 4, 15)
FIRST_ROWS, MOST_ROWS = 100, 20_000  # that are compared with a constant; the first usually decide
LEVEL = 0.995


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Posterior):
    """The best prediction that ignores the inputs, under a fit's own likelihood."""

    kind: ClassVar[str] = "constant"

    @classmethod
    def of(cls, like: Posterior, rows: Dataset) -> Self:
        likelihood, units = like.likelihood, like.likelihood.f_units(like.encoding.units)
        f, logs = likelihood.constant(like.encoding.encode_y(rows.y))
        draws = {"f": f * units.sd + units.mean, **likelihood.split(np.exp(logs))}
        record = Record(cls.kind, 0, True, "", {}, finite=True)
        return cls(like.bound, like.encoding, {n: v[None, None] for n, v in draws.items()}, record)

    def _f(self, x: np.ndarray) -> np.ndarray:
        return np.repeat(self.draws["f"], len(x), axis=1)


def skill(posterior: Posterior, split: Split) -> Finding:
    """A fit that is no better than a constant can pass every verdict.

    `beats_constant` is True if the test rows show it, and None if only the training rows do.
    """
    train, test, *_ = split
    if test and _beats_every_constant(posterior, test):
        return Finding(figures={"beats_constant": True})
    rows = test and test.spaced(MOST_ROWS)
    useless = bool(
        rows and (_gains(posterior, Constant.of(posterior, train or rows), rows) < 0).all()
    )
    if not useless and len(train) and posterior.knows(train.spaced(MOST_ROWS).x):
        useless = not _beats_every_constant(posterior, train)
    return Finding(figures={"beats_constant": False if useless else None})


def _beats_every_constant(posterior: Posterior, rows: Dataset) -> bool:
    """Even the one that suits these rows best, so that no luck of theirs passes for skill."""
    for count in sorted({min(FIRST_ROWS, len(rows)), min(MOST_ROWS, len(rows))}):
        y = posterior.encoding.observed((some := rows.spaced(count)).y).reshape(count, -1)
        varies = (np.fmax.reduce(y) > np.fmin.reduce(y)).any()
        if varies and (_gains(posterior, Constant.of(posterior, some), some) > 0).any():
            return True
    return False


def _gains(posterior: Posterior, constant: Constant, rows: Dataset) -> np.ndarray:
    """For each score: 1 if the posterior's is clearly better, −1 if clearly worse, and else 0."""
    if len(rows) < 2:
        return np.zeros(2)
    gains = _scores(posterior, rows) - _scores(constant, rows)
    margin = stdtrit(len(rows) - 1, LEVEL) * gains.std(axis=0, ddof=1) / np.sqrt(len(rows))
    return np.sign(gains.mean(axis=0)) * (np.abs(gains.mean(axis=0)) > margin)


def _scores(posterior: Posterior, rows: Dataset) -> np.ndarray:
    """(row, 2): the log score, and minus the squared error, which wrong intervals do not spoil."""
    y = posterior.encoding.observed(rows.y)

    def each(predictive: Any, at: slice) -> np.ndarray:
        errors = np.nansum(predictive.squared_errors(y[at]), axis=1)
        return np.column_stack([predictive.log_scores(y[at])["joint"], -errors])

    return np.concatenate(posterior.map_predictive(rows.x, each))


def baselines(like: Posterior, split: Split) -> Finding:
    """Their scores on the test rows, and the number of training `rows` behind each.

    They have Gaussian noise for numbers, and are logistic regressions for labels.
    """
    train, test, seed, _ = split
    if test is None or not len(train):
        return Finding()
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
    return Finding(figures=found)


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
