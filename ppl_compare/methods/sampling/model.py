"""The NumPyro model, generated from the network's table. It alone defines what HMC samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare.methods.devices import Device
from ppl_compare.model.namespace import Array, Namespace, max_of_squares
from ppl_compare.model.network import NOISE, Network


def _convolve(h: Array, w: Array, kernel: int, stride: int, padding: int) -> Array:
    def one(images: Array, weights: Array) -> Array:
        filters = weights.T.reshape(-1, images.shape[1], kernel, kernel)
        return jax.lax.conv_general_dilated(images, filters, [stride] * 2, [(padding, padding)] * 2)

    return jnp.vectorize(one, signature="(n,c,h,w),(p,o)->(n,o,i,j)")(h, w)


JAX = Namespace(
    asarray=jnp.asarray,
    exp=jnp.exp,
    log=jnp.log,
    log_softmax=jax.nn.log_softmax,
    softplus=jax.nn.softplus,
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    gelu=partial(jax.nn.gelu, approximate=False),
    convolve=_convolve,
    max_pool=max_of_squares,
)


def numpyro_model(network: Network, x: Array, y: Array, heat: Array = 1.0) -> None:
    """The log joint. `heat` tempers the likelihood, and is below 1 in early warm-up only."""
    u = numpyro.sample("u", dist.Normal().expand([network.size]).to_event(1))
    noise = None
    if network.learns_noise:
        prior = dist.HalfNormal(network.model.likelihood.noise_prior_sd)
        noise = numpyro.sample(NOISE, prior.expand([network.outputs]).to_event(1))
    f = network.forward(JAX, network.weights(JAX, u), x)
    numpyro.factor("y", heat * network.log_likelihood(JAX, f, y, noise).sum())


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
