"""Underdamped Langevin dynamics with no Metropolis test, compiled.

The integrator is BAOAB (Leimkuhler and Matthews 2013), whose positions are exact for a Gaussian at
any stable step. Friction acts once in a few steps, for random numbers cost as much as a gradient.
The step follows the fastest oscillation. Whoever uses the draws must measure the step's error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.methods.kernels import surrogate
from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.methods.sampling import starts
from ppl_compare.methods.sampling.cost import OPTIMISER_STEPS
from ppl_compare.methods.sampling.density import CHECK_STEP, Density
from ppl_compare.methods.sampling.transition import fastest_oscillation
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import Array
from ppl_compare.parallel import thread_map

ROOM = 16  # stretches in one call
LONGEST_STRETCH = 200  # steps, after which the step size is set again
PHASE = 1.0  # step × frequency; leapfrog is unstable above 2
LEAST_FREQUENCY = 20.0  # longer steps would round a ReLU's corner beyond recognition
FRICTION = 1.0  # the prior's own frequency
BLOCK_TIME, BLOCK_STEPS = 0.2, 32  # the longest that the momentum goes without friction
RELAXATION = 0.97  # of the frequency from one stretch to the next, while it is found lower
WARM_SDS = 5  # of the kinetic energy, above its mean
HOT = 3.0  # times that: a stretch that has blown up
FIRST_ROUNDS, ROUNDS = 8, 2  # of power iteration, before a stretch


class LangevinState(NamedTuple):
    z: Array
    momentum: Array
    direction: Array  # of the fastest oscillation
    frequency: Array  # 0 while it is unknown

    @classmethod
    def at(cls, z: np.ndarray, rng: np.random.Generator) -> Self:
        momentum = rng.standard_normal(len(z), np.float32)
        return cls(z, momentum, momentum / np.linalg.norm(momentum), np.float32(0))


class Stretches(NamedTuple):
    """The next `count` stretches. Entries after those are ignored."""

    count: Array
    seeds: Array  # two 32-bit words for each
    betas: Array  # inverse temperatures of the likelihood
    steps: Array  # in each
    phase: Array
    rounding: Array


class Trace(NamedTuple):
    """At the end of each stretch; for several chains, (chain, stretch, ...)."""

    values: Array  # u, then the likelihood's parameters
    log_likelihood: Array
    step_size: Array
    diverging: Array  # it blew up, and was taken back


@dataclass(frozen=True, eq=False)
class Langevin:
    density: Density
    smoothed: Callable  # the surrogate

    @classmethod
    def of(cls, density: Density) -> Self:
        def gradient(smoothed: Callable, z: np.ndarray) -> np.ndarray:
            walker = LangevinState.at(z, np.random.default_rng(0))._replace(frequency=np.float32(1))
            return cls(density, smoothed)._run(walker, np.zeros((1, 2)), np.ones(1), 0, CHECK_STEP)[
                2
            ]

        smoothed = density.fastest(gradient)
        # No Metropolis test would notice a miscompiled gradient.
        if smoothed is surrogate.plain and not density.is_right(smoothed, gradient):
            raise InputError("JAX gives this model a wrong gradient here; use another version.")
        return cls(density, smoothed)

    def start(
        self, rng: np.random.Generator, given: np.ndarray | None, steps: int = OPTIMISER_STEPS
    ) -> np.ndarray:
        """In the sampler's coordinates: the `given` z, or else so many `steps` from the prior."""
        if given is None:
            return starts.optimised(self.density, self.smoothed, rng, steps)
        return self.density.packed(given)

    def advance(
        self,
        walkers: Sequence[LangevinState],
        rngs: Sequence[np.random.Generator],
        stretches: int,
        steps: int,
        phases: Sequence[float] = (PHASE,),
        betas: np.ndarray | float = 1.0,
    ) -> tuple[list[LangevinState], Trace]:
        """All the chains, after so many `stretches` of so many `steps`.

        They take the `phases` in turn. Each stretch may have its own inverse temperature.
        """
        seeds = [rng.integers(2**32, size=(stretches, 2)) for rng in rngs]
        each_beta = np.broadcast_to(betas, stretches)

        def moved(index: int) -> tuple[LangevinState, list[np.ndarray]]:
            walker, phase, traces = walkers[index], phases[index % len(phases)], []
            for first in range(0, stretches, ROOM):
                some = slice(first, first + ROOM)
                walker, trace, _ = self._run(
                    walker, seeds[index][some], each_beta[some], steps, phase
                )
                traces.append(trace)
            return walker, [np.concatenate(rows)[:stretches] for rows in zip(*traces, strict=True)]

        after, traces = zip(*thread_map(moved, range(len(walkers))), strict=True)
        return [*after], Trace(*map(np.stack, zip(*traces, strict=True)))

    def _run(
        self, walker: LangevinState, seeds: np.ndarray, betas: np.ndarray, steps: int, phase: float
    ) -> tuple[LangevinState, Trace, np.ndarray]:
        stretches = Stretches(
            np.int32(len(betas)),
            np.resize(seeds, (ROOM, 2)).astype(np.uint32),
            np.resize(betas, ROOM).astype(np.float32),
            np.int32(steps),
            np.float32(phase),
            np.float32(self.density.rounding),
        )
        program = _compiled(self.density.problem.bound, self.smoothed)
        return self.density.run(program, walker, stretches)


