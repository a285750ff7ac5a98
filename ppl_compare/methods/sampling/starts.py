"""Optimised starts: Adam, compiled, on the energy that the samplers follow."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.methods.kernels.surrogate import Target
from ppl_compare.methods.sampling.cost import OPTIMISER_STEPS
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.training.options import units_of_z
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import NUMPY, Array

RATE, CORNER = 0.03, 0.01  # in natural units, and in steps of that size
MOMENTUM, MEMORY = 0.9, 0.99
WIDENING = (3, 12)  # times the usual size of the hidden layers' weights
WIDE_STEPS, WIDE_NOISE = 3_000, 0.05  # at most; as a share of the target's spread


def optimised(
    density: Density, smoothed: Callable, rng: np.random.Generator, steps: int = OPTIMISER_STEPS
) -> np.ndarray:
    """From a dispersed start, in the sampler's coordinates."""
    units = _units(density)
    return _descended(density, smoothed, density.dispersed(rng) * units, RATE * units, steps)


def wide(density: Density, smoothed: Callable, rng: np.random.Generator, steps: int) -> np.ndarray:
    """A z, as a `Joint` takes it, from weights so large that the network can follow fine detail.

    The noise is held low at first. Otherwise it takes the detail, and the weights shrink.
    """
    problem, network, units = density.problem, density.problem.network, _units(density)
    u = rng.normal(size=network.size) * units[: network.size]
    u[: len(network.scales)] = 0
    factor = np.exp(rng.uniform(*np.log(WIDENING)))
    weights = {
        name: values * (1 if name in network.last_layer else factor)
        for name, values in network.weights(NUMPY, u).items()
    }
    logs = problem.likelihood.start(problem.y, WIDE_NOISE)
    z, rates = density.packed(np.r_[network.whitened(weights), logs]), RATE * units
    held = np.where(np.arange(len(z)) < network.size, rates, np.float32(0))
    z = _descended(density, smoothed, z, held, np.clip(steps, OPTIMISER_STEPS, WIDE_STEPS))
    rates[network.size :] /= density.plain.coordinates.stride[network.size :]
    return density.unpacked(_descended(density, smoothed, z, rates, OPTIMISER_STEPS))


def _units(density: Density) -> np.ndarray:
    units = units_of_z(density.problem).astype(np.float32)
    return np.ones_like(units) if density.whitened else units


def _descended(
    density: Density, smoothed: Callable, z: np.ndarray, rates: np.ndarray, steps: int
) -> np.ndarray:
    """Learned scales stay as they are, for their optimum is degenerate."""
    problem, rates = density.problem, rates.copy()
    rates[: len(problem.network.scales)] = 0
    settings = np.int32(steps), np.float32(density.rounding * CORNER)
    found = density.run(_compiled(problem.bound, smoothed), z, rates, *settings)
    return found if np.isfinite(found).all() else z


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
