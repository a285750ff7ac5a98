"""A graph under construction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ppl_compare.model.networks.graph import Node, packed

VIEWS = ("reshape", "permute", "slice", "expand", "take")


class UnsupportedError(Exception):
    """What a graph cannot express, as a noun."""


@dataclass(frozen=True)
class Value:
    index: int  # of its node
    shape: tuple[int, ...]


@dataclass
class Draw:
    """A tensor of random numbers that the module asks for."""

    shape: tuple[int, ...]
    probability: float | None = None  # that an entry of z is 1; None while it is still uniform
    read: Callable[[np.ndarray], np.ndarray] = np.asarray  # z, from the numbers
    mask: Value | None = None
    kept: int = 1  # the z for which a unit is kept

    @property
    def keep(self) -> float:
        assert self.probability is not None
        return self.probability if self.kept else 1 - self.probability


@dataclass(frozen=True)
class Random:
    """slope × z + level, held apart until it meets a tensor, which shows which z drops a unit."""

    draw: Draw
    shape: tuple[int, ...]
    slope: float = 1.0
    level: float = 0.0
    view: Callable[[Value], Value] = lambda mask: mask  # from the draw's shape to this one

    def moved(self, shape: Sequence[int], move: Callable[[Value], Value]) -> "Random":
        return replace(self, shape=tuple(shape), view=lambda mask: move(self.view(mask)))

    def mapped(self, slope: float, level: float = 0.0) -> "Random":
        return replace(self, slope=slope * self.slope, level=slope * self.level + level)


class Builder:
    """Its arguments may be values, random masks, constant tensors or numbers."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.draws: list[Draw] = []  # in the order in which the module makes them
        self.weights: dict[str, np.ndarray] = {}  # as trained
        self.roles: dict[str, dict[str, Any]] = {}
        self._of_rows: set[int] = set()  # the nodes that depend on the input
        self._constants: dict[int, tuple[Any, Value]] = {}

    def emit(self, operator: str, inputs: Sequence[Any], size: Sequence[int], **more: Any) -> Value:
        node = Node(operator, [self.value(each).index for each in inputs], [*map(int, size)], more)
        if operator == "input" or not self._of_rows.isdisjoint(node.inputs):
            self._of_rows.add(len(self.nodes))
        self.nodes.append(node)
        return Value(len(self.nodes) - 1, tuple(node.shape))

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        if isinstance(given, Random):
            return self._of_random(given)
        if id(given) not in self._constants:
            if (values := torch.as_tensor(given)).is_complex():
                raise UnsupportedError("complex numbers")
            found = self.emit("constant", [], values.shape, values=packed(values.detach().numpy()))
            self._constants[id(given)] = given, found  # held, so that its id stays its own
        return self._constants[id(given)][1]

    def reshape(self, given: Any, shape: Sequence[int]) -> Value:
        if (value := self.value(given)).shape == tuple(shape):
            return value
        if (node := self.nodes[value.index]).operator == "reshape":
            return self.reshape(self.at(node.inputs[0]), shape)
        return self.emit("reshape", [value], shape, shape=[*map(int, shape)])

    def at(self, index: int) -> Value:
        return Value(index, tuple(self.nodes[index].shape))

    def is_constant(self, index: int) -> bool:
        node = self._source(self.at(index))
        return node is not None and node.operator == "constant"

    def aligned(self, *given: Any) -> list[Value]:
        """With one number of axes, so that they broadcast as in torch."""
        values = [*map(self.value, given)]
        rank = max(len(each.shape) for each in values)
        return [self.reshape(each, (1,) * (rank - len(each.shape)) + each.shape) for each in values]

    def elementwise(self, operator: str, *given: Any, **settings: Any) -> Value:
        values = self.aligned(*given)
        shape = np.broadcast_shapes(*(each.shape for each in values))
        return self.emit(operator, values, shape, **settings)

    def along(self, operator: str, given: Any, axis: int, size: int, **settings: Any) -> Value:
        """An operator that leaves `size` entries along one axis."""
        shape = [*(value := self.value(given)).shape]
        shape[axis] = size
        return self.emit(operator, [value], shape, axis=axis % len(shape), **settings)

    def slice(self, given: Any, axis: int, *limits: int | None) -> Value:
        kept = range((value := self.value(given)).shape[axis])[slice(*limits)]
        if len(kept) == value.shape[axis]:
            return value
        return self.along(
            "slice", value, axis, len(kept), limits=[kept.start, kept.stop, kept.step]
        )

    def permute(self, given: Any, axes: Sequence[int]) -> Value:
        value = self.value(given)
        axes = [axis % len(axes) for axis in axes]
        shape, long = [value.shape[a] for a in axes], [a for a in axes if value.shape[a] > 1]
        if long == sorted(long):
            return self.reshape(value, shape)
        return self.emit("permute", [value], shape, axes=axes)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Value:
        first, *others = values = [self.value(each) for each in parts if math.prod(each.shape)]
        shape = [*first.shape]
        shape[axis] = sum(each.shape[axis] for each in values)
        return self.emit("concatenate", values, shape, axis=axis % len(shape)) if others else first

    def random(self, shape: Sequence[int], p: float | None) -> Any:
        self.draws.append(draw := Draw(tuple(shape), p))
        return torch.full(draw.shape, p) if p in (0, 1) else Random(draw, draw.shape)

    def dropout(self, given: Any, rate: float) -> Value:
        if rate == 1:
            raise UnsupportedError("a dropout that drops everything")
        mask = self.random(given.shape, 1 - rate).mapped(1 / (1 - rate))
        return self.elementwise("mul", given, mask)

    def note(self, given: Any, role: str, fan_in: int = 1, inputs: Any = None) -> None:
        """What a parameter is for, which sets its prior, and any mask on its `inputs`."""
        if not isinstance(given, Value) or given.index in self._of_rows:
            return
        if (node := self.nodes[given.index]).operator != "parameter":
            # It is worked out from one, as under a transpose, pruning or a weight norm.
            for part in map(self.at, node.inputs):
                if math.prod(part.shape) >= math.prod(given.shape) or node.operator in VIEWS:
                    self.note(part, role, fan_in, inputs)
            return
        found = self.roles.setdefault(node.settings["name"], {"role": role, "fan_in": fan_in})
        if (before := self._source(inputs)) is not None and before.operator == "mul":
            for factor in (self._source(self.at(each)) for each in before.inputs):
                if factor is not None and factor.operator == "mask":
                    found["draw"] = factor.settings["site"]

    def _source(self, given: Any) -> Node | None:
        if not isinstance(given, Value):
            return None
        node = self.nodes[given.index]
        return self._source(self.at(node.inputs[0])) if node.operator in VIEWS else node

    def _of_random(self, given: Random) -> Value:
        """A graph's mask is inverted: 0, or 1 over the keep probability. With none, it is 1."""
        draw, slope, level = given.draw, given.slope, given.level
        if draw.probability is None:
            raise UnsupportedError("uniform noise that is no plain mask, as in concrete dropout")
        if draw.mask is None:
            draw.kept = int(not math.isclose(slope, -level))
            site = next(i for i, each in enumerate(self.draws) if each is draw)
            draw.mask = self.emit("mask", [], draw.shape, site=site)
        slope, level = (slope, level) if draw.kept else (-slope, level + slope)
        found = given.view(draw.mask)
        if not math.isclose(slope * draw.keep, 1, rel_tol=1e-6):
            found = self.elementwise("mul", found, slope * draw.keep)
        return self.elementwise("add", found, level) if abs(level) > 1e-9 else found
