"""The likelihoods of labels: one of several classes, or a yes or a no for each target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import entr, expit, softmax

from ppl_compare.errors import InputError, require_count
from ppl_compare.model.likelihoods.base import Likelihood, Parameters, Units
from ppl_compare.model.likelihoods.predictive import Columns, Predictive, by_target
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import Array, Namespace

MAX_CLASSES = 1_000
SHORT_AXIS = 32
CONFIDENCE_BINS = 10
SEPARATOR = "|"  # between the classes of a set
HALVES = np.array([-0.5, 0.5], np.float32)  # from the log odds of the second class to two logits


@dataclass(frozen=True)
class Labels(Likelihood):
    """Each target is a question, and y is the position of its answer."""

    takes_labels = True
    error_score = "accuracy"

    @classmethod
    def suits(cls, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y % 1 == 0)

    @classmethod
    def links(cls, spec: LikelihoodSpec, ending: str | None, width: int) -> list[str | None]:
        if ending == "sigmoid":
            return ["log" if cls.one_hot and width > 1 else "logit"]
        return [{"softmax": "log", "log_softmax": "logits"}.get(ending or "")]

    def tempered(self, xp: Namespace, f: Array, temperature: Array) -> Array:
        return f / temperature

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        return 4.0  # 1/√(p(1 − p)), for a typical row that is classed with confidence


@dataclass(frozen=True)
class Categorical(Labels):
    """A label has the probabilities softmax(f), with a logit for each class."""

    kind = "categorical"
    log_concave = True
    # How many there are, if the labels count them from 0 and the rows need not have them all.
    keys: ClassVar = {"classes": partial(require_count, "classes", minimum=2, most=MAX_CLASSES)}
    one_hot = True
    judged_name = "centred logits"

    single_logit: bool = False  # the network gives only the log odds of the second of two classes

    @classmethod
    def bind(cls, spec: LikelihoodSpec, units: Units, single_logit: bool) -> Self:
        if (classes := len(units.sd)) > 2 and single_logit:
            raise InputError(
                f"The network has a single logit, but the target has {classes} classes; "
                'give it an output for each, or use task="regression".'
            )
        return cls(classes, single_logit)

    @classmethod
    def encode(cls, y: np.ndarray, units: Units) -> np.ndarray:
        return np.eye(len(units.sd))[y]

    @property
    def target_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def width(self) -> int:
        return 1 if self.single_logit else self.outputs

    def to_f(self, xp: Namespace, outputs: Array) -> Array:
        return outputs * xp.asarray(HALVES) if self.single_logit else outputs

    def identified(self, f: np.ndarray) -> np.ndarray:
        return f - f.mean(axis=-1, keepdims=True)

    def judged(self, f: np.ndarray) -> np.ndarray:
        """Of two centred logits, the second only mirrors the first."""
        return (f[..., :1] - f[..., 1:]) / 2 if self.outputs == 2 else self.identified(f)

    def judged_names(self, outputs: Sequence[str]) -> list[str]:
        return list(outputs[: 1 if self.outputs == 2 else None])

    @property
    def contrasts(self) -> np.ndarray:
        return np.eye(1) if self.single_logit else helmert(self.outputs)

    @property
    def given_widths(self) -> tuple[int, ...]:
        return (2, 1) if self.outputs == 2 else (self.outputs,)

    def read_draws(self, given: np.ndarray) -> np.ndarray:
        """Probabilities are refused: rounded ones, votes and percentages too."""
        single, sums = given.shape[-1] == 1, given.sum(axis=-1)
        shares = given.max() <= 1 and (sums.any() if single else sums.mean() > 0.5)
        if given.min() >= 0 and (shares or np.allclose(sums, 100, atol=given.shape[-1])):
            raise InputError(
                "The draws are probabilities; give logits, or the logarithms of probabilities "
                "that are not rounded."
            )
        return given * HALVES.astype(float) if single else given

    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        return y * xp.log_softmax(f)

    def slope(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        return y - CategoricalMixture(f).means

    def curvature_root(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        p = softmax(f, axis=-1)
        return np.sqrt(p)[..., None] * (np.eye(self.outputs) - p[:, None])

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        return dist.Categorical(logits=f)

    def predictive(self, f: np.ndarray, parameters: Parameters) -> "CategoricalMixture":
        return CategoricalMixture(f)

    def constant(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half a row of each class keeps every probability above 0."""
        return np.log(y.sum(axis=0, dtype=float) + 0.5), np.zeros(0)


