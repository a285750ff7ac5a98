"""Optimised starts: Adam, compiled, on the energy that the samplers follow."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.methods.sampling.landscape import Landscape
from ppl_compare.methods.sampling.reach import OPTIMISER_STEPS
from ppl_compare.methods.training.starts import natural_units
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import Array

RATE, CORNER = 0.03, 0.01  # in natural units, and in steps of that size
MOMENTUM, MEMORY = 0.9, 0.99


def optimised(
    landscape: Landscape, smoothed: Callable, rng: np.random.Generator, steps: int = OPTIMISER_STEPS
) -> np.ndarray:
    """From a dispersed start. Learned scales keep their draws, for their optimum is degenerate."""
    problem, z = landscape.problem, landscape.dispersed(rng)
    units = np.ones(len(z), np.float32)
    if not landscape.whitened:
        units[: problem.network.size] = np.minimum(natural_units(problem), 1)
    rates = RATE * units
    rates[: len(problem.network.scales)] = 0
    settings = np.int32(steps), np.float32(landscape.rounding * CORNER)
    found = landscape.run(_compiled(problem.bound, smoothed), z * units, rates, *settings)
    return found if np.isfinite(found).all() else z * units


@lru_cache(maxsize=16)
def _compiled(bound: BoundModel, smoothed: Callable) -> Callable[..., Array]:
    return jax.jit(partial(_descend, bound, smoothed))


def _descend(
    bound: BoundModel,
    smoothed: Callable,
    target: Target,
    z: Array,
    rates: Array,
    steps: Array,
    corner: Array,
) -> Array:
    gradient = jax.grad(smoothed(bound, target, 1.0, corner))

    def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, mean, square = state
        slope = gradient(z)
        mean = MOMENTUM * mean + (1 - MOMENTUM) * slope
        square = MEMORY * square + (1 - MEMORY) * slope * slope
        share = jnp.minimum((index + 1) / 20, 1 - index / steps)
        unbiased = jnp.sqrt(1 - MEMORY ** (index + 1)) / (1 - MOMENTUM ** (index + 1))
        return z - rates * share * unbiased * mean / (jnp.sqrt(square) + 1e-8), mean, square

    return jax.lax.fori_loop(0, steps, step, (z, 0 * z, 0 * z))[0]
