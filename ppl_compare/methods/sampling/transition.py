"""Exact Markov transitions, compiled.

A ReLU's corner makes the energy error of a trajectory grow with its length. So NumPyro's HMC
kernel moves on a surrogate posterior whose corners are rounded, and a second Metropolis test,
against the NumPyro model itself, corrects for the difference. The kernel is reversible for the
surrogate, so the pair leaves the true posterior invariant (delayed acceptance), whatever the
surrogate is.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro.handlers import block
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.methods.sampling.model import numpyro_model
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import Array

DIVERGENT_ENERGY = 1_000  # as in NumPyro and Stan

_tracing = threading.Lock()  # NumPyro's handlers belong to the whole process


class Point(NamedTuple):
    """A position, and what the NumPyro model makes of it."""

    z: Array
    energy: Array  # minus the log density, at the current temperature
    log_likelihood: Array
    values: Array  # u, then the likelihood's parameters


class Moves(NamedTuple):
    """What to do in the next `count` transitions. Entries after those are ignored."""

    count: Array
    seeds: Array  # two 32-bit words for each
    lengths: Array
    step: Array
    corner: Array  # the width over which the surrogate rounds a ReLU
    beta: Array  # the inverse temperature of the likelihood
    probing: Array  # rounds of power iteration to spend on the frequency, at the last point


class Draws(NamedTuple):
    values: Array
    log_likelihood: Array
    acceptance_rate: Array
    diverging: Array
    n_steps: Array
    energy: Array  # the Hamiltonian, with the momentum that belongs to the draw


class Outcome(NamedTuple):
    point: Point
    draws: Draws  # one for each entry of the moves
    direction: Array  # of the fastest oscillation
    frequency: Array  # of that oscillation; leapfrog is stable while step × frequency < 2
    gradient: Array  # of the surrogate


Transitions = Callable[[Target, Point, Array, Moves], Outcome]


@lru_cache(maxsize=16)
def compiled(bound: BoundModel, smoothed: Callable) -> Transitions:
    """`smoothed` is `surrogate.plain`, or `surrogate.compiled`."""
    return jax.jit(partial(_run, bound, smoothed))


def exact_point(bound: BoundModel, target: Target, beta: Array, z: Array) -> Point:
    (x, y, coordinates), likelihood = target, bound.likelihood
    u, logs, f = coordinates.unpack(JAX, bound, z, lambda weights: bound.f(JAX, weights, x))
    sites, own = {"u": u, **likelihood.split(logs)}, jnp.exp(logs)
    with _tracing, block():  # the caller's own handlers must not change the model
        energy = potential_energy(numpyro_model, (bound, x, y, beta), {}, sites)
    fit = likelihood.log_prob(JAX, f, y, likelihood.split(own)).sum()
    return Point(z, energy, fit, jnp.concatenate([u, own]))


def _run(
    bound: BoundModel,
    smoothed: Callable,
    target: Target,
    point: Point,
    direction: Array,
    moves: Moves,
) -> Outcome:
    smooth = jax.jit(smoothed(bound, target, moves.beta, moves.corner))
    exact = partial(exact_point, bound, target, moves.beta)

    def advance(index: Array, state: tuple[Point, Draws]) -> tuple[Point, Draws]:
        key = jax.random.wrap_key_data(moves.seeds[index], impl="threefry2x32")
        point, draw = _transition(smooth, exact, state[0], key, moves.step, moves.lengths[index])
        return point, jax.tree.map(lambda rows, row: rows.at[index].set(row), state[1], draw)

    room = len(moves.lengths)
    blank = (
        jnp.zeros(room, kind) for kind in (jnp.float32, jnp.float32, bool, jnp.int32, jnp.float32)
    )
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
    # NumPyro would draw this momentum and not show it, but a rejected move's energy needs it.
    momentum = jax.random.normal(jax.random.split(start.rng_key, 3)[1], here.z.shape)
    end = kernel(start._replace(r=momentum))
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
        energy=point.energy
        + jnp.where(accepted, end.energy - end.potential_energy, 0.5 * momentum @ momentum),
    )


def _fastest_oscillation(
    smooth: Callable, z: Array, guess: Array, moves: Moves
) -> tuple[Array, Array, Array]:
    """Its direction and frequency, by power iteration on differences of the gradient; and that."""
    nudge, gradient = 0.2 * moves.step, jax.grad(smooth)(z)

    def sharpen(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        product = (jax.grad(smooth)(z + nudge * state[0]) - gradient) / nudge
        curvature = jnp.linalg.norm(product)
        return jnp.where(curvature < jnp.inf, product / curvature, guess), curvature

    direction, curvature = jax.lax.fori_loop(0, moves.probing, sharpen, (guess, jnp.zeros(())))
    return direction, jnp.sqrt(curvature), gradient
