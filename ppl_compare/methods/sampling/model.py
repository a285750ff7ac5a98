"""The NumPyro model, generated from the network's table. It alone defines what HMC samples."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.network import NOISE, Network

JAX = Namespace(
    asarray=jnp.asarray,
    exp=jnp.exp,
    log=jnp.log,
    log_softmax=jax.nn.log_softmax,
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    gelu=partial(jax.nn.gelu, approximate=False),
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
