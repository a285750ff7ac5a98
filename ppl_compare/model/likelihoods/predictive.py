"""The predictive distribution: an equal mixture over draws, never a Gaussian fitted to them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

Columns = dict[str, np.ndarray]  # each has a first axis of rows


@dataclass(frozen=True)
class Predictive(ABC):
    """At some rows. Targets y are numbers (row, target), or the positions of labels (row,).

    A blank target is NaN.
    """

    f: np.ndarray  # (draw, row, output), in the user's units

    @property
    @abstractmethod
    def means(self) -> np.ndarray:
        """Of y under each draw, or its class probabilities: (draw, row, output)."""

    @abstractmethod
    def log_densities(self, y: np.ndarray) -> np.ndarray:
        """(draw, row, target), and NaN for a blank."""

    def by_draw(self, y: np.ndarray) -> np.ndarray:
        """The log-likelihood (draw, row), of all a row's targets together."""
        return _of_rows(self.log_densities(y), y)

    def log_scores(self, y: np.ndarray) -> Columns:
        """The predictive log density of each row, and of each of its targets alone."""
        each, count = self.log_densities(y), math.log(len(self.f))
        joint = logsumexp(_of_rows(each, y), axis=0) - count
        alone = joint[:, None] if each.shape[-1] == 1 else logsumexp(each, axis=0) - count
        return {"joint": joint, "alone": alone}

    @abstractmethod
    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        """What `predict` gives. `outputs` names the targets, or lists the classes."""

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The central interval of a new observation, where there is such a thing."""
        return None

    @abstractmethod
    def nonconformity(self, y: np.ndarray, level: float) -> np.ndarray:
        """The score of conformal prediction, (row, target), and NaN for a blank."""

    @abstractmethod
    def conforming(self, limits: np.ndarray, level: float, labels: Sequence[Any]) -> Columns:
        """The values whose score is within each target's limit, as columns (row, target)."""

    @property
    def chances(self) -> np.ndarray | None:
        """Where y answers questions, such as which class: (draw, row, question, answer)."""
        return None

    @property
    def ambiguity(self) -> np.ndarray | None:
        """Where some rows are more telling to plot than others, a score for each."""
        return None

    @abstractmethod
    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        """The part that is about f, and the whole: variances or entropies, each (row, target)."""

    @abstractmethod
    def squared_errors(self, y: np.ndarray) -> np.ndarray:
        """Of the predictive mean or the probabilities, (row, target), and NaN for a blank."""

    @abstractmethod
    def row_scores(self, y: np.ndarray) -> Columns:
        """What `scores` needs of each value, (row, target)."""

    @staticmethod
    @abstractmethod
    def scores(values: Columns) -> dict[str, Any]:
        """The summary's scores, from the `row_scores` of some values, laid flat."""


def by_target(values: Columns, targets: Sequence[Any]) -> Columns:
    """From arrays (row, target) to columns, which have a suffix if there are several targets."""
    return {
        f"{name}_{target}" if len(targets) > 1 else name: column[:, index]
        for index, target in enumerate(targets)
        for name, column in values.items()
    }


def _of_rows(each: np.ndarray, y: np.ndarray) -> np.ndarray:
    return each.sum(axis=-1, where=~np.isnan(y.reshape(len(y), -1)))
