"""Each target is a yes or a no, with the log odds f. Given f they are independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.base import Parameters, Units
from ppl_compare.model.likelihoods.categorical import HALVES, CategoricalMixture, Labels
from ppl_compare.model.likelihoods.predictive import Columns, by_target
from ppl_compare.model.namespace import Array, Namespace


@dataclass(frozen=True)
class Bernoulli(Labels):
    kind: ClassVar[str] = "bernoulli"
    takes: ClassVar[str] = "0 and 1, or yes and no"
    judged_name: ClassVar[str] = "the logit"

    @classmethod
    def suits(cls, y: np.ndarray) -> np.ndarray:
        return np.isin(y, (0, 1))

    @classmethod
    def encode(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return y.reshape(len(y), -1).astype(float)

    def read_draws(self, given: np.ndarray) -> np.ndarray:
        if given.min() >= 0 and 0 < given.max() <= 1:
            raise InputError("The draws are probabilities; give logits, log(p / (1 − p)).")
        return given

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return -xp.softplus((1 - 2 * y) * f)

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.Bernoulli(logits=f)

    def constant(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(((y == 1).sum(axis=0) + 0.5) / ((y == 0).sum(axis=0) + 0.5)), np.zeros(0)

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "BernoulliLabels":
        return BernoulliLabels(f)


@dataclass(frozen=True)
class BernoulliLabels(CategoricalMixture):
    @property
    def logits(self) -> np.ndarray:
        return self.f[..., None] * HALVES

    @property
    def means(self) -> np.ndarray:
        return expit(self.f)

    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        if self.f.shape[-1] == 1:  # `outputs` are then the two classes
            return super().columns(outputs, level)
        yes = self.probabilities[..., 1]
        values = {"label": (yes > 0.5).astype(int), "p": yes, "entropy": self.entropy}
        return by_target(values | {"mutual_information": self.mutual_information}, outputs)

    def row_scores(self, y: np.ndarray) -> Columns:
        """The Brier score of a label is by custom that of its yes alone."""
        scores = super().row_scores(y)
        return scores | {"brier": scores["brier"] / 2}
