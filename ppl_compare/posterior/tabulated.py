"""Draws of f from any library, which are known at a fixed list of points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from ppl_compare.errors import InputError
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import PLAIN, Record


@dataclass(frozen=True, eq=False, repr=False)
class TabulatedPosterior(Posterior):
    kind: ClassVar[str] = "functions"

    # These give other points too, while the module that gave the draws is at hand.
    elsewhere: Callable[[np.ndarray], np.ndarray] | None = field(default=None, kw_only=True)
    features_elsewhere: Callable[[np.ndarray], Any] | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        f: np.ndarray,
        points: np.ndarray,
        like: Any,
        record: Record,
        features: np.ndarray | None = None,
    ) -> "TabulatedPosterior":
        """`f` is ([chain,] draw, point, function), in the user's units.

        `like` has the `bound` model and the `encoding`.
        """
        known = xr.Dataset({"x": (("point", "feature"), like.encoding.blanked(points))})
        if features is not None:
            known["features"] = ("point", "unit"), features
        draws = {"f": f.reshape(-1, *f.shape[-3:])}
        return cls(like.bound, like.encoding, draws, record, {"points": known})

    @property
    def prediction_cost(self) -> None:
        return None

    @property
    def passes(self) -> int | None:
        is_served = self.module and (self.method == PLAIN or self.module["train_mode"] is not None)
        return math.prod(self.shape) if is_served else None

    def features(self, x: np.ndarray) -> np.ndarray | None:
        if self.features_elsewhere and not self.knows(x):
            return self.features_elsewhere(x)
        stored = self.groups["points"].get("features")
        return None if stored is None else stored.to_numpy()[self._at(x)]

    def as_module(self, kept: np.ndarray, wrap: Callable[[int], Any]) -> Any:
        if self.passes is None:
            return super().as_module(kept, wrap)
        return wrap(0 if self.method == PLAIN else len(kept))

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
        if self.elsewhere and not self.knows(x):
            return self.elsewhere(x).astype(float)
        f = self.draws["f"][:, :, self._at(x)]
        return f.reshape(-1, *f.shape[2:]).astype(float)

    def _at(self, x: np.ndarray) -> list[int]:
        try:
            return [self._positions[key] for key in self._keys(x)]
        except KeyError:
            fix = "to_torch(net=net)" if self.module else "its own library"
            raise InputError(
                f"{self.method} is known only at the points where its draws were given; "
                f"predict elsewhere with {fix}."
            ) from None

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
