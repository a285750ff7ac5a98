"""The few array functions that the model needs beyond operators, under one set of names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

Array = Any  # a NumPy, torch or JAX array
Elementwise = Callable[[Array], Array]


@dataclass(frozen=True)
class Namespace:
    asarray: Callable[[Any], Array]
    exp: Elementwise
    expm1: Elementwise
    log: Elementwise
    log1p: Elementwise
    lgamma: Elementwise
    where: Callable[[Array, Array, Array], Array]
    log_softmax: Elementwise  # over the last axis
    concatenate: Callable[[list[Array]], Array]  # along the last axis
    rsqrt: Elementwise
    softplus: Elementwise
    relu: Elementwise
    tanh: Elementwise
    sigmoid: Elementwise
    gelu: Elementwise  # the exact form, a Φ(a)
    # (images, weights, kernel, stride, padding); see `Conv`
    convolve: Callable[[Array, Array, int, int, int], Array]
    max_pool: Callable[[Array, int], Array]  # over squares that divide the last two axes


def max_of_squares(h: Array, size: int) -> Array:
    squares = (*h.shape[:-2], h.shape[-2] // size, size, h.shape[-1] // size, size)
    return h.reshape(squares).max((-3, -1))


def _convolve(h: Array, w: Array, kernel: int, stride: int, padding: int) -> Array:
    h = np.pad(h, [(0, 0)] * (h.ndim - 2) + [(padding, padding)] * 2)
    windows = sliding_window_view(h, (kernel, kernel), (-2, -1))[..., ::stride, ::stride, :, :]
    # With the rows last, the copy and the pooling that follows both run along memory.
    patches = np.moveaxis(windows, (-5, -2, -1, -4, -3, -6), range(-6, 0))
    sums = w.mT @ patches.reshape(*patches.shape[:-6], w.shape[-2], -1)
    return np.moveaxis(sums.reshape(*sums.shape[:-1], *patches.shape[-3:]), -1, -4)


NUMPY = Namespace(
    asarray=np.asarray,
    exp=np.exp,
    expm1=np.expm1,
    log=np.log,
    log1p=np.log1p,
    lgamma=special.gammaln,
    where=np.where,
    log_softmax=lambda a: special.log_softmax(a, axis=-1),
    concatenate=lambda parts: np.concatenate(parts, axis=-1),
    rsqrt=lambda a: a**-0.5,
    softplus=lambda a: np.logaddexp(a, 0),
    relu=lambda a: np.maximum(a, 0),
    tanh=np.tanh,
    sigmoid=special.expit,
    gelu=lambda a: a * special.ndtr(a),
    convolve=_convolve,
    max_pool=max_of_squares,
)
