"""Each of torch's ATen operators in terms of a graph's. To support another, add it to `READERS`.

A reader takes the builder, the shape of the result, and the operator's arguments in their order.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ppl_compare.model.importing.builder import Builder, Random, UnsupportedError, Value
from ppl_compare.model.importing.recurrent import CELLS, recurrent

Shape = Sequence[int]
# These only move entries about, so running one on the entries' positions shows what it does.
MOVERS = (
    "flip", "repeat", "index", "index_select", "gather", "diagonal", "unfold", "as_strided",
    "constant_pad_nd", "reflection_pad1d", "reflection_pad2d", "replication_pad1d",
    "replication_pad2d", "slice_scatter", "select_scatter", "upsample_nearest1d",
    "upsample_nearest2d", "pixel_shuffle", "roll",
)  # fmt: skip
OF_MASKS = ("expand", "permute", "slice", "select", "repeat")  # after which a mask is still one
AVERAGES = (
    "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d",
    "upsample_bilinear2d",
)  # fmt: skip
INDEXED = ("index", "index_select", "gather", "index_put")


def moved(b: Builder, function: Any, arguments: Sequence[Any]) -> Value:
    name, parts, fill = function.overloadpacket.__name__, list[Value](), 0.0
    if name == "constant_pad_nd":
        *arguments, fill = arguments
    elif name in INDEXED:
        indices = arguments[1 if name == "index_put" else -1]
        if any(isinstance(each, Value | Random) for each in pytree.tree_leaves(indices)):
            raise UnsupportedError(f"{name} at positions that depend on the data")
        if name == "index_put" and arguments[3]:
            raise UnsupportedError("index_put with accumulation")

    def positions(given: Any) -> Any:
        floating = isinstance(given, torch.Tensor) and given.is_floating_point()
        if not (floating or isinstance(given, Value | Random)):
            return given
        start, size = 1 + sum(each.shape[0] for each in parts), math.prod(given.shape)
        parts.append(b.reshape(given, [size]))
        return torch.arange(start, start + size, dtype=torch.float64).reshape(given.shape)

    index = function(*map(positions, arguments)).long()
    pool = b.concatenate([torch.tensor([float(fill)]), *parts], 0)
    return b.reshape(
        b.along("take", pool, 0, index.numel(), index=index.ravel().tolist()), index.shape
    )


def _reshape(b: Builder, shape: Shape, a: Any, *_: Any) -> Any:
    if isinstance(a, Random):
        return a.moved(shape, lambda mask: b.reshape(mask, shape))
    return b.reshape(a, shape)


def _expand(b: Builder, shape: Shape, a: Any, *_: Any) -> Any:
    if math.prod(shape) == math.prod(a.shape):
        return _reshape(b, shape, a)
    a = b.reshape(a, (1,) * (len(shape) - len(a.shape)) + tuple(a.shape))
    return b.emit("expand", [a], shape, shape=[*shape])


def _split(b: Builder, _: Shape, a: Value, sizes: Shape, axis: int) -> list[Value]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [b.slice(a, axis, *ends[i : i + 2]) for i in range(len(sizes))]


def _select(b: Builder, shape: Shape, a: Value, axis: int, index: int) -> Value:
    return b.reshape(b.slice(a, axis, index, index + 1 or None), shape)


def _kept(name: str, b: Builder, a: Value, axes: Any) -> Value:
    """A reduction whose axes stay, with the length 1."""
    rank = len(a.shape)
    axes = [axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank))]
    shape = [1 if axis in axes else size for axis, size in enumerate(a.shape)]
    return b.emit(name, [a], shape, axes=axes) if axes else a


def _reduce(name: str, b: Builder, shape: Shape, a: Value, axes: Any = None, *_: Any) -> Value:
    return b.reshape(_kept(name, b, a, None if isinstance(axes, torch.dtype) else axes), shape)


def _extreme(name: str, b: Builder, shape: Shape, a: Value, *more: Any) -> Any:
    found = _reduce(name, b, shape, a, *more)
    return [found] if more else found


def _variance(b: Builder, shape: Shape, a: Value, axes: Any, correction: Any, *_: Any) -> Value:
    count = math.prod(a.shape) // math.prod(shape)
    centred = b.elementwise("sub", a, _kept("mean", b, a, axes))
    squares = _reduce("sum", b, shape, b.elementwise("mul", centred, centred), axes)
    return b.elementwise("div", squares, count - (1 if correction is None else correction))


def _norm(b: Builder, shape: Shape, a: Value, order: float, axes: Any, *_: Any) -> Value:
    powers = _power(b, shape, b.elementwise("abs", a), order)
    total = _reduce("sum", b, shape, powers, axes)
    # At 0 the root's gradient is infinite, where torch takes the norm's to be 0.
    root = _power(b, shape, b.elementwise("where", total, total, 1.0), 1 / order)
    return b.elementwise("where", total, root, 0.0)


def _clamp(b: Builder, _: Shape, a: Value, low: Any = None, high: Any = None) -> Value:
    a = a if low is None else b.elementwise("maximum", a, low)
    return a if high is None else b.elementwise("minimum", a, high)


def _where(b: Builder, shape: Shape, truth: Any, a: Any, other: Any) -> Value:
    """Under a random mask it is a sum of products, whose first shows which units are kept."""
    if not isinstance(truth, Random):
        return b.elementwise("where", truth, a, other)
    branches = [(a, truth), (other, truth.mapped(-1, 1))]
    (kept, on), (fill, off) = branches if isinstance(a, Value) else branches[::-1]
    found = b.elementwise("mul", kept, on)
    if isinstance(fill, Value | Random) or torch.as_tensor(fill).any():
        found = b.elementwise("add", found, b.elementwise("mul", fill, off))
    return _expand(b, shape, found)


def _floor(b: Builder, shape: Shape, a: Any) -> Any:
    """floor(keep + uniform noise) is a mask."""
    if isinstance(a, Random) and a.draw.probability is None and a.slope == 1 and 0 <= a.level <= 1:
        return _arithmetic("ge", b, shape, a, 1.0)
    return b.elementwise("floor", a)


def _index_put(b: Builder, shape: Shape, a: Any, indices: Any, value: Any, adds: bool) -> Value:
    """`a[truth] = number` is a choice; any other assignment only moves entries."""
    truth, *others = indices
    whole = isinstance(truth, Value | Random) and tuple(truth.shape) == tuple(shape)
    if whole and not (others or adds or value.shape):
        return _where(b, shape, truth, value, a)
    return moved(b, torch.ops.aten.index_put.default, [a, indices, value, adds])


def _linear(b: Builder, shape: Shape, a: Any, w: Any, bias: Any = None) -> Value:
    b.note(w, "weight", w.shape[-1], a)
    matrix = b.reshape(w, (1,) * (2 - len(w.shape)) + tuple(w.shape))
    inputs = [a, matrix, *([] if bias is None else [b.reshape(bias, [math.prod(bias.shape)])])]
    return b.reshape(b.emit("linear", inputs, [*a.shape[:-1], matrix.shape[0]]), shape)


def _matmul(b: Builder, shape: Shape, a: Any, w: Any) -> Value:
    a = b.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    w = b.reshape(w, (*w.shape, 1)) if len(w.shape) == 1 else w
    b.note(w, "weight", w.shape[-2], a)
    b.note(a, "weight", w.shape[-2], w)
    a, w = b.aligned(a, w)
    lead = np.broadcast_shapes(a.shape[:-2], w.shape[:-2])
    return b.reshape(b.emit("matmul", [a, w], [*lead, a.shape[-2], w.shape[-1]]), shape)


def _addmm(b: Builder, shape: Shape, bias: Any, a: Any, w: Any, beta: float, alpha: float) -> Value:
    bias = bias if beta == 1 else b.elementwise("mul", bias, beta)
    return b.elementwise("add", bias, _matmul(b, shape, a, w), alpha=alpha)


def _by_channel(b: Builder, a: Value, name: str, values: Any) -> Value:
    if values is None:
        return a
    return b.elementwise(name, a, b.reshape(values, [*values.shape, *[1] * (len(a.shape) - 2)]))


def _untransposed(b: Builder, shape: Shape, a: Any, w: Any, groups: int, axes: Any) -> tuple:
    """The inputs spread out among zeros, and the flipped kernel, for a plain convolution."""
    (inputs, outputs, *kernel) = w.shape
    w = b.reshape(w, [groups, inputs // groups, outputs, math.prod(kernel)])
    w = b.along("take", w, 3, w.shape[3], index=[*range(w.shape[3])][::-1])
    w = b.reshape(b.permute(w, [0, 2, 1, 3]), [groups * outputs, inputs // groups, *kernel])
    for axis, (stride, padding, dilation) in enumerate(axes, 2):
        reach, size = dilation * (kernel[axis - 2] - 1), a.shape[axis]
        at, rest = np.divmod(np.arange(shape[axis] + reach) - reach + padding, stride)
        index = np.where((rest == 0) & (at >= 0) & (at < size), at, size).tolist()
        zero = torch.zeros([1 if i == axis else n for i, n in enumerate(a.shape)])
        a = b.along("take", b.concatenate([a, zero], axis), axis, len(index), index=index)
    return a, w


def _convolution(b: Builder, shape: Shape, a: Any, w: Any, bias: Any, *settings: Any) -> Value:
    *sizes, transposed, _, groups = settings
    stride, padding, dilation = (np.broadcast_to(each, len(shape) - 2).tolist() for each in sizes)
    if transposed:
        b.note(
            w,
            "weight",
            math.ceil(w.shape[0] * math.prod(w.shape[2:]) / groups / math.prod(stride)),
            a,
        )
        a, w = _untransposed(b, shape, a, w, groups, zip(stride, padding, dilation, strict=True))
        stride, padding = [1] * len(stride), [0] * len(stride)
    else:
        b.note(w, "weight", math.prod(w.shape[1:]), a)
    found = b.emit(
        "convolution",
        [a, w],
        shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    return _by_channel(b, found, "add", bias)


def _max_pool(
    rank: int, b: Builder, shape: Shape, a: Value, kernel: Any, *more: Any
) -> list[Value]:
    sizes = kernel, more[0] or kernel, *more[1:3]
    kernel, stride, padding, dilation = (np.broadcast_to(each, rank) for each in sizes)
    needed = (np.array(shape[-rank:]) - 1) * stride + dilation * (kernel - 1) + 1
    after = (needed - padding - a.shape[-rank:]).clip(0)
    if padding.any() or after.any():
        edges = np.column_stack([padding, after])[::-1].ravel().tolist()
        a = moved(b, torch.ops.aten.constant_pad_nd.default, [a, edges, -math.inf])
    steps = {"kernel": kernel.tolist(), "stride": stride.tolist(), "dilation": dilation.tolist()}
    return [b.emit("max_pool", [a], shape, **steps)]


def _adaptive_max_pool(rank: int, b: Builder, shape: Shape, a: Value, _: Any) -> list[Value]:
    kernel, rest = np.divmod(a.shape[-rank:], shape[-rank:])
    if rest.any():
        raise UnsupportedError("adaptive max pooling over windows of unequal size")
    return _max_pool(rank, b, shape, a, kernel, [], 0, 1)


def _separable(name: str, b: Builder, shape: Shape, a: Value, *settings: Any) -> Value:
    """An average over the last few axes is a matrix along each, which impulses reveal."""
    function, rank = getattr(torch.ops.aten, name), int(name[-2])
    sizes, lead = a.shape[-rank:], len(shape) - rank
    for axis in reversed(range(rank)):
        size = sizes[axis]
        impulses = torch.eye(size).reshape(
            size, 1, *(size if i == axis else 1 for i in range(rank))
        )
        response = function(impulses.expand(size, 1, *sizes).contiguous(), *settings)
        matrix = response.movedim(2 + axis, 1).flatten(2)[..., 0]
        if axis < rank - 1:  # or what the edges lose would be counted again
            matrix = matrix / matrix[:, 0].sum()
        a = _linear(b, [*a.shape[:-1], matrix.shape[1]], a, matrix.T)
        a = b.permute(a, [*range(lead), -1, *range(lead, len(shape) - 1)])
    return a


def _normalised(b: Builder, a: Value, axes: Sequence[int], eps: float) -> Value:
    return b.emit("standardise", [a], a.shape, axes=[*axes], eps=eps)


def _affine(b: Builder, a: Value, gain: Any, bias: Any) -> Value:
    b.note(gain, "gain")
    return _by_channel(b, _by_channel(b, a, "mul", gain), "add", bias)


def _layer_norm(
    b: Builder, shape: Shape, a: Value, size: Shape, gain: Any, bias: Any, eps: float, _: Any
) -> Value:
    flat = b.reshape(a, [math.prod(shape) // math.prod(size), math.prod(size)])
    gain, bias = (
        each if each is None else b.reshape(each, flat.shape[1:]) for each in (gain, bias)
    )
    return b.reshape(_affine(b, _normalised(b, flat, [1], eps), gain, bias), shape)


def _group_norm(
    b: Builder, shape: Shape, a: Value, groups: int, gain: Any, bias: Any, eps: float, _: Any
) -> Value:
    flat = b.reshape(a, [shape[0] * groups, math.prod(shape[1:]) // groups])
    return _affine(b, b.reshape(_normalised(b, flat, [1], eps), shape), gain, bias)


def _batch_norm(
    b: Builder, shape: Shape, a: Value, gain: Any, bias: Any, *more: Any
) -> list[Value]:
    *statistics, _, eps = more
    if len(statistics) == 2:
        mean, variance = statistics
        a = _by_channel(b, _by_channel(b, a, "sub", mean), "mul", (variance + eps).rsqrt())
    else:  # as instance norm calls it
        a = _normalised(b, a, [0, *range(2, len(shape))], eps)
    return [_affine(b, a, gain, bias)]


def _embedding(b: Builder, shape: Shape, table: Any, tokens: Any, padding: int, *_: Any) -> Value:
    """The row for padding is never trained, so it keeps its value."""
    b.note(table, "weight")
    found = b.emit("embedding", [tokens, table], shape)
    name = b.nodes[table.index].settings.get("name") if isinstance(table, Value) else None
    if padding < 0 or name is None:
        return found
    is_padding = b.reshape(b.elementwise("eq", tokens, float(padding)), [*shape[:-1], 1])
    return b.elementwise("where", is_padding, torch.tensor(b.weights[name][padding]), found)


def _safe_softmax(b: Builder, shape: Shape, a: Value, axis: int, *_: Any) -> Value:
    """0 for a row that is masked throughout, as a padded token's is under a causal mask."""
    is_open = b.elementwise("ne", _kept("amax", b, a, axis), -math.inf)
    shares = _along("softmax", b, shape, b.elementwise("where", is_open, a, 0.0), axis)
    return b.elementwise("mul", shares, is_open)


