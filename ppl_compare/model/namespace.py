"""The few array functions that the model needs beyond operators, under one set of names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
    # For graphs
    library: Any  # the module, for functions with one name and meaning in all three
    like: Callable[[Any, Array], Array]  # the first, with the type and device of the second
    whole: Elementwise  # as integers, to index with
    erf: Elementwise
    permute: Callable[[Array, tuple[int, ...]], Array]
    # (draw, image, channel, ...), (draw, filter, channel, ...), stride, padding, dilation, groups
    convolution: Callable[..., Array]
    scan: Callable[[Callable, tuple, Array], tuple[tuple, Array]]  # as `scan_by_loop`


def scan_by_loop(
    stack: Callable, step: Callable, state: tuple, inputs: Array
) -> tuple[tuple, Array]:
    """`step(state, input)` along the first axis: the last state, and each state's first part."""
    firsts = [(state := step(state, each))[0] for each in inputs]
    return state, stack(firsts)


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


def _convolution(
    h: Array, w: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    """With the channels last in memory, where a patch is a few long runs to copy."""
    rank, filters = h.ndim - 3, w.shape[1] // groups
    h = np.moveaxis(h, 2, -1)
    if any(padding):
        h = np.pad(h, [(0, 0), (0, 0), *((each, each) for each in padding), (0, 0)])
    h = np.ascontiguousarray(h).reshape(*h.shape[:-1], groups, -1)
    spans = [gap * (size - 1) + 1 for gap, size in zip(dilation, w.shape[3:], strict=True)]
    windows = sliding_window_view(h, spans, tuple(range(2, 2 + rank)))  # type: ignore[call-overload]
    windows = windows[tuple(slice(None, None, each) for each in (1, 1, *stride, 1, 1, *dilation))]
    patches = np.moveaxis(windows, (2 + rank, 3 + rank), (1, -1))
    flat = np.moveaxis(w, 2, -1).reshape(len(w), groups, filters, -1)
    sums = patches.reshape(len(h), groups, -1, flat.shape[-1]) @ flat.mT
    return np.moveaxis(
        sums.swapaxes(1, 2).reshape(len(sums), *windows.shape[1 : 2 + rank], -1), -1, 2
    )


def _sigmoid(a: Array) -> Array:
    """In single precision, NumPy's vectorised exponential is several times quicker than SciPy."""
    if getattr(a, "dtype", None) != np.float32:
        return special.expit(a)
    return 1 / (1 + np.exp(-a.clip(-80, None)))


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
    sigmoid=_sigmoid,
    gelu=lambda a: a * special.ndtr(a),
    convolve=_convolve,
    max_pool=max_of_squares,
    library=np,
    like=lambda values, other: np.asarray(values, other.dtype),
    whole=lambda a: a.astype(int),
    erf=special.erf,
    permute=np.transpose,
    convolution=_convolution,
    scan=partial(scan_by_loop, np.stack),
)
