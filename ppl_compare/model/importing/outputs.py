"""The tensors in whatever a module returns."""

import dataclasses
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import distributions as dist

from ppl_compare.errors import InputError
from ppl_compare.model.importing.selection import Head

FIRST = re.compile(r"(\b|_)(logit|mean|mu|loc|pred|prediction|prob|out|output)s?(\b|_)", re.I)
SCALE = re.compile(r"var|sigma|std|sd|scale|noise", re.I)


def tensors(found: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Those of floats, each with the Python that takes it from `found`."""
    if isinstance(found, dist.Distribution):
        yield from ((f"{path}.{name}", value) for name, value in _functions(found).items())
    elif isinstance(found, torch.Tensor) or (
        isinstance(found, np.ndarray) and found.dtype.kind == "f"
    ):
        tensor = torch.from_numpy(found.copy()) if isinstance(found, np.ndarray) else found
        if tensor.is_floating_point():
            yield path, tensor
    elif isinstance(found, Mapping):
        for key, each in found.items():
            yield from tensors(each, f"{path}[{key!r}]")
    elif hasattr(found, "_fields") or dataclasses.is_dataclass(found):
        for name in getattr(found, "_fields", None) or vars(found):
            yield from tensors(getattr(found, name), f"{path}.{name}")
    elif isinstance(found, tuple | list):
        for index, each in enumerate(found):
            yield from tensors(each, f"{path}[{index}]")


def by_row(
    found: Any, rows: int, name: str, shared: Container[str] = ()
) -> dict[str, torch.Tensor]:
    """Those with the rows along their first axis, and any `shared` ones repeated for each row."""
    every, parts = dict(tensors(found)), {}
    for path, tensor in every.items():
        if path in shared:
            parts[path] = tensor.reshape(1, -1).expand(rows, -1)
        elif rows == 1 or next((n for n in tensor.shape if n > 1), 1) == rows:
            parts[path] = tensor if tensor.shape[:1] == (rows,) else tensor.reshape(rows, -1)
    if not every:
        raise InputError(
            f"The {name} returns a {type(found).__name__} with no tensor of floats; give output=, "
            "a function from that to the mean or the logits."
        )
    if not [path for path in parts if path not in shared]:
        shape = tuple(max(every.values(), key=torch.numel).shape)
        raise InputError(
            f"For {rows} rows the {name} returns the shape {shape}; give output=, a function that "
            "returns one draw, with the rows along the first axis."
        )
    return parts


def usual(parts: Mapping[str, torch.Tensor], shared: Container[str]) -> tuple[Head, ...]:
    """Of a tuple, the first and perhaps the second. Named ones go by their names."""
    first, *others = sorted(parts, key=lambda path: path in shared)
    if not first.startswith("[0]"):
        scales = [path for path in parts if SCALE.search(path)]
        means = [path for path in parts if path not in scales] or scales
        named = sorted(filter(FIRST.search, means), key=lambda path: "logits" not in path)
        first = [*named, *means][0]
        others = [path for path in scales if path != first]
    sizes = [parts[first][0].numel(), *[1] * any(path in shared for path in others[:1])]
    return Head(first), *(Head(path) for path in others[:1] if parts[path][0].numel() in sizes)


def typed(found: Any) -> dict[str, Any]:
    """The likelihood that a distribution is."""
    if not isinstance(found := _plain(found), dist.Distribution):
        return {}

    def constant(name: str) -> float:
        values = getattr(found, name).detach()
        if not torch.allclose(values, values.mean(), rtol=1e-4):
            raise InputError(
                f"The {type(found).__name__}'s {name} differs between rows or outputs, and no "
                "likelihood here has that; give output=, a function to its mean and its sd."
            )
        return float(values.mean())

    match found:
        case dist.LogNormal():
            return {"kind": "log-normal", "noise_sd": constant("scale")}
        case dist.StudentT():
            return {"kind": "student-t", "noise_sd": constant("scale"), "df": constant("df")}
        case dist.NegativeBinomial():
            return {"kind": "negative-binomial", "dispersion": 1 / constant("total_count")}
        case dist.Poisson():
            return {"kind": "poisson"}
        case dist.Normal():
            return {"kind": "heteroscedastic", "scale": "sd"}
    several = isinstance(found, dist.Bernoulli) and found.batch_shape[1:].numel() > 1
    return {"kind": "bernoulli" if several else "categorical"}


def _plain(found: Any) -> Any:
    return found.base_dist if isinstance(found, dist.Independent) else found


def _functions(found: dist.Distribution) -> dict[str, torch.Tensor]:
    """As the likelihood of its kind takes them."""
    match own := _plain(found):
        case dist.Normal():
            return {"loc": own.loc, "scale": own.scale}
        case dist.LogNormal() | dist.StudentT():
            return {"loc": own.loc}
        case dist.Poisson() | dist.NegativeBinomial():
            return {"mean.log()": own.mean.log()}
        case dist.Categorical() | dist.OneHotCategorical() | dist.Bernoulli():
            return {"logits": own.logits}
    raise InputError(
        f"The network returns a {type(own).__name__} distribution, and no likelihood here is of "
        "that family; give output=, a function to its mean and its sd."
    )
