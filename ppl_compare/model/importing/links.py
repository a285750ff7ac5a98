"""From what a module returns, such as probabilities or an sd, to what its likelihood takes."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ppl_compare.model.importing.builder import Builder, Value
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.operators import ELEMENTWISE

TRIALS = 24  # each of which has an even chance to show that an output can be negative
UNDONE = {"log": ("softmax", "exp"), "logit": ("sigmoid",), "inverse softplus": ("softplus",)}


def ending_of(values: np.ndarray, other: Callable[[int], np.ndarray]) -> str | None:
    """ "softmax", "log_softmax", "sigmoid" or "positive", from outputs (..., output).

    However it is written, a link keeps them in its range under `other` weights too.
    """
    if values.shape[-1] > 1:
        for name, shares in (("softmax", values), ("log_softmax", np.exp(values.clip(max=1)))):
            if shares.min() >= 0 and np.allclose(shares.sum(axis=-1), 1, atol=1e-4):
                return name
    low, high = values.min(), values.max()
    for trial in range(TRIALS):
        if low < 0:
            return None
        with suppress(Exception):  # the user's own checks may refuse these outputs
            found = np.nan_to_num(other(trial))
            low, high = min(low, found.min()), max(high, found.max())
    return None if low < 0 or high == 0 else "sigmoid" if high <= 1 + 1e-4 else "positive"


def linked_node(b: Builder, value: Value, link: str | None) -> Value:
    """A last operator that the link would undo is taken off, which keeps all the precision."""
    node = b.nodes[value.index]
    node = b.nodes[node.inputs[0]] if node.operator == "reshape" else node
    whole = node.shape[node.settings["axis"]] if "axis" in node.settings else value.shape[0]
    undone = (*UNDONE.get(link or "", ()), *["log_softmax"] * (link == "logits"))
    if node.operator in undone and whole == value.shape[0] and node.settings.get("beta", 1) == 1:
        return b.reshape(b.at(node.inputs[0]), value.shape)
    return _linked(b.elementwise, value, link)


def linked_values(values: np.ndarray, link: str | None) -> np.ndarray:
    return _linked(lambda name, *given: ELEMENTWISE[name](NUMPY, *given), values, link)


def _linked(do: Callable[..., Any], a: Any, link: str | None) -> Any:
    if link == "log":
        return do("log", do("maximum", a, math.exp(-80)))
    if link == "logit":
        p = do("minimum", do("maximum", a, math.exp(-80)), 1 - 1e-7)
        return do("sub", do("log", p), do("log1p", do("neg", p)))
    if link == "inverse softplus":  # the likelihood takes a softplus of a variance or an sd
        a = do("maximum", a, 1e-12)
        return do("add", a, do("log", do("neg", do("expm1", do("neg", a)))))
    return a
