"""What every network gives: a table of parameters, places where units drop, and a forward pass.

Every method works on one flat vector u with a standard normal prior. `Network.weights` turns it
into named arrays with the stated priors. Arrays may carry leading axes for draws or replicas.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.priors import Prior

Weights = Mapping[str, Array]
Masks = Sequence[Array | None]  # one for each site, or none at all
Image = tuple[int, int, int]  # channels, height, width
# From a few rows to blocks of outputs (draw, row, output), each with the draws that it is of.
# A block may be overwritten by the next.
Blocks = Callable[[np.ndarray], Iterator[tuple[slice, np.ndarray]]]

BLOCK_VALUES = 160_000  # that the general evaluation holds at once, to stay in cache
# Of the way from a mode to a draw, over which the network is taken to be linear. It is this short
# because training leaves a mode within 10⁻⁶ of a ReLU's kink at some rows.
NUDGE = 1e-9


@dataclass(frozen=True)
class Parameter:
    """One row of the table: the value is `sd * u[span]`, times the learned scale if it has one."""

    name: str
    shape: tuple[int, ...]
    sd: float
    scale: str | None = None  # the name of the learned scale, which comes earlier in the table
    positive: bool = False  # the value is exp(sd * u): a log-normal prior
    dims: tuple[str, ...] = ()  # the names of its axes, for xarray
    start: int = 0  # in u
    mean: float = 0.0  # added to the value
    site: int | None = None  # whose inverted mask is on its inputs

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def last_layer_of(rows: Sequence[Parameter]) -> list[str]:
    first = max((index for index, row in enumerate(rows) if len(row.shape) > 1), default=0)
    return [row.name for row in rows[first:]]


class Site(NamedTuple):
    """A place where dropout masks units."""

    units: int
    weights: str | None  # the parameter (units, fan_out) that leaves them: a mask zeroes its rows
    on_inputs: bool = False  # dropped only with `drop_inputs`

    @property
    def inverted(self) -> bool:
        """With no weights to fold into, a mask is divided by the keep probability, as in torch."""
        return self.weights is None


@dataclass(frozen=True)
class Network(ABC):
    """A function from rows (..., row, inputs) to (..., row, outputs), under any `Namespace`.

    A subclass is a frozen dataclass with `declare`, `sites` and `apply`; the rest have defaults.
    """

    inputs: int
    outputs: int
    prior: Prior

    @classmethod
    def build(cls, settings: Mapping[str, Any], inputs: int, outputs: int, prior: Prior) -> Self:
        """From its JSON `settings`, for data of this shape."""
        return cls(inputs, outputs, prior, **settings)

    @abstractmethod
    def declare(self) -> Iterable[Parameter]:
        """Its parameters in order, any learned scales first. `start` is filled in later."""

    @property
    @abstractmethod
    def sites(self) -> tuple[Site, ...]: ...

    @abstractmethod
    def apply(self, xp: Namespace, weights: Weights, x: Array, masks: Masks = ()) -> Array:
        """The forward pass. A mask is (..., row, units), or (..., 1, units) if rows share it."""

    def describe(self) -> str:
        return f"a {type(self).__name__} network"

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        table, start = {}, 0
        for row in self.declare():
            dims = row.dims or tuple(f"{row.name}_dim{i}" for i in range(len(row.shape)))
            table[row.name] = replace(row, start=start, dims=dims)
            start = table[row.name].span.stop
        return table

    @cached_property
    def size(self) -> int:
        """The length of u."""
        return max((row.span.stop for row in self.parameters.values()), default=0)

    @property
    def scales(self) -> list[str]:
        """The names of the learned scales, with which u begins."""
        return [name for name, row in self.parameters.items() if row.positive]

    @property
    def affordable_draws(self) -> int:
        """4,000 draws of the weights, or fewer where they would pass 200 MB."""
        return int(np.clip(5e7 // max(self.size, 1), 20, 4_000))

    def weights(self, xp: Namespace, u: Array) -> dict[str, Array]:
        """The named parameters that u (..., size) stands for."""
        values: dict[str, Array] = {}
        for row in self.parameters.values():
            value = row.sd * u[..., row.span].reshape((*u.shape[:-1], *row.shape))
            if row.scale:
                value = value * values[row.scale][(..., *[None] * len(row.shape))]
            value = value + row.mean if row.mean else value
            values[row.name] = xp.exp(value) if row.positive else value
        return values

    def whitened(self, weights: Weights) -> np.ndarray:
        """The u of one set of weights. Each learned scale is that of its weights."""
        u, rows = np.zeros(self.size), [row for row in self.parameters.values() if not row.positive]
        for row in rows:
            u[row.span] = (np.ravel(weights[row.name]) - row.mean) / row.sd
        for name in self.scales:
            own = np.r_[*(row.span for row in rows if row.scale == name)]
            u[own] /= (size := np.sqrt(np.square(u[own]).mean()) or 1.0)
            u[self.parameters[name].span] = np.log(size) / self.parameters[name].sd
        return u

    def blocks(self, weights: Weights, masks: Masks, draws: int, double: bool = False) -> Blocks:
        """The forward pass in NumPy, a few draws at a time.

        Each of `weights` has a first axis of `draws`, or of 1 if they share it. Each of `masks` is
        (draw, units). It is in double precision here; a subclass may use less, unless `double`.
        """

        def at(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
            count = max(1, BLOCK_VALUES // max(len(x) * self.row_values, self.size // 8))
            for some in (slice(first, first + count) for first in range(0, draws, count)):
                own = {n: (w[some] if len(w) > 1 else w).astype(float) for n, w in weights.items()}
                kept = [None if mask is None else mask[some, None] for mask in masks]
                yield some, self.apply(NUMPY, own, x, kept)

        return at

    def tangent_blocks(self, mode: Weights, weights: Weights, draws: int) -> Blocks:
        """`blocks` for the network that is linear in its weights around `mode`, by differences."""
        centre = {name: value[None].astype(float, order="C") for name, value in mode.items()}
        # In one layout, whatever the draws' own, since the difference magnifies any rounding.
        nudged = {
            name: np.ascontiguousarray(centre[name] + NUDGE * (w - centre[name]))
            for name, w in weights.items()
        }
        here, there = (
            self.blocks(centre, (), 1, True),
            self.blocks(centre | nudged, (), draws, True),
        )

        def at(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
            ((_, f),) = here(x)
            return ((some, f + (moved - f) / NUDGE) for some, moved in there(x))

        return at

    @property
    def last_layer(self) -> list[str]:
        """The names of the last weight matrix, and of the parameters after it."""
        return last_layer_of([row for row in self.parameters.values() if not row.positive])

    def features(self, xp: Namespace, weights: Weights, x: Array) -> Array | None:
        """The inputs (row, unit) of its last dense layer, if any, under weights (1, ...)."""
        return None

    # Hints. They bear on speed, messages and plots alone.

    @property
    def tile_rows(self) -> int:
        """How many rows `blocks` is given at once."""
        return 512

    @property
    def row_values(self) -> int:
        """About the most values that the forward pass holds for one row and draw."""
        return max(self.inputs, *(row.shape[-1] for row in self.parameters.values() if row.shape))

    @property
    def row_cost(self) -> int:
        """About the multiplications in one row's forward pass."""
        return self.size

    @property
    def output_dim(self) -> str:
        return "output"

    @property
    def undropped_layers(self) -> int:
        """Weight layers before the first site, which have a 0 in a list of drop rates."""
        return 0

    @property
    def input_weights(self) -> str | None:
        """The parameter with a row for each input, if there is one."""
        return None

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def easier(self) -> tuple[str, ...]:
        """Changes to the model that would make HMC mix sooner."""
        return ("a fixed weight_sd",) if self.scales else ()

    def natural_units(self, x: np.ndarray, output_scale: np.ndarray | float) -> np.ndarray:
        """For each entry of u, the change that moves the outputs by about `output_scale`."""
        return np.ones(self.size)

    def first_sums_sd(self, x: np.ndarray) -> float:
        """The prior sd of what the first activation is given."""
        return 1.0
