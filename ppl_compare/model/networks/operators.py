"""The operators of a graph, written once for NumPy, torch and JAX.

A graph is traced on a single row. Each of its values gains two leading axes here, for the draws and
the rows, and either has the length 1 where the value does not depend on it. So `axis` counts from
the third.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.model.namespace import Array, Namespace

Sizes = Sequence[int]


def reshape(xp: Namespace, a: Array, shape: Sizes) -> Array:
    return a.reshape((*a.shape[:2], *shape))


def expand(xp: Namespace, a: Array, shape: Sizes) -> Array:
    return xp.library.broadcast_to(a, (*a.shape[:2], *shape))


def concatenate(xp: Namespace, *parts: Array, axis: int) -> Array:
    return xp.library.concatenate(_alike(xp, parts), axis=axis + 2)


def linear(xp: Namespace, a: Array, w: Array, b: Array | None = None) -> Array:
    """w is (outputs, inputs), as in torch."""
    sums = matmul(xp, a, w.mT)
    return sums if b is None else sums + reshape(xp, b, [*[1] * (a.ndim - 3), b.shape[-1]])


def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    if b.ndim > 4 or b.shape[1] > 1:
        return a @ b if a.ndim > 3 else (a[:, :, None] @ b)[:, :, 0]
    # One long product is far quicker than one for each row.
    if len(b) == 1:
        return (a.reshape((-1, a.shape[-1])) @ b[0, 0]).reshape((*a.shape[:-1], -1))
    sums = a.reshape((len(a), -1, a.shape[-1])) @ b[:, 0]
    return sums.reshape((len(b), *a.shape[1:-1], -1))


def convolution(
    xp: Namespace, a: Array, w: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Array:
    images = a.reshape((len(a), -1, *a.shape[3:]))
    sums = xp.convolution(images, w[:, 0], stride, padding, dilation, groups)
    return sums.reshape((len(sums), *a.shape[1:3], *sums.shape[2:]))


def max_pool(xp: Namespace, a: Array, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """Over the last axes, which are already padded."""
    for axis, size, step, gap in zip(
        itertools.count(a.ndim - len(kernel)), kernel, stride, dilation
    ):
        span = a.shape[axis] - gap * (size - 1)
        views = [_sliced(a, axis, i * gap, i * gap + span, step) for i in range(size)]
        a = reduce(xp.library.maximum, views)
    return a


def standardise(xp: Namespace, a: Array, axes: Sizes, eps: float) -> Array:
    # XLA is quicker with two axes than with several of length 1.
    last = [*axes] == [a.ndim - 3]
    flat, over = (a.reshape((-1, a.shape[-1])), -1) if last else (a, tuple(i + 2 for i in axes))
    mean = partial(xp.library.mean, axis=over, keepdims=True)
    centred = flat - mean(flat)
    return (centred * xp.rsqrt(mean(centred * centred) + eps)).reshape(a.shape)


def log_softmax(xp: Namespace, a: Array, axis: int) -> Array:
    a = a - _reducing("amax")(xp, a, [axis])
    return a - xp.log(_reducing("sum")(xp, xp.exp(a), [axis]))


def embedding(xp: Namespace, tokens: Array, table: Array) -> Array:
    count = table.shape[2]
    if isinstance(tokens, np.ndarray) and (bad := (tokens < 0) | (tokens >= count)).any():
        raise InputError(
            f"The network has the token ids 0 to {count - 1}, and no {tokens[bad][0]:g}; mend it."
        )
    ids = xp.whole(tokens)
    if len(ids) == 1:
        return table[:, 0][:, ids[0]]
    draws = np.arange(len(table)).reshape(-1, *[1] * (ids.ndim - 1))
    return table[:, 0][draws, ids]


def recurrence(xp: Namespace, *arrays: Array, cell: str) -> Array:
    """One layer in one direction, from x (time, batch, input), torch's four tensors, and a state.

    It gives h at each time, followed for an LSTM by the last c. The rows run along the last axis
    here, so that each gate is one block of memory.
    """
    (x, w, u, b, hidden_b, *state), join = arrays, xp.library.concatenate
    (draws, rows), batch, size = _lead(xp, arrays), x.shape[3], u.shape[-1]
    axes = [draws] * (draws > 1)

    def rows_last(a: Array) -> Array:
        a = xp.library.broadcast_to(a, (*a.shape[:-4], draws, rows, *a.shape[-2:]))
        return a.reshape((*a.shape[:-4], *axes, rows * batch, -1)).mT

    def matrix(*parts: Array) -> Array:
        whole = xp.concatenate(_alike(xp, parts))
        return whole[:, 0] if axes else whole[0, 0]

    def gates(sums: Array) -> list[Array]:
        return [sums[..., at : at + size, :] for at in range(0, sums.shape[-2], size)]

    def gru(previous: tuple[Array], inputs: Array) -> tuple[Array]:
        (r, z, n), (hr, hz, hn) = gates(first @ inputs), gates(second @ join([*previous, one], -2))
        new = xp.tanh(n + xp.sigmoid(r + hr) * hn)
        return (new + xp.sigmoid(z + hz) * (previous[0] - new),)

    def lstm(previous: tuple[Array, Array], inputs: Array) -> tuple[Array, Array]:
        # One tanh serves all the gates, since σ(a) = (1 + tanh(a / 2)) / 2.
        i, f, g, o = gates(xp.tanh(both @ join([previous[0], inputs], -2)))
        c = 0.5 * ((1 + f) * previous[1] + (1 + i) * g)
        return 0.5 * (1 + o) * xp.tanh(c), c

    def plain(previous: tuple[Array], inputs: Array) -> tuple[Array]:
        return (getattr(xp, cell.removeprefix("rnn_"))(both @ join([*previous, inputs], -2)),)

    series = rows_last(xp.library.moveaxis(x, 2, 0))
    ones = xp.library.ones_like(series[..., :1, :])  # a bias is the weight of these
    first, second, one = matrix(w, b[..., None]), matrix(u, hidden_b[..., None]), ones[0]
    both = matrix(u, w, (b + hidden_b)[..., None])
    if cell == "lstm":
        both = both * xp.like(np.repeat([0.5, 0.5, 1, 0.5], size)[:, None], x)
    step: Callable = gru if cell == "gru" else lstm if cell == "lstm" else plain
    last, h = xp.scan(step, tuple(map(rows_last, state)), join([series, ones], -2))
    found = join([h, *(c[None] for c in last[1:])]).mT
    return xp.library.moveaxis(found.reshape((-1, draws, rows, batch, size)), 0, 2)


def _lead(xp: Namespace, parts: Sequence[Array]) -> tuple[int, int]:
    """The draws and the rows. NumPy's own function would fix an exported number of rows."""
    return xp.library.broadcast_shapes(*(part.shape[:2] for part in parts))


