"""The predictive distribution: an equal mixture over draws, never a Gaussian fitted to them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # of the intervals that are checked
Columns = dict[str, np.ndarray]  # each has a first axis of rows


@dataclass(frozen=True)
class Predictive(ABC):
    """At some rows. Targets y are numbers (row, output), or the positions of labels (row,)."""

    f: np.ndarray  # (draw, row, output), in the user's units

    @abstractmethod
    def by_draw(self, y: np.ndarray) -> np.ndarray:
        """The log-likelihood (draw, row), of all a row's outputs together."""

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return logsumexp(self.by_draw(y), axis=0) - math.log(len(self.f))

    @abstractmethod
    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        """What `predict` gives. `outputs` names the targets, or lists the classes."""

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The central interval of a new observation, where there is such a thing."""
        return None

    @property
    def ambiguity(self) -> np.ndarray | None:
        """Where some rows are more telling to plot than others, a score for each."""
        return None

    @abstractmethod
    def row_scores(self, y: np.ndarray) -> Columns:
        """What `scores` needs of each row."""

    @staticmethod
    @abstractmethod
    def scores(rows: Columns) -> dict[str, Any]:
        """The summary's scores, from the `row_scores` of all the test rows."""


@dataclass(frozen=True)
class NumericPredictive(Predictive):
    """For targets that are numbers. Each method gives (row, output) unless it says otherwise."""

    @property
    def mean(self) -> np.ndarray:
        return self.f.mean(axis=0)

    @property
    def function_sd(self) -> np.ndarray:
        return self.f.std(axis=0)

    @property
    @abstractmethod
    def sd(self) -> np.ndarray:
        """Of a new observation."""

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, probability: float) -> np.ndarray: ...

    @abstractmethod
    def crps(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A new observation for each draw, (draw, row, output)."""

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile(tail := (1 - level) / 2), self.quantile(1 - tail)

    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        values = {"mean": self.mean, "function_sd": self.function_sd, "predictive_sd": self.sd}
        values["lower"], values["upper"] = self.interval(level)
        return {
            f"{name}_{target}" if len(outputs) > 1 else name: column[:, index]
            for index, target in enumerate(outputs)
            for name, column in values.items()
        }

    def row_scores(self, y: np.ndarray) -> Columns:
        return {"error": self.mean - y, "cdf": self.cdf(y), "crps": self.crps(y)}

    @staticmethod
    def scores(rows: Columns) -> dict[str, Any]:
        # y is inside the central interval of a level exactly when its cdf is that close to a half.
        covered = [float((np.abs(rows["cdf"] - 0.5) <= level / 2).mean()) for level in LEVELS]
        return {
            "rmse": float(np.sqrt((rows["error"] ** 2).mean())),
            "crps": float(rows["crps"].mean()),
            "coverage": covered[LEVELS.index(0.95)],
            "calibration": {"stated": list(LEVELS), "observed": covered},
            "calibration_error": float(np.abs(np.subtract(covered, LEVELS)).mean()),
        }