@lru_cache(maxsize=16)
def _compiled(
    bound: BoundModel, smoothed: Callable
) -> Callable[..., tuple[LangevinState, Trace, Array]]:
    return jax.jit(partial(_run, bound, smoothed))


def _run(
    bound: BoundModel, smoothed: Callable, target: Target, walker: LangevinState, plan: Stretches
) -> tuple[LangevinState, Trace, Array]:
    """The last of these is the gradient at the start of the last stretch."""

    def stretch(
        index: Array, state: tuple[LangevinState, Trace, Array]
    ) -> tuple[LangevinState, Trace, Array]:
        def gradient(step: Array) -> Callable[[Array], Array]:
            return jax.grad(smoothed(bound, target, plan.betas[index], plan.rounding * step))

        (z, momentum, direction, known), trace, _ = state
        step = plan.phase / jnp.where(known > 0, known, 100)
        rounds = jnp.where(known > 0, ROUNDS, FIRST_ROUNDS)
        direction, found, slope = fastest_oscillation(gradient(step), z, direction, step, rounds)
        frequency = jnp.maximum(jnp.fmax(found, RELAXATION * known), LEAST_FREQUENCY)
        step = plan.phase / frequency
        # A descent gives off more heat than friction takes. At rest, this bound is not met.
        warmest = len(z) + WARM_SDS * (2 * len(z)) ** 0.5 + WARM_SDS**2
        momentum *= jnp.minimum(1, jnp.sqrt(warmest / (momentum * momentum).sum()))
        key = jax.random.wrap_key_data(plan.seeds[index], impl="threefry2x32")
        there, after = _baoab(gradient(step), z, momentum, step, plan.steps, key)
        sound = (after * after).sum() < HOT * warmest
        z, momentum = jnp.where(sound, there, z), jnp.where(sound, after, -momentum)
        kicked = jnp.where(sound, z - 0.5 * step * momentum, z)  # BAOAB is exact there, not here
        row = Trace(*_values(bound, target, kicked), step, ~sound)
        trace = jax.tree.map(lambda rows, one: rows.at[index].set(one), trace, row)
        return (
            LangevinState(z, momentum, direction, jnp.where(sound, 1, 2) * frequency),
            trace,
            slope,
        )

    blank = (jnp.zeros(ROOM, kind) for kind in (jnp.float32, jnp.float32, bool))
    trace = Trace(jnp.zeros((ROOM, len(walker.z))), *blank)
    return jax.lax.fori_loop(0, plan.count, stretch, (walker, trace, walker.z))


def _baoab(
    gradient: Callable[[Array], Array],
    z: Array,
    momentum: Array,
    step: Array,
    steps: Array,
    key: Array,
) -> tuple[Array, Array]:
    """Both z and the momentum are those of the middle of a step, where friction acts."""
    longest = jnp.clip(BLOCK_TIME / step, 1, BLOCK_STEPS)

    def drift_kick_drift(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        z = state[0] + 0.5 * step * state[1]
        momentum = state[1] - step * gradient(z)
        return z + 0.5 * step * momentum, momentum

    def block(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, momentum, done = state
        noise = jax.random.normal(jax.random.fold_in(key, done), (len(z) + 1,))
        # Blocks vary in length, or an oscillation could keep time with them and never be damped.
        count = jnp.ceil(longest / (1 + jnp.abs(noise[-1]))).astype(jnp.int32)
        count = jnp.minimum(count, steps - done)
        kept = jnp.exp(-FRICTION * step * count)
        momentum = kept * momentum + jnp.sqrt(-jnp.expm1(-2 * FRICTION * step * count)) * noise[:-1]
        return *jax.lax.fori_loop(0, count, drift_kick_drift, (z, momentum)), done + count

    start = z, momentum, jnp.zeros((), jnp.int32)
    return jax.lax.while_loop(lambda state: state[2] < steps, block, start)[:2]


def _values(bound: BoundModel, target: Target, z: Array) -> tuple[Array, Array]:
    (x, y, coordinates), likelihood = target, bound.likelihood
    u, logs, f = coordinates.unpack(JAX, bound, z, lambda weights: bound.f(JAX, weights, x))
    fit = likelihood.log_prob(JAX, f, y, likelihood.split(own := jnp.exp(logs))).sum()
    return jnp.concatenate([u, own]), fit
