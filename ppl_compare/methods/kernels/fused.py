"""A network of one hidden layer, and its gradient, as two loops compiled for this processor.

XLA runs each product and each activation as a separate pass over memory. Here they share
registers. Only proposals use this path, so it bears on HMC's speed but not on what it samples.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from ppl_compare.methods.kernels.vectors import (
    Buffer,
    Index,
    Program,
    Sum,
    Value,
    has_wide_registers,
)
from ppl_compare.model.namespace import Array

WIDE, NARROW = 16, 8  # rows to a vector, going forward and backward
BLOCK_ROWS = 496  # a block of inputs stays in the first-level cache
UNITS_AT_ONCE = 3  # going backward; with four inputs at once, their sums fill the registers

_engines: list[Any] = []  # they own the machine code
compiling = threading.Lock()


def _tanh(a: Value) -> Value:
    """A minimax ratio of polynomials, within 2e-6 of tanh everywhere."""
    a = a.clip(-7, 7)
    square = a * a
    top = ((square * 0.027607758 + 15.995688) * square + 864.22411) * square + 7024.9446
    bottom = ((square + 148.03106) * square + 3205.7781) * square + 7024.9749
    return a * top / bottom


@dataclass(frozen=True)
class Unit:
    """An activation, by what the forward loop keeps and what both loops make of that."""

    keep: Callable[[Value], Value]
    output: Callable[[Value], Value]
    slope: Callable[[Value], Value]
    # (kept, error) to error × slope and error × output, in fewer operations than apart
    both: Callable[[Value, Value], tuple[Value, Value]]


def _ramp(a: Value) -> Value:
    slope = a.clip(0, 1)
    return slope * (slope * -0.5 + a)


def _ramp_both(a: Value, error: Value) -> tuple[Value, Value]:
    slope = a.clip(0, 1)
    return error * slope, error * slope * (slope * -0.5 + a)


def _tanh_both(h: Value, error: Value) -> tuple[Value, Value]:
    return error - error * h * h, error * h


UNITS = {
    "ramp": Unit(keep=lambda a: a, output=_ramp, slope=lambda a: a.clip(0, 1), both=_ramp_both),
    "tanh": Unit(
        keep=_tanh, output=lambda h: h, slope=lambda h: h * -1.0 * h + 1.0, both=_tanh_both
    ),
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

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays that the two loops read and write."""
        return {
            "x": (self.blocks, self.inputs, self.length),
            "w": (self.inputs, self.hidden),
            "b": (self.hidden,),
            "v": (self.hidden, self.outputs),
            "f": (self.outputs, self.blocks * self.length),
            "kept": (self.blocks, self.hidden, self.length),
            "da": (UNITS_AT_ONCE, self.length),
        }

    def pack(self, x: Array) -> Array:
        """(rows, inputs) to (blocks, inputs, length), padded with zeros."""
        padded = jnp.pad(x, ((0, self.blocks * self.length - self.rows), (0, 0)))
        return padded.reshape(self.blocks, self.length, self.inputs).mT

    def __call__(self, packed: Array, w: Array, b: Array, v: Array) -> Array:
        """(rows, outputs), differentiable in w, b and v."""
        with compiling:
            apply = _differentiable(self)
        return apply(packed, w, b, v)[:, : self.rows].T


@cache
def _differentiable(layer: FusedLayer) -> Callable[..., Array]:
    x, w, b, v, f, kept, da = layer.shapes.values()
    code = Program([x, w, b, v], [f, kept])
    write_forward(code, layer, code.arguments, code.results)
    forward = register(code, f"forward {layer}")
    code = Program([x, v, kept, f], [w, b, v, da])
    write_backward(code, layer, code.arguments, code.results)
    backward = register(code, f"backward {layer}")

    @jax.custom_vjp
    def apply(x: Array, w: Array, b: Array, v: Array) -> Array:
        return forward(x, w, b, v)[0]

    def with_residuals(x: Array, w: Array, b: Array, v: Array) -> tuple[Array, tuple]:
        f, kept = forward(x, w, b, v)
        return f, (x, v, kept)

    apply.defvjp(with_residuals, lambda saved, df: (None, *backward(*saved, df)[:3]))
    return apply


def register(code: Program, description: str) -> Callable[..., Any]:
    """The program as a JAX function. Programs with one description must be interchangeable."""
    handler, engine = code.compile()
    _engines.append(engine)
    name = f"ppl_compare_{hashlib.sha256(description.encode()).hexdigest()[:16]}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    results = [jax.ShapeDtypeStruct(buffer.shape, jnp.float32) for buffer in code.results]
    return jax.ffi.ffi_call(name, results)


def write_forward(
    code: Program, layer: FusedLayer, reads: Sequence[Buffer], writes: Sequence[Buffer]
) -> None:
    (x, w, b, v), (f, kept), unit = reads, writes, UNITS[layer.unit]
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

        code.in_groups(layer.hidden, 10 if has_wide_registers() else 5, add_units)
        for o, output in enumerate(outputs):
            f.store(output.value, o, block * layer.length + row)


def write_backward(
    code: Program, layer: FusedLayer, reads: Sequence[Buffer], writes: Sequence[Buffer]
) -> None:
    (x, v, kept, df), (dw, db, dv, da), unit = reads, writes, UNITS[layer.unit]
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
            if layer.outputs == 1:
                gradient, *terms = unit.both(saved, errors[0])
            else:
                first, *rest = (e * weight for e, weight in zip(errors, weights, strict=True))
                gradient = sum(rest, first) * unit.slope(saved)
                terms = [unit.output(saved) * error for error in errors]
            for total, term in zip(outgoing, terms, strict=True):
                total.add(term)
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

        code.in_groups(layer.hidden, UNITS_AT_ONCE, add_units)

    if layer.outputs == 1:  # the outgoing weight is the same for all rows, so it was left till now
        with code.loop(layer.hidden) as j:
            db.store(db.load(1, j) * v.load(1, j, 0), j)
            with code.loop(layer.inputs) as d:
                dw.store(dw.load(1, d, j) * v.load(1, j, 0), d, j)
