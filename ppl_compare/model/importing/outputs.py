"""From whatever a module returns to its heads: the mean or the logits, and any scale."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import distributions

from ppl_compare.errors import InputError

FIRST = re.compile(r"(\b|_)(logit|mean|mu|loc|pred|prediction|prob|out|output)s?(\b|_)", re.I)
SCALE = re.compile(r"var|sigma|std|sd|scale|noise", re.I)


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
