"""Draws of f from any library, which are known at a fixed list of points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.posterior.certificate import mixing_fault
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class TabulatedPosterior(Posterior):
    kind: ClassVar[str] = "functions"

    @classmethod
    def of(
        cls, f: Any, points: np.ndarray, like: Posterior, record: Record
    ) -> "TabulatedPosterior":
        """`f` is ([chain,] draw, point[, output]), in the user's units."""
        f = _shaped(f, len(points), like)
        if f.ndim == 4 and (fault := mixing_fault(like.likelihood.judged(f), "f")):
            record = replace(record, converged=False, status=f"{record.status} {fault}")
        draws = {"f": f.reshape(-1, *f.shape[-3:])}
        groups = {
            "points": xr.Dataset({"x": (("point", "feature"), like.encoding.blanked(points))})
        }
        return cls(like.bound, like.encoding, draws, record, groups)

    def knows(self, x: np.ndarray) -> bool:
        return all(key in self._positions for key in self._keys(x))

    def _f(self, x: np.ndarray) -> np.ndarray:
        if not self.knows(x):
            raise InputError(
                f"{self.method} is known only at the points where its draws were given; "
                "predict elsewhere with its own library."
            )
        f = self.draws["f"][:, :, [self._positions[key] for key in self._keys(x)]]
        return f.reshape(-1, *f.shape[2:]).astype(float)

    def _keys(self, x: np.ndarray) -> list[bytes]:
        return row_keys(self.encoding.blanked(x))

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {key: i for i, key in enumerate(self._keys(self.groups["points"]["x"].to_numpy()))}


def row_keys(x: np.ndarray) -> list[bytes]:
    """Equal for equal rows, whatever their missing values and signs of zero."""
    return [row.tobytes() for row in np.nan_to_num(x + 0.0, nan=np.inf)]


def _shaped(given: Any, points: int, like: Posterior) -> np.ndarray:
    f, outputs = as_array(given, "The draws"), like.likelihood.outputs
    shape, widths = f.shape, like.likelihood.given_widths
    if f.dtype.kind not in "iuf" or not np.isfinite(f).all():
        raise InputError("The draws hold values that are not finite numbers; mend them.")
    if 1 in widths and shape[-1:] == (points,) and shape[-2:] != (points, outputs):
        f = f[..., None]
    if f.ndim not in (3, 4) or f.shape[-2] != points or f.shape[-1] not in widths or not f.size:
        raise InputError(
            f"The draws have shape {shape}; give (draws, {points}"
            f"{f', {outputs}' * (outputs > 1)}), with a column for each of the {points} points."
        )
    return np.array(like.likelihood.read_draws(f))
