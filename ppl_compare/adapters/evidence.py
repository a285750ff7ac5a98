"""Other things that a module's outputs could mean, held against the labelled rows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ppl_compare.model.importing.selection import CONVERSIONS
from ppl_compare.model.likelihoods.heteroscedastic import SCALES
from ppl_compare.model.namespace import NUMPY

FEWEST_ROWS = 20  # that can speak for a reading, or against it
CLEAR = 4.0  # standard errors
# The ratio of two mean squared errors, and the difference of two Brier scores, that is far.
FAR_RATIO, FAR_BRIER = 2.0, 0.05
MISFIT = 0.25  # nats a row, by which a scale may fall short of one noise for all the rows
TIED, ALIKE = 0.05, 0.15  # nats a row between two meanings; the rms of their log sds' difference
# By name: the likelihood's scale, and the conversion to it. The likelier come first.
MEANINGS = {name: (name, "") for name in SCALES} | {
    "log-precision": ("log-variance", "negative"),
    "precision": ("variance", "reciprocal"),
    "variance before its softplus": ("variance", "softplus"),
    "sd before its softplus": ("sd", "softplus"),
}


class Truth(NamedTuple):
    """Targets on the scale of a prediction: numbers, or a 0 or 1 for each class or label."""

    y: np.ndarray  # (row, output); a blank is NaN
    labels: bool

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        """For each row, the squared error; of numbers, in each target's variances."""
        unit = 1.0 if self.labels else np.nanvar(self.y, axis=0).clip(1e-300)
        squares = np.square(np.nan_to_num(predicted, nan=1e30).clip(-1e30, 1e30) - self.y) / unit
        return np.nansum(squares, axis=1).clip(max=1e100)

    @property
    def constant(self) -> np.ndarray:
        return np.nanmean(self.y, axis=0)

    def prefers(self, a: np.ndarray, b: np.ndarray, ratio: float = FAR_RATIO) -> bool:
        """Whether the prediction a is far better than b."""
        if len(self.y) < FEWEST_ROWS:
            return False
        ours, theirs = self.errors(a), self.errors(b)
        if self.labels:
            return _is_clear(theirs - ours) and (theirs - ours).mean() > FAR_BRIER
        # By signs, since the errors of a wrong link have no variance to speak of.
        return _is_clear(np.sign(theirs - ours), CLEAR / 2) and theirs.mean() > ratio * ours.mean()

    def is_explained_by(self, predicted: np.ndarray) -> bool:
        return _is_clear(self.errors(self.constant) - self.errors(predicted), CLEAR / 2)

    def is_contradicted_by(self, predicted: np.ndarray) -> bool:
        """Whether a constant does far better. Too much confidence alone is no sign of that."""
        if not self.labels:
            return self.prefers(self.constant, predicted)
        together = (predicted - predicted.mean(axis=0)) * (self.y - self.constant)
        return len(self.y) >= FEWEST_ROWS and _is_clear(-np.nansum(together, axis=1))

    def at(self, rows: slice) -> "Truth":
        return Truth(self.y[rows], self.labels)


def _is_clear(gains: np.ndarray, errors: float = CLEAR) -> bool:
    return bool(gains.mean() > errors * gains.std() / math.sqrt(len(gains)))


def better_order(truth: Truth, predicted: np.ndarray) -> tuple[np.ndarray, bool] | None:
    """For each class or target, the output that is far more like it; and whether that is plain.

    An order is found on half the rows, and must hold on the other half.
    """

    def best(rows: slice) -> np.ndarray:
        y, own = truth.y[rows], predicted[rows]
        if truth.labels:
            cost = -np.nan_to_num(y - truth.constant).T @ own
        else:  # the squared error of each target under each output, but for a constant
            squares = ~np.isnan(y).T @ np.square(own) - 2 * np.nan_to_num(y).T @ own
            cost = squares / np.nanvar(truth.y, axis=0).clip(1e-300)[:, None]
        return linear_sum_assignment(np.nan_to_num(cost) - 1e-9 * np.eye(len(cost)))[1]

    if predicted.shape[1] < 2 or len(predicted) < 2 * FEWEST_ROWS:
        return None
    even, odd = slice(0, None, 2), slice(1, None, 2)
    order, held_out, own = best(even), truth.at(odd), predicted[odd]
    if not (held_out.prefers(own[:, order], own) and held_out.is_explained_by(own[:, order])):
        return None
    return order, np.array_equal(order, best(odd))


def other_units(truth: Truth, mean: np.ndarray) -> str | None:
    """In Python, a function of `out` that predicts numbers far better than it does itself."""
    y, poor = truth.y, truth.errors(mean).mean() > truth.errors(truth.constant).mean() / 10
    known = ~np.isnan(y)
    centred = np.where(known, mean - np.mean(mean, axis=0, where=known), 0)
    slope = np.nansum(centred * y, axis=0) / np.square(centred).sum(axis=0).clip(1e-300)
    level = np.nanmean(y - slope * mean, axis=0)

    def written(values: np.ndarray) -> str:
        text = ", ".join(f"{each:.4g}" for each in values)
        return text if len(values) == 1 else f"torch.tensor([{text}])"

    rivals = {
        "out.exp()": (np.exp(mean.clip(max=60)), 1.5),
        "out.expm1()": (np.expm1(mean.clip(max=60)), 1.5),
        f"{written(level)} + {written(slope)} * out": (level + slope * mean, 3.0),
    }
    fitting = {
        text: truth.errors(each).mean()
        for text, (each, ratio) in rivals.items()
        if poor and truth.prefers(each, mean, ratio) and truth.is_explained_by(each)
    }
    return min(fitting, key=fitting.__getitem__, default=None)


def are_quantiles(truth: Truth, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two outputs lie on either side of the target."""
    ordered = abs(np.sign(second - first).mean()) > 0.9
    middle = (first + second) / 2
    better = all(truth.prefers(middle, each, 1.05) for each in (first, second))
    return ordered and better and truth.is_explained_by(middle)


class Scale(NamedTuple):
    meaning: str
    log_sd: np.ndarray
    losses: np.ndarray  # for each row: minus the log density of its errors, but for a constant


def scales(errors: np.ndarray, second: np.ndarray) -> Iterator[Scale]:
    """Under each meaning that the second outputs could have. Both are (draw, row, target)."""
    for meaning, (name, conversion) in MEANINGS.items():
        power, logged = SCALES[name]
        values = CONVERSIONS[conversion](NUMPY, second.astype(float))
        if logged or values.min() > 0:
            log_sd = ((values if logged else np.log(values)) / power).clip(-80, 80)
            yield Scale(meaning, log_sd, _losses(errors, log_sd))


def fits(scale: Scale, errors: np.ndarray) -> bool:
    """Whether it explains them about as well as one noise for all the rows does, or better."""
    constant = np.log(np.nanmean(np.square(errors), axis=(0, 1))) / 2
    return bool(scale.losses.mean() < _losses(errors, constant).mean() + MISFIT)


def are_tied(best: Scale, other: Scale) -> bool:
    gaps = other.losses - best.losses
    # The losses of a scale that is far too small have no variance to speak of.
    return gaps.mean() < TIED or (gaps.mean() < 1 and not _is_clear(gaps, CLEAR / 2))


def are_alike(a: Scale, b: Scale) -> bool:
    return bool(np.sqrt(np.square(a.log_sd - b.log_sd).mean()) < ALIKE)


def _losses(errors: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    return np.nanmean(np.square(errors * np.exp(-log_sd)) / 2 + log_sd, axis=(0, 2))
