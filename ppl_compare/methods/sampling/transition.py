"""One exact Markov transition, compiled.

A ReLU's corner makes the energy error of a trajectory grow with its length. So NumPyro's HMC
kernel moves on a surrogate posterior whose corners are rounded, and a second Metropolis test,
against the NumPyro model itself, corrects for the difference. The kernel is reversible for the
surrogate, so the pair leaves the true posterior invariant (delayed acceptance), whatever the
surrogate is.
"""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from ppl_compare.methods.sampling import fused
from ppl_compare.methods.sampling.coordinates import Coordinates
from ppl_compare.methods.sampling.model import JAX, numpyro_model
from ppl_compare.model.namespace import Array
from ppl_compare.model.network import NOISE, Network, Weights

DIVERGENT_ENERGY = 1_000  # as in NumPyro and Stan


class Target(NamedTuple):
    x: Array
    y: Array
    coordinates: Coordinates


class Move(NamedTuple):
    seed: Array  # two 32-bit words
    step: Array
    length: Array
    corner: Array  # the width over which the surrogate rounds a ReLU
    heat: Array
    probing: Array  # rounds of power iteration to spend on the frequency


class Outcome(NamedTuple):
    z: Array
    u: Array
    noise: Array | None
    log_likelihood: Array
    acceptance: Array
    diverging: Array
    steps: Array
    direction: Array  # of the fastest oscillation
    frequency: Array  # of that oscillation; leapfrog is stable while step × frequency < 2


@lru_cache(maxsize=16)
def compiled(network: Network) -> Callable[[Target, Array, Array, Move], Outcome]:
    return jax.jit(partial(_transition, network))


def exact_energy(network: Network, target: Target, heat: Array, z: Array) -> tuple[Array, tuple]:
    """Minus the NumPyro model's log density at z; then u, the noise and the log-likelihood."""
    x, y, coordinates = target
    u, log_noise, f = coordinates.unpack(network, z, lambda w: network.forward(JAX, w, x))
    sites = {"u": u} if log_noise is None else {"u": u, NOISE: log_noise}
    noise = None if log_noise is None else jnp.exp(log_noise)
    energy = potential_energy(numpyro_model, (network, x, y, heat), {}, sites)
    return energy, (u, noise, network.log_likelihood(JAX, f, y, noise).sum())


def surrogate(network: Network, target: Target, heat: Array, corner: Array) -> Callable:
    """The energy that trajectories follow: the exact one, up to a constant, as `corner` → 0."""
    forward = _rounded_forward(network, target.x, corner)

    def energy(z: Array) -> Array:
        u, log_noise, f = target.coordinates.unpack(network, z, forward)
        total, noise = 0.5 * (u * u).sum(), None
        if log_noise is not None:
            noise = jnp.exp(log_noise)
            total -= network.log_noise_prior(JAX, log_noise)
        return total - heat * network.log_likelihood(JAX, f, target.y, noise).sum()

    return energy


def _rounded_forward(network: Network, x: Array, corner: Array) -> Callable[[Weights], Array]:
    model = network.model
    unit = {"relu": "ramp", "tanh": "tanh"}.get(model.activation)
    fusable = len(model.hidden) == 1 and network.outputs <= fused.MAX_OUTPUTS
    if not (unit and fusable and jax.default_backend() == "cpu"):
        rounded = dataclasses.replace(JAX, relu=lambda a: corner * _ramp(a / corner + 0.5))
        return lambda weights: network.forward(rounded, weights, x)
    layer = fused.FusedLayer(unit, len(x), *network.widths)
    packed = layer.pack(x)

    def forward(weights: Weights) -> Array:
        w, b, v = weights["w0"], weights.get("b0", jnp.zeros(layer.hidden)), weights["w1"]
        if unit == "ramp":
            w, b, v = w / corner, b / corner + 0.5, v * corner
        return layer(packed, w, b, v) + weights.get("b1", 0.0)

    return forward


_ramp = jax.custom_jvp(fused.ramp)
_ramp.defjvps(lambda tangent, _, a: tangent * a.clip(0, 1))


def _transition(
    network: Network, target: Target, z: Array, direction: Array, move: Move
) -> Outcome:
    proposal_key, test_key = jax.random.split(
        jax.random.wrap_key_data(move.seed, impl="threefry2x32")
    )
    smooth = jax.jit(surrogate(network, target, move.heat, move.corner))
    initialise, kernel = hmc(smooth, algo="HMC")
    start = initialise(
        z,
        num_warmup=0,
        step_size=move.step,
        trajectory_length=move.length,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        rng_key=proposal_key,
    )
    end = kernel(start)

    ends = jnp.stack([z, end.z])
    exact, parts = jax.lax.map(partial(exact_energy, network, target, move.heat), ends)
    error = (exact[1] - end.potential_energy) - (exact[0] - start.potential_energy)
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    chosen = (jnp.log(jax.random.uniform(test_key)) < -error).astype(int)
    u, noise, log_likelihood = jax.tree.map(lambda pair: pair[chosen], parts)

    def sharpen(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        nudge = 0.2 * move.step
        product = (jax.grad(smooth)(end.z + nudge * state[0]) - end.z_grad) / nudge
        curvature = jnp.linalg.norm(product)
        return jnp.where(curvature < jnp.inf, product / curvature, direction), curvature

    direction, curvature = jax.lax.fori_loop(0, move.probing, sharpen, (direction, jnp.zeros(())))
    return Outcome(
        z=ends[chosen],
        u=u,
        noise=noise,
        log_likelihood=log_likelihood,
        acceptance=end.accept_prob * jnp.minimum(1, jnp.exp(-error)),
        diverging=end.diverging | (error > DIVERGENT_ENERGY),
        steps=end.num_steps,
        direction=direction,
        frequency=jnp.sqrt(curvature),
    )
