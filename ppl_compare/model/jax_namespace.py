"""The array namespace in JAX."""

from functools import partial

import jax
import jax.numpy as jnp

from ppl_compare.model.namespace import Array, Namespace, max_of_squares


def _convolve(h: Array, w: Array, kernel: int, stride: int, padding: int) -> Array:
    def one(images: Array, weights: Array) -> Array:
        filters = weights.T.reshape(-1, images.shape[1], kernel, kernel)
        return jax.lax.conv_general_dilated(images, filters, [stride] * 2, [(padding, padding)] * 2)

    return jnp.vectorize(one, signature="(n,c,h,w),(p,o)->(n,o,i,j)")(h, w)


JAX = Namespace(
    asarray=jnp.asarray,
    exp=jnp.exp,
    expm1=jnp.expm1,
    log=jnp.log,
    log1p=jnp.log1p,
    lgamma=jax.lax.lgamma,
    where=jnp.where,
    log_softmax=jax.nn.log_softmax,
    concatenate=partial(jnp.concatenate, axis=-1),
    rsqrt=jax.lax.rsqrt,
    softplus=jax.nn.softplus,
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    gelu=partial(jax.nn.gelu, approximate=False),
    convolve=_convolve,
    max_pool=max_of_squares,
)