def _along(name: str, b: Builder, _: Shape, a: Value, axis: int, *__: Any) -> Value:
    return b.along(name, a, axis, a.shape[axis])


def _arithmetic(name: str, b: Builder, _: Shape, a: Any, other: Any, *more: Any) -> Any:
    """A random mask stays one under a number, and a comparison makes one of uniform noise."""
    if isinstance(a, Random) and isinstance(other, torch.Tensor) and other.numel() == 1:
        other = other.item()
    if name == "mul" and isinstance(other, Random) and isinstance(a, int | float):
        a, other = other, a
    plain = isinstance(other, int | float) and all(each in (1, None) for each in more)
    if name == "sub" and isinstance(other, Random) and isinstance(a, int | float):
        return other.mapped(-more[0], a)
    if not (isinstance(a, Random) and plain):
        return b.elementwise(
            name, a, other, **dict(zip([KEYWORDS.get(name, "")], more, strict=False))
        )
    if name in ("mul", "div", "add", "sub"):
        sign = -1 if name in ("div", "sub") else 1
        return a.mapped(other**sign) if name in ("mul", "div") else a.mapped(1, sign * other)
    compare, draw = getattr(operator, name), a.draw
    if draw.probability is not None:
        off, on = (float(compare(a.level + a.slope * z, other)) for z in (0, 1))
        return replace(a, slope=on - off, level=off)
    draw.read = lambda u: compare(a.slope * u + a.level, other)
    below = float(np.clip((other - a.level) / a.slope, 0, 1))
    draw.probability = below if compare(-a.slope, 0) else 1 - below
    if draw.probability in (0, 1):
        return torch.full(a.shape, draw.probability)
    return replace(a, slope=1.0, level=0.0)


