"""The calls that the project makes to ArviZ, alike in 0.23 and in 1.x."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.errors import InputError


def rank_rhat(draws: np.ndarray) -> np.ndarray:
    """For each quantity of (chain, draw, quantity)."""
    return _diagnose("rhat", draws, method="rank")


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    return _diagnose("ess", draws, method="bulk")


def tail_ess(draws: np.ndarray) -> np.ndarray:
    # The two versions default to different quantiles.
    return _diagnose("ess", draws, method="tail", prob=(0.05, 0.95))


def _diagnose(function: str, draws: np.ndarray, **options: Any) -> np.ndarray:
    dims = ("chain", "draw", "quantity")
    coords = {dim: np.arange(size) for dim, size in zip(dims, draws.shape, strict=True)}
    dataset = xr.Dataset({"value": (dims, draws.astype(float))}, coords)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.array(getattr(load(), function)(dataset, **options)["value"], dtype=float)


@cache
def load() -> Any:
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
