"""The energy that HMC's trajectories follow: the exact one, up to a constant, as corners sharpen.

`compiled` is the one way to the LLVM kernels. Only proposals use them, so they bear on HMC's speed
and not on what it samples.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl_compare.methods.kernels.coordinates import Coordinates
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.layers import Layers

UNITS = {"relu": "ramp", "tanh": "tanh"}
MOST_OUTPUTS = 10
MOST_UNITS_IN_ONE_CALL = 128  # longer vectors are slow to compile, and the loops then dominate
Energy = Callable[[Array], Array]


class Target(NamedTuple):
    x: Array
    y: Array
    coordinates: Coordinates


def plain(
    bound: BoundModel, target: Target, beta: Array, corner: Array, xp: Namespace = JAX
) -> Energy:
    """For any model, at the inverse temperature `beta`, with ReLUs rounded over `corner`."""
    smooth = _rounded(xp, corner)
    return _energy(xp, bound, target, beta, lambda weights: bound.f(smooth, weights, target.x))


def _ramp(a: Array) -> Array:
    """0 below a = 0, a²/2 up to a = 1, and a − 1/2 from there."""
    slope = a.clip(0, 1)
    return slope * (slope * -0.5 + a)


_jax_ramp = jax.custom_jvp(_ramp)
_jax_ramp.defjvps(lambda tangent, _, a: tangent * a.clip(0, 1))


def _rounded(xp: Namespace, corner: Array) -> Namespace:
    """With each ReLU rounded over the width `corner`, so that trajectories keep their energy."""
    unit = _jax_ramp if isinstance(corner, jax.Array) else _ramp
    return replace(xp, relu=lambda a: corner * unit(a / corner + 0.5))


def has_kernels(bound: BoundModel) -> bool:
    """For one hidden layer of ReLU or tanh units, under any likelihood."""
    network = bound.network
    return (
        type(network) is Layers
        and network.activation in UNITS
        and (len(network.conv), len(network.hidden)) == (0, 1)
        and network.outputs <= MOST_OUTPUTS
    )


def compiled(
    bound: BoundModel, target: Target, beta: Array, corner: Array, one_call: bool = True
) -> Energy:
    """`plain`, as two fused loops; or for a Gaussian on one output, as one call."""
    from ppl_compare.methods.kernels import fused, regression

    network: Any = bound.network
    layer = fused.FusedLayer(UNITS[network.activation], len(target.x), *network.widths)
    small = layer.outputs == 1 and layer.hidden <= MOST_UNITS_IN_ONE_CALL
    levelled = target.coordinates.level_step is not None
    if one_call and small and levelled and isinstance(bound.likelihood, Gaussian):
        return regression.energy(network, bound.likelihood, layer, *target, beta, corner)
    packed = layer.pack(target.x)

    def f_of(weights: Weights) -> Array:
        w, b, v = weights["w0"], weights.get("b0", JAX.asarray([0.0] * layer.hidden)), weights["w1"]
        if layer.unit == "ramp":
            w, b, v = w / corner, b / corner + 0.5, v * corner
        return bound.likelihood.to_f(JAX, layer(packed, w, b, v) + weights.get("b1", 0.0))

    return _energy(JAX, bound, target, beta, f_of)


def is_gradient(
    gradient: np.ndarray, z: np.ndarray, bound: BoundModel, target: Target, corner: float
) -> bool:
    """Whether it is `plain`'s at z, by differences in NumPy along itself and two other lines."""
    energy, size = plain(bound, target, 1.0, corner, NUMPY), np.linalg.norm(gradient.astype(float))
    if not 0 < size < np.inf:
        return False
    lines = np.vstack([gradient, np.random.default_rng(0).normal(size=(2, len(z)))])
    lines /= np.linalg.norm(lines, axis=1, keepdims=True)
    slopes = [(energy(z + 1e-5 * line) - energy(z - 1e-5 * line)) / 2e-5 for line in lines]
    return bool(np.allclose(lines @ gradient, slopes, rtol=0, atol=1e-3 * size))


def _energy(
    xp: Namespace, bound: BoundModel, target: Target, beta: Array, f_of: Callable[[Weights], Array]
) -> Energy:
    likelihood = bound.likelihood

    def energy(z: Array) -> Array:
        u, logs, f = target.coordinates.unpack(xp, bound, z, f_of)
        total, own = 0.5 * (u * u).sum(), likelihood.split(xp.exp(logs))
        total -= likelihood.log_prior(xp, logs)
        return total - beta * likelihood.log_prob(xp, f, target.y, own).sum()

    return energy
