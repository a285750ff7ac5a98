"""From what a module returns, such as probabilities or an sd, to what its likelihood takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_compare.model.importing.builder import VIEWS, Builder, Value
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.operators import ELEMENTWISE

POSITIVE = {"exp", "softplus", "relu", "abs", "sqrt", "pow", "elu"}
UNDONE = {"log": ("softmax", "exp"), "logit": ("sigmoid",), "inverse softplus": ("softplus",)}


def ending_of(b: Builder, value: Value) -> str | None:
    """ "softmax", "log_softmax", "sigmoid" or "positive", through any guard against 0."""

    def last(index: int) -> set[str]:
        name, inputs, *_ = b.nodes[index]
        rest = [each for each in inputs if not b.is_constant(each)]
        guard = name in ("maximum", "minimum", "add") and len(rest) == 1
        if guard or name in (*VIEWS, "concatenate"):
            return set().union(*map(last, rest))
        return {"positive" if name in POSITIVE else name}

    found = last(value.index)
    known = {"softmax", "log_softmax", "sigmoid", "positive"}
    return found.pop() if len(found) == 1 and found <= known else None


def ending_in(values: np.ndarray) -> str | None:
    """The same, from outputs (..., output) on many rows."""
    if values.shape[-1] > 1:
        for name, shares in (("softmax", values), ("log_softmax", np.exp(values.clip(max=1)))):
            if shares.min() >= 0 and np.allclose(shares.sum(axis=-1), 1, atol=1e-4):
                return name
    return None if values.min() < 0 else "sigmoid" if values.max() <= 1 else "positive"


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
