"""The surrogate's energy and gradient in one compiled call, for the commonest network.

That is regression on one output through one hidden layer. Around the fused loops XLA runs some
thirty small operations a step, which on a few hundred rows take longer than the loops do. Here
they are written out, on vectors that run over the hidden units. The tests hold the result equal
to `surrogate.plain`, and only proposals use it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from ppl_compare.methods.kernels import fused
from ppl_compare.methods.kernels.coordinates import SLOPE_REACH, Coordinates
from ppl_compare.methods.kernels.fused import WIDE, FusedLayer
from ppl_compare.methods.kernels.vectors import Buffer, Program, Sum, Value
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.namespace import Array
from ppl_compare.model.networks.layers import Layers


def energy(
    network: Layers,
    likelihood: Gaussian,
    layer: FusedLayer,
    x: Array,
    y: Array,
    coordinates: Coordinates,
    beta: Array,
    corner: Array,
) -> Callable[[Array], Array]:
    damped = coordinates.damping is not None
    with fused.compiling:
        kernel = _compiled(network, likelihood, layer, damped)
    rows = jnp.stack([y[:, 0], jnp.ones(layer.rows)])
    noise = (likelihood.fixed_noise or [1.0])[0]
    constants = (
        layer.pack(x),
        jnp.pad(rows, ((0, 0), (0, layer.blocks * layer.length - layer.rows))),
        coordinates.damping if damped else jnp.zeros((1, 1)),
        jnp.array([beta, corner, coordinates.level_step[0], noise]),  # type: ignore[index]
    )

    @jax.custom_vjp
    def of(t: Array, constants: tuple) -> Array:
        return with_gradient(t, constants)[0]

    def with_gradient(t: Array, constants: tuple) -> tuple[Array, Array]:
        value, gradient, *_ = kernel(t, jnp.exp(t), *constants)
        return value[0], gradient

    of.defvjp(with_gradient, lambda gradient, weight: (weight * gradient, None))
    return lambda z: of(z * coordinates.stride, constants)


@cache
def _compiled(
    network: Layers, likelihood: Gaussian, layer: FusedLayer, damped: bool
) -> Callable[..., Any]:
    x, w, b, v, f, kept, da = layer.shapes.values()
    t, square = (network.size + likelihood.size,), (layer.inputs if damped else 1,) * 2
    code = Program(
        [t, t, x, (2, f[1]), square, (4,)],
        [(1,), t, w, b, v, f, kept, w, b, v, da, w, (3, layer.inputs)],
    )
    _write(code, network, likelihood, layer, damped)
    return fused.register(code, f"regression {network} {likelihood} {layer} {damped}")


def _write(
    code: Program, network: Layers, likelihood: Gaussian, layer: FusedLayer, damped: bool
) -> None:
    t, exp_t, x, rows, damping, settings = code.arguments
    total, dt, w, b, v, f, kept, dw, db, dv, da, u, trends = code.results
    table, units = network.parameters, layer.hidden
    beta, corner, level_step, noise = (settings.load(1, index) for index in range(4))
    one = code.zeros(1) + 1
    corner, middle = (corner, 0.5) if layer.unit == "ramp" else (one, 0.0)
    scales = [exp_t.load(1, index) if network.scales else one for index in range(2)]
    w_size, b_size = scales[0] * table["w0"].sd / corner, table["b0"].sd / corner
    v_size = scales[1] * table["w1"].sd * corner
    tw, dtw = (each.part(table["w0"].start, *table["w0"].shape) for each in (t, dt))
    ub, uv = (t.load(units, table[name].start) for name in ("b0", "w1"))

    trend = _Trend(code, network, damping, trends, tw, ub, uv) if damped else None
    squares = Sum(ub * ub + uv * uv)
    with code.loop(layer.inputs) as d:
        row = trend.damp(d) if trend else tw.load(units, d, 0)
        squares.add(row * row)
        u.store(row, d, 0)
        w.store(row * w_size, d, 0)
    b.store(ub * b_size + middle, 0)
    v.store(uv * v_size, 0, 0)
    fused.write_forward(code, layer, (x, w, b, v), (f, kept))

    if likelihood.size:
        noise = exp_t.load(1, network.size)
    precision, level = beta / (noise * noise), t.load(1, table["b1"].start) * level_step
    bias_energy, misfit, d_level = _residuals(code, layer, rows, f, level, precision, network)
    value = Sum(0.5 * (squares.value.sum() + misfit) + bias_energy)
    dt.store(d_level * level_step, table["b1"].start)
    if likelihood.size:
        relative = noise * noise * likelihood.noise_prior_sd**-2
        count = beta * layer.rows - 1
        value.add(count * t.load(1, network.size) + 0.5 * relative)
        dt.store(count - misfit + relative, network.size)

    fused.write_backward(code, layer, (x, v, kept, f), (dw, db, dv, da))
    by_scale = Sum(code.zeros(units))
    with code.loop(layer.inputs) as d:
        fit = dw.load(units, d, 0) * w_size
        by_scale.add(fit * u.load(units, d, 0))
        dtw.store(fit + u.load(units, d, 0), d, 0)
    fit = dv.load(units, 0, 0) * v_size
    if network.scales:
        for index, pull in enumerate((by_scale.value, fit * uv)):
            log_scale = t.load(1, index)
            value.add(0.5 * log_scale * log_scale)
            dt.store(pull.sum() + log_scale, index)
    dub, duv = db.load(units, 0) * b_size + ub, fit + uv
    if trend:
        dub, duv = trend.pull_back(dtw, dub, duv)
    dt.store(dub, table["b0"].start)
    dt.store(duv, table["w1"].start)
    total.store(value.value, 0)


def _residuals(
    code: Program,
    layer: FusedLayer,
    rows: Buffer,
    f: Buffer,
    level: Value,
    precision: Value,
    network: Layers,
) -> tuple[Value, Value, Value]:
    """Replace f, which has no bias yet, by the energy's gradient there.

    Returns the bias's prior energy, Σ precision × residual², and the gradient at the level.
    `rows` holds y, and a mask that is 0 on padding.
    """
    outputs, errors, squares = (Sum(code.zeros(WIDE)) for _ in range(3))
    with code.loop(f.shape[1], WIDE) as row:
        outputs.add(f.load(WIDE, 0, row) * rows.load(WIDE, 1, row))
    bias = level - outputs.value.sum() * (1 / layer.rows)
    with code.loop(f.shape[1], WIDE) as row:
        error = (f.load(WIDE, 0, row) + bias - rows.load(WIDE, 0, row)) * rows.load(WIDE, 1, row)
        errors.add(error)
        squares.add(error * error)
        f.store(error, 0, row)
    pull = bias * network.prior.bias_sd**-2
    d_level = pull + precision * errors.value.sum()
    with code.loop(f.shape[1], WIDE) as row:
        through_mean = rows.load(WIDE, 1, row) * (d_level * (1 / layer.rows))
        f.store(f.load(WIDE, 0, row) * precision - through_mean, 0, row)
    return 0.5 * pull * bias, precision * squares.value.sum(), d_level


class _Trend:
    """`coordinates._damp_trend` and its gradient: W − q cᵀ, with q = D (W c) / |c|²."""

    def __init__(
        self,
        code: Program,
        network: Layers,
        damping: Buffer,
        scratch: Buffer,
        w: Buffer,
        ub: Value,
        uv: Value,
    ) -> None:
        self.code, self.damping, self.scratch, self.w, self.uv = code, damping, scratch, w, uv
        self.inputs, self.units = w.shape
        reach = SLOPE_REACH * network.prior.bias_sd
        b = ub * reach
        fall = 1 / (b * b + 1)
        if network.activation == "relu":
            self.slope, self.bend = b * fall.sqrt() + 1, fall * fall.sqrt() * reach
        else:
            self.slope, self.bend = fall, b * fall * fall * (-2 * reach)
        self.c = uv * self.slope
        self.norm = (self.c * self.c).sum()
        self._project(w, into=1)

    def damp(self, d: Value) -> Value:
        return self.w.load(self.units, d, 0) - self.c * self.scratch.load(1, 1, d)

    def pull_back(self, dw: Buffer, dub: Value, duv: Value) -> tuple[Value, Value]:
        """Turn dw into the gradient before the damping, and add c's part to the other two."""
        self._project(dw, into=2)
        dc = Sum(self.code.zeros(self.units))
        with self.code.loop(self.inputs) as d:
            along, q, damped = (self.scratch.load(1, slot, d) for slot in range(3))
            row = dw.load(self.units, d, 0)
            dc.add(self.c * (2 * along * q / self.norm) - row * q)
            dc.add(self.w.load(self.units, d, 0) * (damped * -1.0))
            dw.store(row - self.c * damped, d, 0)
        return dub + dc.value * self.uv * self.bend, duv + dc.value * self.slope

    def _project(self, matrix: Buffer, into: int) -> None:
        """Leave M c in the scratch's first row, and D M c / |c|² in another."""
        with self.code.loop(self.inputs) as d:
            self.scratch.store((matrix.load(self.units, d, 0) * self.c).sum(), 0, d)
        product = Sum(self.code.zeros(self.inputs))
        with self.code.loop(self.inputs) as d:  # D is symmetric
            product.add(self.damping.load(self.inputs, d, 0) * self.scratch.load(1, 0, d))
        self.scratch.store(product.value / self.norm, into, 0)