def _alike(xp: Namespace, parts: Sequence[Array]) -> list[Array]:
    lead = _lead(xp, parts)
    return [xp.library.broadcast_to(part, (*lead, *part.shape[2:])) for part in parts]


def _sliced(a: Array, axis: int, *limits: int) -> Array:
    return a[(*[slice(None)] * axis, slice(*limits))]


def _reducing(name: str) -> Callable[..., Array]:
    return lambda xp, a, axes: getattr(xp.library, name)(
        a, axis=tuple(axis + 2 for axis in axes), keepdims=True
    )


def _of_library(name: str) -> Callable[..., Array]:
    return lambda xp, *arrays: getattr(xp.library, name)(*arrays)


def _of_namespace(name: str) -> Callable[..., Array]:
    return lambda xp, a: getattr(xp, name)(a)


def _of_python(name: str) -> Callable[..., Array]:
    """A truth is a 0 or a 1."""
    return lambda xp, a, b: xp.like(getattr(operator, name)(a, b), a)


def _gelu(xp: Namespace, a: Array, approximate: str = "none") -> Array:
    if approximate == "none":
        return xp.gelu(a)
    return a * xp.sigmoid(math.sqrt(8 / math.pi) * (a + 0.044715 * a * a * a))


def _elu(
    xp: Namespace, a: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Array:
    return scale * xp.where(a > 0, a, alpha * xp.expm1(input_scale * a.clip(None, 0)))


# These keep the shape of their arguments, and have the names and keywords of torch's own.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{n: _of_namespace(n) for n in ("exp", "expm1", "log", "log1p", "rsqrt", "erf")},
    **{n: _of_namespace(n) for n in ("relu", "tanh", "sigmoid")},
    **{n: _of_library(n) for n in ("abs", "sqrt", "sin", "cos", "sinh", "cosh", "sign")},
    **{n: _of_library(n) for n in ("floor", "trunc", "maximum", "minimum", "remainder")},
    **{n: _of_python(n) for n in ("mul", "eq", "ne", "lt", "le", "gt", "ge")},
    "add": lambda xp, a, b, alpha=1: a + b if alpha == 1 else a + alpha * b,
    "sub": lambda xp, a, b, alpha=1: a - b if alpha == 1 else a - alpha * b,
    "div": lambda xp, a, b, rounding_mode=None: (
        getattr(xp.library, rounding_mode)(a / b) if rounding_mode else a / b
    ),
    "pow": lambda xp, a, *power, exponent=None: a ** (power[0] if power else exponent),
    "neg": lambda xp, a: -a,
    "reciprocal": lambda xp, a: 1 / a,
    "logical_not": lambda xp, a: xp.like(a == 0, a),
    "where": lambda xp, truth, a, b: xp.where(truth != 0, a, b),
    "gelu": _gelu,
    "elu": _elu,
    # Through `relu`, whose corner HMC rounds.
    "leaky_relu": lambda xp, a, negative_slope: (
        negative_slope * a + (1 - negative_slope) * xp.relu(a)
    ),
    "softplus": lambda xp, a, beta=1, threshold=20: xp.softplus(beta * a) / beta,
}
OPERATORS: dict[str, Callable[..., Array]] = {
    **ELEMENTWISE,
    **{name: _reducing(name) for name in ("sum", "mean", "amax", "amin")},
    **{each.__name__: each for each in (reshape, expand, concatenate, linear, matmul, convolution)},
    **{each.__name__: each for each in (max_pool, standardise, log_softmax, embedding, recurrence)},
    "softmax": lambda xp, a, axis: xp.exp(log_softmax(xp, a, axis)),
    "cumsum": lambda xp, a, axis: xp.library.cumsum(a, axis + 2),
    "permute": lambda xp, a, axes: xp.permute(a, (0, 1, *(axis + 2 for axis in axes))),
    "slice": lambda xp, a, axis, limits: _sliced(a, axis + 2, *limits),
    "take": lambda xp, a, axis, index: a[(*[slice(None)] * (axis + 2), np.array(index))],
}
