"""The NumPyro model, generated from the network's table. It alone defines what HMC samples."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpyro
import numpyro.distributions as dist

from ppl_compare.methods.devices import Device
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.namespace import Array


def numpyro_model(bound: BoundModel, x: Array, y: Array, beta: Array = 1.0) -> None:
    """The log joint. The inverse temperature `beta` is below 1 in early warm-up only."""
    u = numpyro.sample("u", dist.Normal().expand([bound.network.size]).to_event(1))
    parameters = {}
    for name, prior in bound.likelihood.priors.items():
        each = getattr(dist, type(prior).__name__)(**vars(prior))
        parameters[name] = numpyro.sample(name, each.expand([bound.likelihood.outputs]).to_event(1))
    parameters |= bound.network.weights(JAX, u)
    numpyro.factor("y", beta * bound.log_likelihood(JAX, parameters, x, y).sum())


def jax_device(device: Device) -> jax.Device:
    try:
        return jax.devices(device.kind)[device.index]
    except (RuntimeError, IndexError):
        raise device.missing("JAX", 'its CUDA build (pip install "jax[cuda12]")') from None


@contextmanager
def running_on(device: jax.Device) -> Iterator[None]:
    """Full single precision and JAX's own defaults, whatever the caller has set."""
    with (
        jax.default_device(device),
        jax.enable_x64(False),
        jax.default_matmul_precision("highest"),  # a GPU would otherwise round products
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),  # a divergent trajectory is simply rejected
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield
