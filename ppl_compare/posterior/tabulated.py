"""Draws of f from any library, which are known at a fixed list of points."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class TabulatedPosterior(Posterior):
    kind: ClassVar[str] = "functions"

    # f at other points, while the module that gave the draws is at hand. It is not stored.
    elsewhere: Callable[[np.ndarray], np.ndarray] | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls, f: np.ndarray, points: np.ndarray, like: Posterior | Problem, record: Record
    ) -> "TabulatedPosterior":
        """`f` is ([chain,] draw, point, function), in the user's units."""
        draws = {"f": f.reshape(-1, *f.shape[-3:])}
        groups = {
            "points": xr.Dataset({"x": (("point", "feature"), like.encoding.blanked(points))})
        }
        return cls(like.bound, like.encoding, draws, record, groups)

    @property
    def prediction_cost(self) -> None:
        return None

    def knows(self, x: np.ndarray) -> bool:
        return all(key in self._positions for key in self._keys(x))

    def known_along(self, line: np.ndarray, feature: int) -> np.ndarray:
        if self.knows(line):
            return line
        points = self.groups["points"]["x"].to_numpy()
        *keys, key = row_keys(np.delete([*points, *self.encoding.blanked(line[:1])], feature, 1))
        found = points[[each == key for each in keys]]
        return found[found[:, feature].argsort()]

    def _f(self, x: np.ndarray) -> np.ndarray:
        if not self.knows(x):
            if self.elsewhere:
                return self.elsewhere(x).astype(float)
            raise InputError(
                f"{self.method} is known only at the points where its draws were given; "
                "predict elsewhere with its own library."
            )
        f = self.draws["f"][:, :, [self._positions[key] for key in self._keys(x)]]
        return f.reshape(-1, *f.shape[2:]).astype(float)

    def _take(self, chains: np.ndarray, draws: np.ndarray) -> Posterior:
        return replace(super()._take(chains, draws), elsewhere=None)  # type: ignore[call-arg]

    def _keys(self, x: np.ndarray) -> list[bytes]:
        return row_keys(self.encoding.blanked(x))

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {key: i for i, key in enumerate(self._keys(self.groups["points"]["x"].to_numpy()))}


def row_keys(x: np.ndarray) -> list[bytes]:
    """Equal for equal rows, whatever their missing values and signs of zero."""
    return [row.tobytes() for row in np.nan_to_num(x + 0.0, nan=np.inf)]
