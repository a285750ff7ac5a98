"""The predictive distribution: an equal mixture over draws, never a Gaussian fitted to them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp

Columns = dict[str, np.ndarray]  # each has a first axis of rows
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # of the intervals that are checked
PLOTTED_SDS = 1.96  # of f, on each side: the bars that people plot
CRPS_PAIRS = 1_000  # at least, for each value
MOST_ITERATIONS = 200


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
        """The values whose score is within `limits` (row, target, label or 1), as (row, target)."""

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
    def doubts(self) -> Columns:
        """Two scores of each row, by name: all its uncertainty, and the part that is about f."""

    @abstractmethod
    def errors(self, y: np.ndarray) -> np.ndarray:
        """(row, target): 1 for a wrong label, or a number's absolute error; NaN for a blank."""

    @property
    @abstractmethod
    def expected_errors(self) -> np.ndarray:
        """About what it expects those to be."""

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


@dataclass(frozen=True)
class NumericPredictive(Predictive):
    """A subclass needs `variances`, `log_densities`, `cdf` and `sample`; the rest have defaults.

    Each method gives (row, target) unless it says otherwise.
    """

    spacing: ClassVar[int] = 0  # between its values, and so the width of a single one

    @property
    def means(self) -> np.ndarray:
        return self.f

    @property
    @abstractmethod
    def variances(self) -> np.ndarray:
        """Of y under each draw, (draw, row or 1, target)."""

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray:
        """P(Y ≤ y)."""

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A new observation for each draw, (draw, row, target)."""

    @property
    def mean(self) -> np.ndarray:
        return self.means.mean(axis=0)

    @property
    def function_sd(self) -> np.ndarray:
        return self.means.std(axis=0)

    @property
    def sd(self) -> np.ndarray:
        """Of a new observation."""
        return np.sqrt(self.means.var(axis=0) + self.variances.mean(axis=0))

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        return self.function_sd**2, self.sd**2

    def doubts(self) -> Columns:
        of_f, whole = (np.sqrt(each.mean(axis=-1)) for each in self.uncertainty())
        return {"predictive_sd": whole, "function_sd": of_f}

    def errors(self, y: np.ndarray) -> np.ndarray:
        return np.abs(self.mean - y)

    @property
    def expected_errors(self) -> np.ndarray:
        return math.sqrt(2 / math.pi) * self.sd

    def pit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < y) and P(Y ≤ y), between which lies the probability integral transform."""
        return (below := self.cdf(y)), below

    def quantile(self, probability: float) -> np.ndarray:
        """By Newton's method inside a bracket. Each value stops by its own error alone."""
        low, y, high = self._bracket(probability)
        going, tail = np.isfinite(high - low), min(probability, 1 - probability)
        for _ in range(MOST_ITERATIONS):
            excess = self.cdf(y) - probability
            low, high = np.where(excess < 0, y, low), np.where(excess > 0, y, high)
            newton = y - excess / np.exp(self.log_densities(y)).mean(axis=0)
            inside = (low <= newton) & (newton <= high)
            y = np.where(going, np.where(inside, newton, (low + high) / 2), y)
            # The error left, as a share of the tail, is about the square of this one.
            going &= ~(inside & (np.abs(excess) < 1e-3 * tail))
            if not going.any():
                break
        return y

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile(tail := (1 - level) / 2), self.quantile(1 - tail)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|Y − y| − ½ E|Y − Y′|, which is the mean distance from y to between Y and Y′."""
        rng, rounds, total = np.random.default_rng(0), math.ceil(CRPS_PAIRS / len(self.f)), 0 * y
        for _ in range(rounds):
            pair = self.sample(rng), rng.permutation(self.sample(rng))
            total = total + np.abs(y - np.clip(y, np.minimum(*pair), np.maximum(*pair))).mean(0)
        return total / rounds

    def comparable(self, rng: np.random.Generator, reference: Self) -> np.ndarray:
        """A `sample` with its tails drawn in, or a few outliers would decide every distance."""
        usual = reference._without_ties(np.random.default_rng(0))
        low, centre, high = np.quantile(usual, [0.025, 0.5, 0.975], axis=0)
        return np.arcsinh(2 * (self._without_ties(rng) - centre) / (high - low))

    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        values = {"mean": self.mean, "function_sd": self.function_sd, "predictive_sd": self.sd}
        values["lower"], values["upper"] = self.interval(level)
        return by_target(values, outputs)

    def nonconformity(self, y: np.ndarray, level: float) -> np.ndarray:
        """The distance from the middle of the interval, in half-widths."""
        middle, half = self._middle_and_half(level)
        return np.abs(y - middle) / half

    def conforming(self, limits: np.ndarray, level: float, labels: Sequence[Any]) -> Columns:
        middle, half = self._middle_and_half(level)
        return {"lower": middle - limits[..., 0] * half, "upper": middle + limits[..., 0] * half}

    def squared_errors(self, y: np.ndarray) -> np.ndarray:
        return (self.mean - y) ** 2

    def row_scores(self, y: np.ndarray) -> Columns:
        below, up_to = self.pit(y)
        error = self.mean - y
        own = {"error": error, "in_spread": np.abs(error) <= PLOTTED_SDS * self.function_sd}
        return own | {"below": below, "up_to": up_to, "crps": self.crps(y)}

    @staticmethod
    def scores(values: Columns) -> dict[str, Any]:
        below, up_to = values["below"], values["up_to"]

        def share_under(u: float) -> float:
            """A count's transform is uniform between its bounds (Czado et al. 2009)."""
            return float(((u - below) / np.maximum(up_to - below, 1e-300)).clip(0, 1).mean())

        covered = [share_under(0.5 + level / 2) - share_under(0.5 - level / 2) for level in LEVELS]
        return {
            "rmse": float(np.sqrt((values["error"] ** 2).mean())),
            "crps": float(values["crps"].mean()),
            "coverage": float(((up_to >= 0.025) & (below <= 0.975)).mean()),
            "spread_coverage": float(values["in_spread"].mean()),
            "calibration": {"stated": list(LEVELS), "observed": covered},
            "calibration_error": float(np.abs(np.subtract(covered, LEVELS)).mean()),
        }

    def _middle_and_half(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.interval(level)
        return (lower + upper) / 2, np.maximum((upper - lower + self.spacing) / 2, 1e-300)

    def _without_ties(self, rng: np.random.Generator) -> np.ndarray:
        return self.sample(rng)

    def _bracket(self, probability: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A guess at the quantile, between Cantelli's bounds."""
        mean, sd, odds = self.mean, self.sd, probability / (1 - probability)
        low, high = mean - sd / math.sqrt(odds), mean + sd * math.sqrt(odds)
        guess = np.quantile(self.sample(np.random.default_rng(0)), probability, axis=0)
        return low, guess.clip(low, high), high
