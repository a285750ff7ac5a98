"""Exact Markov transitions, compiled.

A ReLU's corner makes the energy error of a trajectory grow with its length. So NumPyro's HMC
kernel moves on a surrogate posterior whose corners are rounded, and a second Metropolis test,
against the NumPyro model itself, corrects for the difference. The kernel is reversible for the
surrogate, so the pair leaves the true posterior invariant (delayed acceptance), whatever the
surrogate is.
"""

import dataclasses
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro.handlers import block
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from ppl_compare.methods.sampling import fused, regression
from ppl_compare.methods.sampling.coordinates import Coordinates
from ppl_compare.methods.sampling.model import JAX, numpyro_model
from ppl_compare.model.namespace import Array
from ppl_compare.model.network import NOISE, Network, Weights

DIVERGENT_ENERGY = 1_000  # as in NumPyro and Stan

_tracing = threading.Lock()  # NumPyro's handlers belong to the whole process


class Target(NamedTuple):
    x: Array
    y: Array
    coordinates: Coordinates


class Point(NamedTuple):
    """A position, and what the NumPyro model makes of it."""

    z: Array
    energy: Array  # minus the log density, at the current heat
    log_likelihood: Array
    values: Array  # u, then any learned noise


class Moves(NamedTuple):
    """What to do in the next `count` transitions. Entries after those are ignored."""

    count: Array
    seeds: Array  # two 32-bit words for each
    lengths: Array
    step: Array
    corner: Array  # the width over which the surrogate rounds a ReLU
    heat: Array
    probing: Array  # rounds of power iteration to spend on the frequency, at the last point


class Draws(NamedTuple):
    values: Array
    log_likelihood: Array
    acceptance_rate: Array
    diverging: Array
    n_steps: Array


class Outcome(NamedTuple):
    point: Point
    draws: Draws  # one for each entry of the moves
    direction: Array  # of the fastest oscillation
    frequency: Array  # of that oscillation; leapfrog is stable while step × frequency < 2


@lru_cache(maxsize=16)
def compiled(network: Network, on_cpu: bool) -> Callable[[Target, Point, Array, Moves], Outcome]:
    return jax.jit(partial(_run, network, on_cpu))


def exact_point(network: Network, target: Target, heat: Array, z: Array) -> Point:
    x, y, coordinates = target
    u, log_noise, f = coordinates.unpack(network, z, lambda w: network.forward(JAX, w, x))
    sites = {"u": u} if log_noise is None else {"u": u, NOISE: log_noise}
    noise = None if log_noise is None else jnp.exp(log_noise)
    with _tracing, block():  # the caller's own handlers must not change the model
        energy = potential_energy(numpyro_model, (network, x, y, heat), {}, sites)
    return Point(
        z,
        energy,
        network.log_likelihood(JAX, f, y, noise).sum(),
        u if noise is None else jnp.concatenate([u, noise]),
    )


def surrogate(
    network: Network, target: Target, heat: Array, corner: Array, on_cpu: bool = True
) -> Callable:
    """The energy that trajectories follow: the exact one, up to a constant, as `corner` → 0."""
    layer = fused.layer_for(network, len(target.x)) if on_cpu else None
    if layer and regression.applies(layer, target.coordinates):
        return regression.energy(network, layer, *target, heat, corner)
    forward = _rounded_forward(network, layer, target.x, corner)

    def energy(z: Array) -> Array:
        u, log_noise, f = target.coordinates.unpack(network, z, forward)
        total, noise = 0.5 * (u * u).sum(), None
        if log_noise is not None:
            noise = jnp.exp(log_noise)
            total -= network.log_noise_prior(JAX, log_noise)
        return total - heat * network.log_likelihood(JAX, f, target.y, noise).sum()

    return energy


def _rounded_forward(
    network: Network, layer: fused.FusedLayer | None, x: Array, corner: Array
) -> Callable[[Weights], Array]:
    if layer is None:
        rounded = dataclasses.replace(JAX, relu=lambda a: corner * _ramp(a / corner + 0.5))
        return lambda weights: network.forward(rounded, weights, x)
    packed = layer.pack(x)

    def forward(weights: Weights) -> Array:
        w, b, v = weights["w0"], weights.get("b0", jnp.zeros(layer.hidden)), weights["w1"]
        if layer.unit == "ramp":
            w, b, v = w / corner, b / corner + 0.5, v * corner
        return network.to_outputs(JAX, layer(packed, w, b, v) + weights.get("b1", 0.0))

    return forward


_ramp = jax.custom_jvp(fused.ramp)
_ramp.defjvps(lambda tangent, _, a: tangent * a.clip(0, 1))


def _run(
    network: Network, on_cpu: bool, target: Target, point: Point, direction: Array, moves: Moves
) -> Outcome:
    smooth = jax.jit(surrogate(network, target, moves.heat, moves.corner, on_cpu))
    exact = partial(exact_point, network, target, moves.heat)

    def advance(index: Array, state: tuple[Point, Draws]) -> tuple[Point, Draws]:
        key = jax.random.wrap_key_data(moves.seeds[index], impl="threefry2x32")
        point, draw = _transition(smooth, exact, state[0], key, moves.step, moves.lengths[index])
        return point, jax.tree.map(lambda rows, row: rows.at[index].set(row), state[1], draw)

    room = len(moves.lengths)
    blank = (jnp.zeros(room, kind) for kind in (jnp.float32, jnp.float32, bool, jnp.int32))
    draws = Draws(jnp.zeros((room, len(point.values))), *blank)
    point, draws = jax.lax.fori_loop(0, moves.count, advance, (point, draws))
    return Outcome(point, draws, *_fastest_oscillation(smooth, point.z, direction, moves))


def _transition(
    smooth: Callable, exact: Callable, here: Point, key: Array, step: Array, length: Array
) -> tuple[Point, Draws]:
    proposal_key, test_key = jax.random.split(key)
    initialise, kernel = hmc(smooth, algo="HMC")
    start = initialise(
        here.z,
        num_warmup=0,
        step_size=step,
        trajectory_length=length,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        rng_key=proposal_key,
    )
    end = kernel(start)
    there = exact(end.z)
    error = (there.energy - end.potential_energy) - (here.energy - start.potential_energy)
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    accepted = jnp.log(jax.random.uniform(test_key)) < -error
    point = jax.tree.map(partial(jnp.where, accepted), there, here)
    return point, Draws(
        point.values,
        point.log_likelihood,
        acceptance_rate=end.accept_prob * jnp.minimum(1, jnp.exp(-error)),
        diverging=end.diverging | (error > DIVERGENT_ENERGY),
        n_steps=end.num_steps,
    )


def _fastest_oscillation(
    smooth: Callable, z: Array, guess: Array, moves: Moves
) -> tuple[Array, Array]:
    """Its direction and frequency, by power iteration on differences of the gradient."""
    nudge, gradient = 0.2 * moves.step, jax.grad(smooth)(z)

    def sharpen(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        product = (jax.grad(smooth)(z + nudge * state[0]) - gradient) / nudge
        curvature = jnp.linalg.norm(product)
        return jnp.where(curvature < jnp.inf, product / curvature, guess), curvature

    direction, curvature = jax.lax.fori_loop(0, moves.probing, sharpen, (guess, jnp.zeros(())))
    return direction, jnp.sqrt(curvature)
