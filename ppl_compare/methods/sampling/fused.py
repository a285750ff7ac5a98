"""A network of one hidden layer, and its gradient, as two loops compiled for this processor.

XLA runs each product and each activation as a separate pass over memory. Here they share
registers. Only proposals use this path, so it bears on HMC's speed but not on what it samples.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from numpy.polynomial import Polynomial

from ppl_compare.methods.sampling.vectors import Index, Program, Sum, Value
from ppl_compare.model.namespace import Array

WIDE, NARROW = 16, 8  # rows to a vector, going forward and backward
BLOCK_ROWS = 496  # a block of inputs stays in the first-level cache
MAX_OUTPUTS = 10

_engines: list[Any] = []  # they own the machine code
_compiling = threading.Lock()


def ramp(a: Any) -> Any:
    """0 below a = 0, a²/2 up to a = 1, and a − 1/2 from there: a ReLU with a rounded corner."""
    slope = a.clip(0, 1)
    return slope * (slope * -0.5 + a)


def _tanh(a: Value) -> Value:
    """Lambert's continued fraction, cut after 11 terms; within 1e-5 of tanh everywhere."""
    top, bottom, square = Polynomial([21.0]), Polynomial([1.0]), Polynomial([0, 1.0])
    for odd in range(19, 0, -2):
        top, bottom = odd * top + square * bottom, top
    a = a.clip(-6.3, 6.3)
    squared = a * a

    def horner(polynomial: Polynomial) -> Value:
        highest, following, *rest = (polynomial.coef / top.coef[0])[::-1]
        total = squared * highest + following
        for coefficient in rest:
            total = total * squared + coefficient
        return total

    return a * horner(bottom) / horner(top)


@dataclass(frozen=True)
class Unit:
    """An activation, by what the forward loop keeps and what both loops make of that."""

    keep: Callable[[Value], Value]
    output: Callable[[Value], Value]
    slope: Callable[[Value], Value]


UNITS = {
    "ramp": Unit(keep=lambda a: a, output=ramp, slope=lambda a: a.clip(0, 1)),
    "tanh": Unit(keep=_tanh, output=lambda h: h, slope=lambda h: h * -1.0 * h + 1.0),
}


@dataclass(frozen=True)
class FusedLayer:
    """`unit(x w + b) v` for arrays of fixed sizes."""

    unit: str
    rows: int
    inputs: int
    hidden: int
    outputs: int

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows / BLOCK_ROWS)

    @property
    def length(self) -> int:
        return math.ceil(self.rows / self.blocks / WIDE) * WIDE

    def pack(self, x: Array) -> Array:
        """(rows, inputs) to (blocks, inputs, length), padded with zeros."""
        padded = jnp.pad(x, ((0, self.blocks * self.length - self.rows), (0, 0)))
        return padded.reshape(self.blocks, self.length, self.inputs).mT

    def __call__(self, packed: Array, w: Array, b: Array, v: Array) -> Array:
        """(rows, outputs), differentiable in w, b and v."""
        with _compiling:
            apply = _differentiable(self)
        return apply(packed, w, b, v)[:, : self.rows].T


@cache
def _differentiable(layer: FusedLayer) -> Callable[..., Array]:
    x, w = (layer.blocks, layer.inputs, layer.length), (layer.inputs, layer.hidden)
    b, v = (layer.hidden,), (layer.hidden, layer.outputs)
    f, kept = (
        (layer.outputs, layer.blocks * layer.length),
        (layer.blocks, layer.hidden, layer.length),
    )
    forward = _register(_forward, layer, [x, w, b, v], [f, kept])
    backward = _register(_backward, layer, [x, v, kept, f], [w, b, v, (3, layer.length)])

    @jax.custom_vjp
    def apply(x: Array, w: Array, b: Array, v: Array) -> Array:
        return forward(x, w, b, v)[0]

    def with_residuals(x: Array, w: Array, b: Array, v: Array) -> tuple[Array, tuple]:
        f, kept = forward(x, w, b, v)
        return f, (x, v, kept)

    apply.defvjp(with_residuals, lambda saved, df: (None, *backward(*saved, df)[:3]))
    return apply


