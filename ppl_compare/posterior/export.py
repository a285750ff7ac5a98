"""Draws as xarray objects, in the groups that ArviZ expects."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from ppl_compare.errors import notify
from ppl_compare.posterior import arviz_api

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
    # ArviZ 0.23 would take this sum for the pointwise values.
    return {"sample_stats": stats.rename(log_likelihood="total_log_likelihood")}


def affords(rows: int, shape: tuple[int, int]) -> bool:
    if rows * math.prod(shape) > MOST_POINTWISE:
        notify(f"The log-likelihood would pass {MOST_POINTWISE:,} values, and is left out.")
        return False
    return True


def observations(log_likelihood: np.ndarray, y: np.ndarray) -> dict[str, xr.Dataset]:
    return {
        "log_likelihood": dataset({"y": log_likelihood}, lambda *_: ("row",)),
        "observed_data": numbered(xr.Dataset({"y": (("row", "output")[: y.ndim], y)})),
    }


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """What the installed ArviZ works on: InferenceData in 0.23, a DataTree in 1.x."""
    if (arviz := arviz_api.load()).__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))