@dataclass(frozen=True)
class CategoricalMixture(Predictive):
    """A question is a target, and its answers are its classes."""

    @property
    def logits(self) -> np.ndarray:
        """(draw, row, question, answer)."""
        return self.f[:, :, None]

    def _below_the_largest(self) -> np.ndarray:
        """The logits, with the answers first: NumPy sums slowly along a short last axis."""
        logits = np.moveaxis(self.logits, -1, 0)
        own = logits.copy("C" if len(logits) <= SHORT_AXIS else "K")
        own -= own.max(axis=0)
        return own

    @cached_property
    def chances(self) -> np.ndarray:
        own = self._below_the_largest()
        own /= np.exp(own, out=own).sum(axis=0)
        return np.moveaxis(own, 0, -1)

    @property
    def means(self) -> np.ndarray:
        return self.chances[:, :, 0]

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(row, question, answer)."""
        return self.chances.mean(axis=0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """The position of an answer, (draw, row, question)."""
        below = self.chances.cumsum(axis=-1)[..., :-1]
        return (rng.random((*below.shape[:-1], 1)) > below).sum(axis=-1)

    @property
    def entropy(self) -> np.ndarray:
        return entr(self.probabilities).sum(axis=-1)

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy, in nats, that knowing the weights would remove."""
        return np.maximum(self.entropy - entr(self.chances).sum(axis=-1).mean(axis=0), 0)

    @property
    def ambiguity(self) -> np.ndarray:
        return self.entropy.sum(axis=-1)

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mutual_information, self.entropy

    def doubts(self) -> Columns:
        return {"entropy": self.ambiguity, "mutual_information": self.mutual_information.sum(-1)}

    def errors(self, y: np.ndarray) -> np.ndarray:
        answers = self.answers(y)
        return (self.probabilities.argmax(axis=-1) != answers) + 0 * answers

    @property
    def expected_errors(self) -> np.ndarray:
        return 1 - self.probabilities.max(axis=-1)

    def answers(self, y: np.ndarray) -> np.ndarray:
        """The position of each observed answer, (row, question)."""
        return y.reshape(len(y), -1).astype(float)

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        answers, below = self.answers(y), self._below_the_largest()
        at = np.nan_to_num(answers).astype(int)[None, None]
        own = np.take_along_axis(below, at, 0)[0]
        return own - np.log(np.exp(below, out=below).sum(axis=0)) + 0 * answers

    def columns(self, outputs: Sequence[Any], level: float) -> Columns:
        probabilities = self.probabilities[:, 0]
        return {
            "label": np.array(outputs)[probabilities.argmax(axis=1)],
            **{f"p_{name}": probabilities[:, k] for k, name in enumerate(outputs)},
            "entropy": self.entropy[:, 0],
            "mutual_information": self.mutual_information[:, 0],
        }

    def nonconformity(self, y: np.ndarray, level: float) -> np.ndarray:
        """Minus the answer's probability."""
        answers = np.nan_to_num(y).astype(int)[..., None]
        return 0.0 * y - np.take_along_axis(self.probabilities, answers, -1)[..., 0]

    def conforming(self, limits: np.ndarray, level: float, labels: Sequence[Any]) -> Columns:
        """A set always holds the likeliest answer."""
        p, names = self.probabilities, np.array([*map(_quoted, labels)])
        inside = (-p <= limits) | (p == p.max(axis=-1, keepdims=True))
        sets = [[SEPARATOR.join(names[own]) for own in row] for row in inside]
        return {"set": np.array(sets, object)}

    def squared_errors(self, y: np.ndarray) -> np.ndarray:
        observed = (answers := self.answers(y))[..., None] == np.arange(
            self.probabilities.shape[-1]
        )
        return ((self.probabilities - observed) ** 2).sum(axis=-1) + 0 * answers

    def row_scores(self, y: np.ndarray) -> Columns:
        probabilities, answers = self.probabilities, self.answers(y)
        return {
            "correct": probabilities.argmax(axis=-1) == answers,
            "confidence": probabilities.max(axis=-1),
            "brier": self.squared_errors(y),
            "mutual_information": self.mutual_information,
        }

    @staticmethod
    def scores(values: Columns) -> dict[str, Any]:
        bins = np.minimum(values["confidence"] * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        counts = np.bincount(bins)
        stated, observed = (
            np.bincount(bins, values[name])[counts > 0] / counts[counts > 0]
            for name in ("confidence", "correct")
        )
        counts = counts[counts > 0]
        return {
            "accuracy": float(values["correct"].mean()),
            "brier": float(values["brier"].mean()),
            "mutual_information": float(values["mutual_information"].mean()),
            "calibration": {
                "stated": stated.tolist(),
                "observed": observed.tolist(),
                "rows": counts.tolist(),
            },
            "calibration_error": float(np.average(np.abs(observed - stated), weights=counts)),
        }


def _quoted(label: object) -> str:
    """As in CSV, and only where a reader would otherwise take the label apart."""
    text = str(label)
    return '"' + text.replace('"', '""') + '"' if SEPARATOR in text or text[:1] == '"' else text


@dataclass(frozen=True)
class Bernoulli(Labels):
    """Each target is a yes or a no, with the log odds f. Given f they are independent."""

    kind = "bernoulli"
    log_concave = True
    takes = "0 and 1, or yes and no"
    judged_name = "the logit"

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