def _register(
    write: Callable[[Program, FusedLayer], None],
    layer: FusedLayer,
    arguments: list[tuple],
    results: list[tuple],
) -> Callable[..., Any]:
    program = Program(arguments, results)
    write(program, layer)
    handler, engine = program.compile()
    _engines.append(engine)
    name = "_".join(map(str, ("ppl_compare", write.__name__, *vars(layer).values())))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return jax.ffi.ffi_call(name, [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in results])


def _forward(code: Program, layer: FusedLayer) -> None:
    (x, w, b, v), (f, kept), unit = code.arguments, code.results, UNITS[layer.unit]
    with code.loop(layer.blocks) as block, code.loop(layer.length, WIDE) as row:
        outputs = [Sum(code.zeros(WIDE)) for _ in range(layer.outputs)]

        def add_units(units: list[Index]) -> None:
            sums = [Sum(b.broadcast(WIDE, j)) for j in units]

            def add_inputs(inputs: list[Index]) -> None:
                for d in inputs:
                    values = x.load(WIDE, block, d, row)
                    for j, total in zip(units, sums, strict=True):
                        total.add(values * w.broadcast(WIDE, d, j))

            code.in_groups(layer.inputs, 2, add_inputs)
            for j, total in zip(units, sums, strict=True):
                saved = unit.keep(total.value)
                kept.store(saved, block, j, row)
                for o, output in enumerate(outputs):
                    output.add(unit.output(saved) * v.broadcast(WIDE, j, o))

        code.in_groups(layer.hidden, 5, add_units)
        for o, output in enumerate(outputs):
            f.store(output.value, o, block * layer.length + row)


def _backward(code: Program, layer: FusedLayer) -> None:
    (x, v, kept, df), (dw, db, dv, da), unit = code.arguments, code.results, UNITS[layer.unit]
    with code.loop(layer.hidden) as j:
        db.store(code.zeros(1), j)
        for o in range(layer.outputs):
            dv.store(code.zeros(1), j, o)
        with code.loop(layer.inputs) as d:
            dw.store(code.zeros(1), d, j)

    def through_unit(block: Value, slot: int, j: Index) -> None:
        """Sum db and dv of unit j over a block, and leave its pre-activation's gradient in da."""
        bias, *outgoing = (Sum(code.zeros(WIDE)) for _ in range(1 + layer.outputs))
        weights = [v.broadcast(WIDE, j, o) for o in range(layer.outputs)]
        with code.loop(layer.length, WIDE) as row:
            saved = kept.load(WIDE, block, j, row)
            errors = [df.load(WIDE, o, block * layer.length + row) for o in range(layer.outputs)]
            first, *rest = (error * weight for error, weight in zip(errors, weights, strict=True))
            gradient = sum(rest, first) * unit.slope(saved)
            for total, error in zip(outgoing, errors, strict=True):
                total.add(unit.output(saved) * error)
            bias.add(gradient)
            da.store(gradient, slot, row)
        db.add_lanes(bias.value, j)
        for o, total in enumerate(outgoing):
            dv.add_lanes(total.value, j, o)

    def into_weights(block: Value, units: list[Index], inputs: list[Index]) -> None:
        sums = [[Sum(code.zeros(NARROW)) for _ in units] for _ in inputs]
        with code.loop(layer.length, NARROW) as row:
            gradients = [da.load(NARROW, slot, row) for slot in range(len(units))]
            for d, totals in zip(inputs, sums, strict=True):
                values = x.load(NARROW, block, d, row)
                for gradient, total in zip(gradients, totals, strict=True):
                    total.add(gradient * values)
        for d, totals in zip(inputs, sums, strict=True):
            for j, total in zip(units, totals, strict=True):
                dw.add_lanes(total.value, d, j)

    with code.loop(layer.blocks) as block:

        def add_units(units: list[Index]) -> None:
            for slot, j in enumerate(units):
                through_unit(block, slot, j)
            code.in_groups(layer.inputs, 4, lambda inputs: into_weights(block, units, inputs))

        code.in_groups(layer.hidden, 3, add_units)
