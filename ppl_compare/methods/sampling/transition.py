"""Exact Markov transitions, compiled.

A ReLU's corner makes the energy error of a trajectory grow with its length. So NumPyro's leapfrog
integrator moves on a surrogate posterior whose corners are rounded, and the Metropolis test is
against the NumPyro model itself. Leapfrog is reversible and keeps volume on any surrogate, so the
true posterior is invariant.

A trajectory whose energy error is large is tried again with half the step, and so on. Its end is
proposed only if the way back would need as many halvings, which keeps detailed balance (as in
Biron-Lattes et al. 2024). So chains enter and leave regions too sharp for the usual step.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.handlers import block
from numpyro.infer.hmc_util import IntegratorState, velocity_verlet
from numpyro.infer.util import potential_energy

from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import Array

DIVERGENT_ENERGY = 1_000  # as in NumPyro and Stan
LARGE_ERROR = 8  # in energy; such a move is accepted once in 3,000 tries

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
    momenta: Array
    thresholds: Array  # the logarithms of uniform numbers, for the Metropolis tests
    lengths: Array
    step: Array
    rounding: Array  # the width over which the surrogate rounds a ReLU, in steps
    beta: Array  # the inverse temperature of the likelihood
    halvings: Array  # the most that a trajectory's step may have
    probing: Array  # rounds of power iteration to spend on the frequency, at the last point


class Draws(NamedTuple):
    values: Array
    log_likelihood: Array
    acceptance_rate: Array
    diverging: Array  # even at the smallest step
    n_steps: Array
    halvings: Array
    energy: Array  # the Hamiltonian, with the momentum that belongs to the draw


class Outcome(NamedTuple):
    point: Point
    draws: Draws  # one for each entry of the moves
    direction: Array  # of the fastest oscillation
    frequency: Array  # of that oscillation; leapfrog is stable while step × frequency < 2
    gradient: Array  # of the surrogate


class _Trial(NamedTuple):
    """Trajectories go out until one is sound, and then back from its end with each larger step."""

    point: Point  # where the next one starts
    momentum: Array
    level: Array  # its halvings
    chosen: Array  # those of the proposal; -1 while there is none
    error: Array  # the proposal's
    reversible: Array
    steps: Array


Transitions = Callable[[Target, Point, Array, Moves], Outcome]


@lru_cache(maxsize=16)
def compiled(bound: BoundModel, smoothed: Callable) -> Transitions:
    """`smoothed` is `surrogate.plain`, or `surrogate.compiled`."""
    return jax.jit(partial(_run, bound, smoothed))


def numpyro_model(bound: BoundModel, x: Array, y: Array, beta: Array = 1.0) -> None:
    """The log joint, which alone defines what HMC samples. `beta` is below 1 in early warm-up."""
    u = numpyro.sample("u", dist.Normal().expand([bound.network.size]).to_event(1))
    parameters = {}
    for name, prior in bound.likelihood.priors.items():
        each = getattr(dist, type(prior).__name__)(**vars(prior))
        parameters[name] = numpyro.sample(name, each.expand([bound.likelihood.outputs]).to_event(1))
    parameters |= bound.network.weights(JAX, u)
    numpyro.factor("y", beta * bound.log_likelihood(JAX, parameters, x, y).sum())


def exact_point(bound: BoundModel, target: Target, beta: Array, z: Array) -> Point:
    (x, y, coordinates), likelihood = target, bound.likelihood
    u, logs, f = coordinates.unpack(JAX, bound, z, lambda weights: bound.f(JAX, weights, x))
    sites, own = {"u": u, **likelihood.split(logs)}, jnp.exp(logs)
    with _tracing, block():  # the caller's own handlers must not change the model
        energy = potential_energy(numpyro_model, (bound, x, y, beta), {}, sites)
    fit = likelihood.log_prob(JAX, f, y, likelihood.split(own)).sum()
    return Point(z, energy, fit, jnp.concatenate([u, own]))


def fastest_oscillation(
    gradient: Callable[[Array], Array], z: Array, guess: Array, step: Array, rounds: Array
) -> tuple[Array, Array, Array]:
    """Its direction and frequency, by power iteration on differences of the gradient; and that."""
    nudge = 0.2 * step

    # The first round takes the gradient at z itself, so that only one copy is compiled.
    def sharpen(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        direction, _, here = state
        there = gradient(z + jnp.where(index > 0, nudge, 0) * direction)
        here = jnp.where(index > 0, here, there)
        curvature = jnp.linalg.norm(product := (there - here) / nudge)
        usable = (curvature > 0) & (curvature < jnp.inf)
        return jnp.where(usable, product / curvature, guess), curvature, here

    direction, curvature, here = jax.lax.fori_loop(
        0, rounds + 1, sharpen, (guess, jnp.zeros(()), guess)
    )
    return direction, jnp.sqrt(curvature), here


def _run(
    bound: BoundModel,
    smoothed: Callable,
    target: Target,
    point: Point,
    direction: Array,
    moves: Moves,
) -> Outcome:
    def smooth(step: Array) -> Callable[[Array], Array]:
        return smoothed(bound, target, moves.beta, moves.rounding * step)

    def trajectory(
        here: Point, momentum: Array, length: Array, level: Array
    ) -> tuple[Point, Array, Array]:
        steps = jnp.maximum(jnp.ceil(length / moves.step), 1).astype(jnp.int32) << level
        z, momentum = _leapfrog(smooth(moves.step / 2**level), here.z, momentum, length, steps)
        return exact_point(bound, target, moves.beta, z), -momentum, steps

    def advance(index: Array, state: tuple[Point, Draws]) -> tuple[Point, Draws]:
        along = partial(trajectory, length=moves.lengths[index])
        point, draw = transition(
            along, state[0], moves.momenta[index], moves.thresholds[index], moves.halvings
        )
        return point, jax.tree.map(lambda rows, row: rows.at[index].set(row), state[1], draw)

    room = len(moves.lengths)
    kinds = (jnp.float32, jnp.float32, bool, jnp.int32, jnp.int32, jnp.float32)
    draws = Draws(jnp.zeros((room, len(point.values))), *(jnp.zeros(room, kind) for kind in kinds))
    point, draws = jax.lax.fori_loop(0, moves.count, advance, (point, draws))
    gradient = jax.grad(smooth(moves.step))
    probed = fastest_oscillation(gradient, point.z, direction, moves.step, moves.probing)
    return Outcome(point, draws, *probed)


def transition(
    trajectory: Callable[..., tuple[Point, Array, Array]],
    here: Point,
    momentum: Array,
    threshold: Array,
    most: Array,
) -> tuple[Point, Draws]:
    """`trajectory(point, momentum, level=)` is an involution, and also counts its steps."""

    def attempt(trial: _Trial) -> _Trial:
        there, after, steps = trajectory(trial.point, trial.momentum, level=trial.level)
        kinetic = 0.5 * ((after - trial.momentum) * (after + trial.momentum)).sum()
        error = jnp.nan_to_num(there.energy - trial.point.energy + kinetic, nan=jnp.inf)
        sound, going_out = jnp.abs(error) < LARGE_ERROR, trial.chosen < 0
        proposal = _Trial(there, after, 0, trial.level, error, True, trial.steps + steps)
        again = trial._replace(
            level=trial.level + 1, reversible=going_out | ~sound, steps=trial.steps + steps
        )
        found = going_out & (sound | (trial.level == most))
        return jax.tree.map(partial(jnp.where, found), proposal, again)

    none = jnp.zeros((), jnp.int32)
    trial = jax.lax.while_loop(
        lambda trial: trial.reversible & (trial.level != trial.chosen),
        attempt,
        _Trial(here, momentum, none, none - 1, jnp.zeros(()), jnp.ones((), bool), none),
    )
    accepted = trial.reversible & (threshold < -trial.error)
    point, last = jax.tree.map(partial(jnp.where, accepted), trial[:2], (here, momentum))
    return point, Draws(
        point.values,
        point.log_likelihood,
        acceptance_rate=trial.reversible * jnp.exp(-jnp.maximum(trial.error, 0)),
        diverging=trial.error > DIVERGENT_ENERGY,
        n_steps=trial.steps,
        halvings=trial.chosen,
        energy=point.energy + 0.5 * (last * last).sum(),
    )


def _leapfrog(
    energy: Callable[[Array], Array], z: Array, momentum: Array, length: Array, steps: Array
) -> tuple[Array, Array]:
    _, update = velocity_verlet(energy, lambda _, r: 0.5 * (r * r).sum())

    # A first step of no size takes the gradient, so that only one copy is compiled.
    def step(index: Array, state: IntegratorState) -> IntegratorState:
        return update(jnp.where(index > 0, length / steps, 0), None, state)

    start = IntegratorState(z, momentum, jnp.zeros(()), jnp.zeros_like(z))
    return jax.lax.fori_loop(0, steps + 1, step, start)[:2]
