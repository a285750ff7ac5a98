"""What every likelihood gives. No code outside a likelihood's file asks which one it has."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.predictive import Predictive
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import PositivePrior

CONSTANT_ROWS = 5_000  # to which a constant is fitted
Parameters = Mapping[str, Array]
Declared = dict[str, PositivePrior | tuple[float, ...]]
Symptom = Literal["uneven", "tails", "narrow", "skew", "negative"]


class Units(NamedTuple):
    """For each output, f in the user's units is `mean + sd * f` in the network's."""

    mean: tuple[float, ...]
    sd: tuple[float, ...]


def diagonal_root(curvatures: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of a curvature for each row and function. A blank target gives none."""
    return np.sqrt(np.where(y == y, curvatures, 0))[..., None] * np.eye(y.shape[-1])


@dataclass(frozen=True)
class Likelihood(ABC):
    """p(y | f, its own parameters), for data of one shape.

    f and y are (..., row, output) in the network's units. f may go on with further functions, such
    as a scale. Each of its own parameters is positive and has a value for each output,
    (..., output); methods move their logarithms. A subclass needs `log_densities` and
    `predictive`; the rest have defaults.
    """

    kind: ClassVar[str]
    keys: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}  # its own fields, each with its check
    mends: ClassVar[tuple[Symptom, ...]] = ()  # of other likelihoods' fits, the likeliest first
    takes: ClassVar[str] = "numbers"  # what `suits` accepts, in words
    # These two say how its targets are read. Code above the data layer asks `Encoding.labels`.
    takes_labels: ClassVar[bool] = False
    one_hot: ClassVar[bool] = False  # whether its outputs are the classes of a single target
    has_noise: ClassVar[bool] = False  # whether it takes noise_sd, which scales with the target
    log_concave: ClassVar[bool] = False  # in f, so that a linear model has one mode
    quadratic: ClassVar[bool] = False  # in f, so that it has an `expected_log_prob`
    error_score: ClassVar[str] = "rmse"
    judged_name: ClassVar[str] = "f"

    outputs: int  # one for each target, or each class

    @classmethod
    def bind(cls, spec: LikelihoodSpec, units: Units, single_logit: bool) -> Self:
        return cls(len(units.sd), **spec.settings)

    # Its targets, (row, target) in the user's units. A blank is NaN.

    @classmethod
    def suits(cls, y: np.ndarray) -> np.ndarray:
        """For each value, whether it can occur."""
        return np.ones(y.shape, bool)

    @classmethod
    def is_discrete(cls) -> bool:
        return not cls.suits(np.array(0.5))

    @classmethod
    def is_signed(cls) -> bool:
        return bool(cls.suits(np.array(-1.0)))

    @property
    def target_shape(self) -> tuple[int, ...]:
        """Of a row's y, as its `distribution` takes it."""
        return (self.outputs,)

    @property
    def targets(self) -> int:
        return math.prod(self.target_shape)

    @classmethod
    def standard_units(cls, y: np.ndarray) -> Units | None:
        """Those in which f is about 0 ± 1, for a model that standardises."""
        return None

    @classmethod
    def encode(cls, y: np.ndarray, units: Units) -> np.ndarray:
        """As `log_densities` takes them."""
        return y

    @classmethod
    def log_jacobian(cls, y: np.ndarray, units: Units) -> np.ndarray:
        """For each encoded value, what a log density gains in the user's units."""
        return 0 * y

    # The network's outputs

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        return self.outputs

    @property
    def functions(self) -> int:
        """How many f has."""
        return max(self.outputs, self.width)

    @classmethod
    def links(cls, spec: LikelihoodSpec, ending: str | None, width: int) -> list[str | None]:
        """For each head of a torch module, the function that undoes its `ending`, if any."""
        return ["log" if cls.is_discrete() and ending in ("positive", "sigmoid") else None]

    def to_f(self, xp: Namespace, outputs: Array) -> Array:
        """From the network's outputs (..., width)."""
        return outputs

    def f_units(self, units: Units) -> Units:
        """With those of any further functions."""
        return units

    def identified(self, f: np.ndarray) -> np.ndarray:
        """The part of f that data can tell."""
        return f

    def judged(self, f: np.ndarray) -> np.ndarray:
        """The same, with no output that repeats another. Chains and methods are compared on it."""
        return self.identified(f)

    def judged_names(self, outputs: Sequence[str]) -> list[str]:
        return list(outputs)

    @property
    def contrasts(self) -> np.ndarray:
        """Orthonormal rows that span the directions, among the network's outputs, that matter."""
        return np.eye(self.width)

    def rescaled(self, xp: Namespace, f: Array, spread: Array, temperature: Array) -> Array:
        """Draws (draw, ..., function), `spread` times as far from their mean."""
        mean = f.mean(0)
        return self.tempered(xp, mean + spread * (f - mean), temperature)

    def tempered(self, xp: Namespace, f: Array, temperature: Array) -> Array:
        """If f holds its own noise, as logits do: with that noise so many times as large."""
        return f

    @property
    def given_widths(self) -> tuple[int, ...]:
        """The numbers of outputs that draws from another library may have."""
        return (self.width,)

    def read_draws(self, given: np.ndarray) -> np.ndarray:
        """f, from such draws."""
        return given

    # Its own parameters

    def declare(self) -> Declared:
        """For each, its prior if it is learned, or else its value for each output."""
        return {}

    @cached_property
    def priors(self) -> Mapping[str, PositivePrior]:
        return {name: own for name, own in self.declare().items() if not isinstance(own, tuple)}

    @cached_property
    def fixed(self) -> Mapping[str, tuple[float, ...]]:
        return {name: own for name, own in self.declare().items() if isinstance(own, tuple)}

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

    def value(self, xp: Namespace, parameters: Parameters, name: str) -> Array:
        """Of a learned or a fixed one, (..., 1, output), which broadcasts over rows."""
        found = parameters[name] if name in parameters else xp.asarray(self.fixed[name])
        return found[..., None, :]

    def log_prior(self, xp: Namespace, logs: Array) -> Array:
        """The density of the logarithms (..., size)."""
        terms = [
            self.priors[name].log_prob_of_log(xp, own) for name, own in self.split(logs).items()
        ]
        return sum(terms[1:], terms[0]) if terms else 0.0

    # The density

    @abstractmethod
    def log_densities(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        """log p(y | f) for each value, (..., row, output). None is blank."""

    def log_prob(self, xp: Namespace, f: Array, y: Array, parameters: Parameters) -> Array:
        """log p(y | f) for each row, (..., row), without its blanks."""
        return self._sum(xp, y, lambda known: self.log_densities(xp, f, known, parameters))

    def expected_log_prob(
        self, xp: Namespace, mean: Array, variance: Array, y: Array, parameters: Parameters
    ) -> Array:
        """If it is `quadratic`, the mean of `log_prob` for any f with these moments."""
        raise NotImplementedError

    def slope(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        """∂ log p / ∂f, by differences, for a density that has one function for each output."""
        known, step = np.where(y == y, y, 1.0), 1e-5
        low, high = (
            self.log_densities(NUMPY, f.astype(float) + move, known, parameters)
            for move in (-step, step)
        )
        return np.where(y == y, (high - low) / (2 * step), 0)

    def curvature_root(self, f: np.ndarray, y: np.ndarray, parameters: Parameters) -> np.ndarray:
        """R (row, direction, function), where RᵀR is −∂² log p / ∂f² or its expectation.

        By differences, for a density that has one function for each output and is log-concave.
        """
        known, step = np.where(y == y, y, 1.0), 1e-3
        low, here, high = (
            self.log_densities(NUMPY, f + move, known, parameters) for move in (-step, 0, step)
        )
        return diagonal_root((2 * here - low - high).clip(0) / step**2, y)

    @abstractmethod
    def predictive(self, f: np.ndarray, parameters: Parameters) -> Predictive:
        """The mixture over draws of f (draw, row, output) and parameters (draw, 1, output).

        Both are in the user's units.
        """

    def distribution(self, dist: Any, xp: Namespace, f: Array, parameters: Parameters) -> Any:
        """The stock one in `dist`, of Pyro or NumPyro, with arguments as for `predictive`."""
        raise InputError(f"A {self.kind} likelihood has no distribution in Pyro or NumPyro.")

    def constant(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The one f (function,) and the log parameters (size,) that best explain all the rows."""
        from scipy.optimize import minimize

        y, count = y[:: -(-len(y) // CONSTANT_ROWS)].astype(float), self.functions
        units = np.resize(self.output_scale(y), count)
        units[self.outputs :] = 1

        def fits(v: np.ndarray) -> np.ndarray:
            """For each output. They share nothing, so one nudge gives a slope for each."""
            f = np.tile(units * v[:count], (len(y), 1))
            each = self.log_densities(
                NUMPY, f, np.where(y == y, y, 1), self.split(np.exp(v[count:]))
            )
            return each.mean(axis=0, where=y == y)

        def loss(v: np.ndarray) -> tuple[float, np.ndarray]:
            nudges = np.kron(np.eye(len(v) // self.outputs), np.full(self.outputs, 1e-6))
            slopes = [(fits(v - nudge) - fits(v + nudge)) / 2e-6 for nudge in nudges]
            return -np.nansum(fits(v)), np.nan_to_num(np.concatenate(slopes))

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            v = minimize(loss, np.r_[np.zeros(count), self.start(y)], jac=True, method="L-BFGS-B").x
        return units * v[:count], v[count:]

    def _sum(self, xp: Namespace, y: Array, terms: Callable[[Array], Array]) -> Array:
        if self.targets == 1:  # every row has a value
            return terms(y).sum(-1)
        known = y == y
        # A NaN would reach the gradient even from the branch that is not taken.
        return xp.where(known, terms(xp.where(known, y, 1.0)), 0.0).sum(-1)

    # Rough sizes, from the encoded targets, which set starts and steps. They bear on speed alone.

    def output_scale(self, y: np.ndarray) -> np.ndarray | float:
        """How large the network's outputs must be to fit y."""
        return 1.0

    def spread(self, y: np.ndarray) -> np.ndarray | float:
        """How much each output's f would vary over the rows if it explained much of y."""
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
