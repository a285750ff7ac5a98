"""What every likelihood gives. No code outside a likelihood's file asks which one it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from ppl_compare.errors import InputError, require_positive
from ppl_compare.model.fields import LEARNED, assign, is_list
from ppl_compare.model.likelihoods.predictive import Predictive
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.priors import HalfNormal

NOISE = "noise_sd"
Parameters = Mapping[str, Array]


@dataclass(frozen=True)
class LikelihoodSpec:
    """The table [likelihood] of a model.

    Args:
        kind: "gaussian" or "categorical". Left out, it follows from the target.
        noise_sd: "learned", or a number in the target's own units.
        noise_prior_sd: the scale of a learned noise's half-normal prior, in standardised units
            where the model standardises.
    """

    kind: str | None = None
    noise_sd: float | Literal["learned"] = "learned"
    noise_prior_sd: float = 1.0

    def __post_init__(self) -> None:
        if is_list(self.noise_sd) or self.noise_sd != LEARNED:
            assign(self, noise_sd=require_positive("noise_sd", self.noise_sd, ' or "learned"'))
        assign(self, noise_prior_sd=require_positive("noise_prior_sd", self.noise_prior_sd))

    @property
    def stated(self) -> str | None:
        """The kind, where the model settles it, as a fixed noise does too."""
        return self.kind or ("gaussian" if self.noise_sd != LEARNED else None)


@dataclass(frozen=True)
class Likelihood(ABC):
    """p(y | f, its own parameters), for data of one shape.

    f and y are (..., row, output) in the network's units; labels are one-hot. Each of its own
    parameters is positive and has a value for each output, (..., output). Methods move their
    logarithms. A subclass needs `log_prob` and `predictive`; the rest have defaults.
    """

    kind: ClassVar[str]
    takes_labels: ClassVar[bool] = False
    standardizes: ClassVar[bool] = False  # whether its targets may be centred and scaled
    in_target_units: ClassVar[tuple[str, ...]] = ()  # the parameters that scale with the target
    quadratic: ClassVar[bool] = False  # in f, so that it has an `expected_log_prob`
    distance: ClassVar[str] = "wasserstein"  # or "total-variation": between two predictions
    error_score: ClassVar[str] = "rmse"
    judged_name: ClassVar[str] = "f"

    outputs: int  # of f: one for each target, or each class

    @classmethod
    def bind(cls, spec: LikelihoodSpec, y_sd: tuple[float, ...], single_logit: bool) -> Self:
        """For data whose outputs were each divided by `y_sd`."""
        return cls(len(y_sd))

    @classmethod
    def check_spec(cls, spec: LikelihoodSpec) -> None:
        if spec.noise_sd != LEARNED:
            raise InputError(f"A {cls.kind} likelihood has no noise: leave noise_sd out.")

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise InputError for targets, in the user's units, that it cannot take."""

    # The network's outputs

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        return self.outputs

    def to_f(self, xp: Namespace, outputs: Array) -> Array:
        """From the network's outputs (..., width)."""
        return outputs

    def judged(self, f: np.ndarray) -> np.ndarray:
        """The part of f that data can tell, on which chains and methods are compared."""
        return f

    @property
    def contrasts(self) -> np.ndarray:
        """Orthonormal rows that span the directions, among the network's outputs, that matter."""
        return np.eye(self.width)

    def response(self, f: np.ndarray) -> np.ndarray:
        """The mean of y given f, which plots show."""
        return f

    @property
    def given_widths(self) -> tuple[int, ...]:
        """The numbers of outputs that draws from another library may have."""
        return (self.outputs,)

    def read_draws(self, given: np.ndarray) -> np.ndarray:
        """f, from such draws."""
        return given

    # Its own parameters

    @property
    def priors(self) -> Mapping[str, HalfNormal]:
        """Of those that are learned."""
        return {}

    @property
    def fixed(self) -> Mapping[str, tuple[float, ...]]:
        return {}

    @property
    def size(self) -> int:
        return len(self.priors) * self.outputs

    def split(self, values: Array) -> dict[str, Array]:
        """By name, from (..., size)."""
        count = self.outputs
        return {
            name: values if self.size == count else values[..., i * count : (i + 1) * count]
            for i, name in enumerate(self.priors)
        }

    def log_prior(self, xp: Namespace, logs: Array) -> Array:
        """The density of the logarithms (..., size)."""
        terms = [
            self.priors[name].log_prob_of_log(xp, own) for name, own in self.split(logs).items()
        ]
        return sum(terms[1:], terms[0]) if terms else 0.0

    # The density

    @abstractmethod
    def log_prob(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        """log p(y | f) for each row, (..., row)."""

    def expected_log_prob(
        self, xp: Namespace, mean: Array, variance: Array, y: Array, parameters: Parameters
    ) -> Array:
        """If it is `quadratic`, the mean of `log_prob` for any f with these moments."""
        raise NotImplementedError

    @abstractmethod
    def predictive(self, f: np.ndarray, parameters: Parameters) -> Predictive:
        """The mixture over draws of f (draw, row, output) and parameters (draw, 1, output).

        Both are in the user's units.
        """

    # Rough sizes, which set starts and steps. They bear on speed alone.

    def output_scale(self, y: np.ndarray) -> np.ndarray | float:
        """How large the network's outputs must be to fit y."""
        return 1.0

    def start(self, y: np.ndarray, share: float = 1.0) -> np.ndarray:
        """Log parameters (size,) that leave this share of y's spread unexplained."""
        return np.zeros(self.size)

    def signal(self, y: np.ndarray) -> float:
        """About twice the nats a row by which f = 0 falls short of a good fit."""
        return 1.0

    def resolution(self, x: np.ndarray, y: np.ndarray) -> float:
        """How closely one row pins f down: 1/√curvature of `log_prob`, on the high side."""
        return 1.0

    @property
    def easier(self) -> tuple[str, ...]:
        """Changes to the model that would make HMC mix sooner."""
        return ()
