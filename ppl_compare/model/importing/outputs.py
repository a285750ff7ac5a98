"""From whatever a module returns to what its likelihood takes.

Its heads are the mean or the logits, and any scale. A link undoes a head's ending, such as exp.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import distributions

from ppl_compare.errors import InputError
from ppl_compare.model.importing.builder import Builder, Value
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.operators import ELEMENTWISE

FIRST = re.compile(r"(\b|_)(logit|mean|mu|loc|pred|prediction|prob|out|output)s?(\b|_)", re.I)
SCALE = re.compile(r"var|sigma|std|sd|scale|noise", re.I)
TRIALS = 24  # each of which has an even chance to show that an output can be negative
UNDONE = {"log": ("softmax", "exp"), "logit": ("sigmoid",), "inverse softplus": ("softplus",)}


def is_normal(found: Any) -> bool:
    return isinstance(_plain(found), distributions.Normal)


def heads(found: Any, rows: int, name: str) -> list[torch.Tensor]:
    """Each is (row, output)."""
    first, *others = _parts(_plain(found))
    if not isinstance(first, torch.Tensor):
        raise InputError(
            f"The {name} returns a {type(first).__name__}; wrap it in a module that returns a "
            "tensor, or a mean and a scale."
        )
    if rows > 1 and next((n for n in first.shape if n > 1), 1) != rows:
        raise InputError(
            f"For {rows} rows the {name} returns the shape {tuple(first.shape)}; wrap it in a "
            "module that returns one draw, with the rows along the first axis."
        )
    flat = [first.reshape(rows, -1)]
    # A second output is a scale if there is one for each mean, or one that all rows share.
    if others and isinstance(second := others[0], torch.Tensor) and second.is_floating_point():
        if second.numel() == first.numel():
            flat.append(second.reshape(rows, -1))
        elif second.ndim and second.numel() in (1, flat[0].shape[1]):
            flat.append(second.reshape(1, -1).expand_as(flat[0]))
    return flat


def _plain(found: Any) -> Any:
    return found.base_dist if isinstance(found, distributions.Independent) else found


def _parts(found: Any) -> list[Any]:
    if isinstance(found, distributions.Normal):
        return [found.loc, found.scale]
    if hasattr(found, "logits"):
        return [found.logits]
    if isinstance(found, Mapping) or hasattr(found, "_asdict"):
        named = dict(found if isinstance(found, Mapping) else found._asdict())
        scales = [key for key in named if SCALE.search(str(key))]
        others = [key for key in named if key not in scales] or scales
        first = next(
            (key for key in ["logits", *others] if key in named and FIRST.search(str(key))),
            others[0],
        )
        return [named[first], *(named[key] for key in scales if key != first)]
    return [*found] if isinstance(found, tuple | list) else [found]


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
