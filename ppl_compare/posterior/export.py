"""Draws as xarray objects, in the groups that ArviZ expects."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.errors import InputError, notify
from ppl_compare.model.bound import BoundModel

MOST_POINTWISE = 100_000_000  # draws × rows, in the log-likelihood
Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def numbered(values: Labelled) -> Labelled:
    """ArviZ wants coordinates on every dimension."""
    return values.assign_coords({name: np.arange(size) for name, size in values.sizes.items()})


def dataset(draws: Mapping[str, Any], dims: Callable[[str, int], Sequence[str]]) -> xr.Dataset:
    """`dims(name, rank)` names the axes that follow the chain and the draw."""
    axes = {name: ("chain", "draw", *dims(name, values.ndim - 2)) for name, values in draws.items()}
    return numbered(xr.Dataset({name: (axes[name], values) for name, values in draws.items()}))


def sample_stats(groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    if (stats := groups.get("sample_stats")) is None:
        return {}
    if "energy" in stats and stats["energy"].isnull().any():
        stats = stats.drop_vars("energy")
    # ArviZ 0.23 would take this sum for the pointwise values.
    return {"sample_stats": stats.rename(log_likelihood="total_log_likelihood")}


def affords(rows: int, shape: tuple[int, int]) -> bool:
    if rows * math.prod(shape) > MOST_POINTWISE:
        notify(f"The log-likelihood would pass {MOST_POINTWISE:,} values, and is left out.")
        return False
    return True


def observations(
    log_likelihood: np.ndarray, replicated: np.ndarray, y: np.ndarray, encoding: Encoding
) -> dict[str, xr.Dataset]:
    """A class is its position in the attribute `classes`, since ArviZ plots only numbers."""
    y = y.reshape(len(y), -1)
    groups = {
        "posterior_predictive": dataset({"y": replicated}, lambda *_: ("row", "output")),
        "observed_data": numbered(xr.Dataset({"y": (("row", "output"), y)})),
    }
    classes = {"classes": [*map(str, encoding.classes)]} if encoding.classes else {}
    for name, group in groups.items():
        named = group.assign_coords(output=[*encoding.targets]).assign_attrs(classes)
        groups[name] = named.squeeze("output", drop=True) if y.shape[1] == 1 else named
    return {"log_likelihood": dataset({"y": log_likelihood}, lambda *_: ("row",)), **groups}


def with_names(variables: xr.Dataset, bound: BoundModel, encoding: Encoding) -> xr.Dataset:
    """With the features as coordinates of the first weights, and the outputs of the last."""
    network, likelihood, outputs = bound.network, bound.likelihood, encoding.outputs
    names = {network.output_dim: [*outputs[-likelihood.width :]]}  # a single logit is the last's
    if likelihood.width > len(outputs):
        names[network.output_dim] += [f"scale of {name}" for name in outputs]
    if network.input_weights is not None:
        names[network.parameters[network.input_weights].dims[0]] = [
            encoding.features[i] + (f"={encoding.levels[i][level]}" if level >= 0 else "")
            for i, level in zip(encoding.used, encoding.indicates, strict=True)
        ]
    return variables.assign_coords(
        {dim: own for dim, own in names.items() if variables.sizes.get(dim) == len(own)}
    )


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """What the installed ArviZ works on: InferenceData in 0.23, a DataTree in 1.x."""
    if (arviz := load_arviz()).__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


@cache
def load_arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 once a day
        try:
            import arviz
        except OSError as error:
            raise InputError(
                f"ArviZ cannot write to its cache folder ({error}); set XDG_CACHE_HOME to a "
                "folder that can be written to."
            ) from error
    return arviz
