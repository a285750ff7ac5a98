"""The array namespace in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ppl_compare.model.namespace import Array, Namespace, max_of_squares


def _convolve(h: Array, w: Array, kernel: int, stride: int, padding: int) -> Array:
    def one(images: Array, weights: Array) -> Array:
        filters = weights.T.reshape(-1, images.shape[1], kernel, kernel)
        images = images.astype(kind := jnp.result_type(images, filters))
        return jax.lax.conv_general_dilated(
            images, filters.astype(kind), [stride] * 2, [(padding, padding)] * 2
        )

    return jnp.vectorize(one, signature="(n,c,h,w),(p,o)->(n,o,i,j)")(h, w)


def _convolution(
    h: Array, w: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    def one(images: Array, filters: Array) -> Array:
        edges, kind = [(each, each) for each in padding], jnp.result_type(images, filters)
        images, filters = images.astype(kind), filters.astype(kind)
        return jax.lax.conv_general_dilated(
            images, filters, stride, edges, rhs_dilation=dilation, feature_group_count=groups
        )

    if len(w) == 1:
        sums = one(h.reshape(-1, *h.shape[2:]), w[0])
        return sums.reshape(*h.shape[:2], *sums.shape[1:])
    return jax.vmap(one)(jnp.broadcast_to(h, (len(w), *h.shape[1:])), w)


def _scan(step: Callable, state: tuple, inputs: Array) -> tuple[tuple, Array]:
    return jax.lax.scan(lambda *pair: (new := step(*pair), new[0]), state, inputs)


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
    library=jnp,
    like=lambda values, other: jnp.asarray(values, other.dtype),
    whole=lambda a: a.astype(int),
    erf=jax.lax.erf,
    permute=jnp.transpose,
    convolution=_convolution,
    scan=_scan,
)
