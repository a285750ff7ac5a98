"""From the tensors that a module returns to what its likelihood takes, in any array library.

Its heads are the mean or the logits, and any scale. A link undoes a head's ending, such as exp.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.operators import ELEMENTWISE

# What a pass yields: outputs with the dropout on or off, and the inputs of a layer.
DRAW, PLAIN, INPUT = "draw", "plain", "input"
TRIALS = 24  # each of which has an even chance to show that an output can be negative
CONVERSIONS: dict[str, Callable[[Namespace, Array], Array]] = {
    "": lambda xp, a: a,
    "negative": lambda xp, a: -a,
    "complement": lambda xp, a: 1 - a,
    "reciprocal": lambda xp, a: 1 / a,
    "softplus": lambda xp, a: xp.softplus(a),
}


class Head(NamedTuple):
    path: str  # of a tensor in what the module returns, such as "['logits']"
    columns: tuple[int, ...] | None = None  # of its flat rows, if not all in their order
    conversion: str = ""


def selected(xp: Namespace, parts: Mapping[str, Array], heads: tuple[Head, ...]) -> list[Array]:
    """Each is (..., row, output). One scale may serve all the outputs."""
    found: list[Array] = []
    for path, columns, conversion in heads:
        values = parts[path] if columns is None else parts[path][..., [*columns]]
        values = CONVERSIONS[conversion](xp, values)
        found.append(xp.library.broadcast_to(values, found[0].shape) if found else values)
    return found


def ending_of(values: np.ndarray, other: Callable[[int], np.ndarray] | None = None) -> str | None:
    """ "softmax", "log_softmax", "sigmoid" or "positive", from outputs (..., output).

    However it is written, a link keeps them in its range under `other` weights too.
    """
    if values.shape[-1] > 1:
        for name, shares in (("softmax", values), ("log_softmax", np.exp(values.clip(max=1)))):
            if shares.min() >= 0 and np.allclose(shares.sum(axis=-1), 1, atol=1e-4):
                return name
    low, high = values.min(), values.max()
    for trial in range(TRIALS):
        if low < 0 or other is None:
            break
        with suppress(Exception):  # the user's own checks may refuse these outputs
            found = np.nan_to_num(other(trial))
            low, high = min(low, found.min()), max(high, found.max())
    return None if low < 0 or high == 0 else "sigmoid" if high <= 1 + 1e-4 else "positive"


def linked_values(values: Array, link: str | None, xp: Namespace = NUMPY) -> Array:
    def do(name: str, first: Array, *others: Any) -> Array:
        return ELEMENTWISE[name](xp, first, *(xp.like(each, first) for each in others))

    return linked(do, values, link)


def linked(do: Callable[..., Any], a: Any, link: str | None) -> Any:
    """`do` applies one of a graph's operators, by its name."""
    if link == "log":
        return do("log", do("maximum", a, math.exp(-80)))
    if link == "logit":
        p = do("minimum", do("maximum", a, math.exp(-80)), 1 - 1e-7)
        return do("sub", do("log", p), do("log1p", do("neg", p)))
    if link == "inverse softplus":  # the likelihood takes a softplus of a variance or an sd
        a = do("maximum", a, 1e-12)
        return do("add", a, do("log", do("neg", do("expm1", do("neg", a)))))
    return a


def linked_outputs(heads: list[Array], links: list[str | None], xp: Namespace = NUMPY) -> Array:
    """The outputs (..., row, output) that a likelihood takes. One head may hold two halves."""
    if len(links) > len(heads):
        half = heads[0].shape[-1] // 2
        heads = [heads[0][..., :half], heads[0][..., half:]]
    return xp.concatenate([linked_values(*each, xp) for each in zip(heads, links, strict=False)])


class Outputs(NamedTuple):
    """All that a module returned for some rows."""

    name: str  # of the module
    parts: Mapping[str, np.ndarray]  # by path, each (draw, row, value)
    usual: tuple[Head, ...]  # what they mean by convention, where there are no labels to tell
    typed: Mapping[str, Any]  # the likelihood's keys that their type, or the user's function, gives
    is_stated: bool  # by either of those
    ending: Callable[[tuple[Head, ...]], str | None]  # of the first of some heads
