"""The calls that the project makes to ArviZ, alike in 0.23 and in 1.x."""

import os
import tempfile
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import xarray as xr


def rank_rhat(draws: np.ndarray) -> np.ndarray:
    """For each quantity of (chain, draw, quantity)."""
    return _diagnose("rhat", draws, method="rank")


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    return _diagnose("ess", draws, method="bulk")


def tail_ess(draws: np.ndarray) -> np.ndarray:
    # The two versions default to different quantiles.
    return _diagnose("ess", draws, method="tail", prob=(0.05, 0.95))


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """What the installed ArviZ works on: InferenceData in 0.23, a DataTree in 1.x."""
    if _arviz().__version__.startswith("0."):
        return _arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def _diagnose(function: str, draws: np.ndarray, **options: Any) -> np.ndarray:
    dims = ("chain", "draw", "quantity")
    coords = {dim: np.arange(size) for dim, size in zip(dims, draws.shape, strict=True)}
    dataset = xr.Dataset({"value": (dims, draws.astype(float))}, coords)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.array(getattr(_arviz(), function)(dataset, **options)["value"], dtype=float)


@cache
def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            import arviz
        except OSError:
            # 0.23 writes a date stamp to the user's cache on import, and fails if it cannot.
            previous = os.environ.get("XDG_CACHE_HOME")
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_CACHE_HOME"] = folder
                try:
                    import arviz
                finally:
                    del os.environ["XDG_CACHE_HOME"]
                    if previous is not None:
                        os.environ["XDG_CACHE_HOME"] = previous
    return arviz