def _rrelu(b: Builder, _: Shape, a: Value, noise: Any, low: float, high: float, *__: Any) -> list:
    """As at prediction."""
    return [b.elementwise("leaky_relu", a, negative_slope=(low + high) / 2), noise]


def _not(b: Builder, _: Shape, a: Any) -> Any:
    return a.mapped(-1, 1) if isinstance(a, Random) else b.elementwise("logical_not", a)


def _logical(name: str, b: Builder, _: Shape, *truths: Any) -> Value:
    if any(isinstance(each, Random) for each in truths):
        raise UnsupportedError("a logical operator on a random mask")
    return b.elementwise(name, *(b.elementwise("ne", each, 0.0) for each in truths))


def _power(b: Builder, _: Shape, a: Any, power: Any) -> Value:
    if isinstance(power, int | float):
        return b.elementwise("pow", a, exponent=power)
    return b.elementwise("pow", a, power)


KEYWORDS = {"add": "alpha", "sub": "alpha", "div": "rounding_mode"}
READERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("clone", "alias", "detach", "lift_fresh_copy"), _reshape),
    **{n: partial(_arithmetic, n) for n in ("add", "sub", "mul", "div")},
    **{n: partial(_arithmetic, n) for n in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{n: partial(_reduce, n) for n in ("sum", "mean", "amax", "amin")},
    **{n: partial(_separable, n) for n in AVERAGES},
    **{n: partial(recurrent, n) for n in CELLS},
    **dict.fromkeys(("matmul", "mm", "bmm"), _matmul),
    **dict.fromkeys(("clamp", "hardtanh"), _clamp),
    **dict.fromkeys(("logical_not", "bitwise_not"), _not),
    "_softmax": partial(_along, "softmax"),
    "_safe_softmax": _safe_softmax,
    "_log_softmax": partial(_along, "log_softmax"),
    "cumsum": partial(_along, "cumsum"),
    "max": partial(_extreme, "amax"),
    "min": partial(_extreme, "amin"),
    "any": partial(_reduce, "amax"),
    "var": _variance,
    "linalg_vector_norm": _norm,
    "pow": _power,
    "expand": _expand,
    "copy": lambda b, shape, _, source, *__: _expand(b, shape, source),
    "permute": lambda b, _, a, axes: b.permute(a, axes),
    "slice": lambda b, _, a, *limits: b.slice(a, *limits),
    "select": _select,
    "split_with_sizes": _split,
    "cat": lambda b, _, parts, axis: b.concatenate(parts, axis),
    "where": _where,
    "masked_fill": lambda b, shape, a, truth, value: _where(b, shape, truth, value, a),
    "index_put": _index_put,
    "floor": _floor,
    **{f"{kind}_and": partial(_logical, "minimum") for kind in ("logical", "bitwise")},
    **{f"{kind}_or": partial(_logical, "maximum") for kind in ("logical", "bitwise")},
    "isnan": lambda b, _, a: b.elementwise("ne", a, a),
    "linear": _linear,
    "addmm": _addmm,
    "convolution": _convolution,
    **{f"max_pool{n}d_with_indices": partial(_max_pool, n) for n in (2, 3)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_max_pool, n) for n in (2, 3)},
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "_native_batch_norm_legit": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "embedding": _embedding,
    "rrelu_with_noise_functional": _rrelu,
    "native_dropout": lambda b, _, a, rate, on: [b.dropout(a, rate) if on and rate else a],
}
