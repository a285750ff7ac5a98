"""The values that each input can take, as far as the training rows show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ppl_compare.data.encoding import Encoding

FEW_VALUES = 12  # a column that repeats so few holds codes, grades or settings
PIXELS = 16  # so many columns that end at one value share a scale
PILE_UP_SDS = 4
CALENDAR = (-719_162, 2_932_896)  # the years 1 to 9999, in days since 1970
LAST_SECOND = 1 - 1 / 86_400  # of a day


@dataclass(frozen=True)
class Domain:
    """Each array has an entry for each feature."""

    moves: np.ndarray  # false for a category, a token or a flag, which only a real row gives
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    levels: Mapping[int, np.ndarray]  # the seen values, of the features that can take no others

    @classmethod
    def learn(cls, encoding: Encoding, train: np.ndarray) -> Self:
        moves, whole = np.zeros((2, train.shape[1]), bool)
        bounds, seen = np.tile([-math.inf, math.inf], (2, train.shape[1], 1))
        schema, levels, tokens = encoding.schema, {}, {*encoding.tokens}
        for index in dict.fromkeys(encoding.used):
            known = train[~np.isnan(train[:, index]), index]
            values, counts = np.unique(known, return_counts=True)
            kind, seen[index] = schema.kind(index), values[[0, -1]]
            moves[index] = kind != "category" and len(values) > 2 and index not in tokens
            whole[index] = (values == values.round()).all()
            if not moves[index] or len(values) <= min(FEW_VALUES, len(known) / 2):
                levels[index], bounds[index] = values, seen[index]
            else:
                bounds[index] = CALENDAR if kind == "date" else _bounds(values, counts, kind)
        low, high = bounds.T
        if moves.any():
            least, most = seen[moves].T
            if encoding.image or (least == least.min()).sum() >= PIXELS:
                low = np.where(moves, low.clip(min=least.min()), low)
            if encoding.image or (most == most.max()).sum() >= PIXELS:
                high = np.where(moves, high.clip(max=most.max()), high)
        low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
        return cls(moves, low, high, whole, levels)

    @property
    def free(self) -> list[int]:
        """The features that can take values which no training row has."""
        return [index for index in np.flatnonzero(self.moves).tolist() if index not in self.levels]

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The possible inputs closest to `points`, whose fixed columns must be a real row's."""
        points = points.clip(self.low, self.high)
        found = np.where(self.whole, points.round(), points)
        for index, values in self.levels.items():
            if self.moves[index]:
                # Just past halfway, so that rounding error does not decide a tie.
                edges = values[:-1] + (0.5 + 1e-6) * np.diff(values)
                own = points[:, index]
                found[:, index] = np.where(np.isnan(own), own, values[np.searchsorted(edges, own)])
        return found

    def line(
        self, train: np.ndarray, row: np.ndarray, feature: int, points: int, margin: float
    ) -> np.ndarray:
        """Possible inputs that differ from a training `row` in one feature, in rising order.

        A feature with levels takes each of them. Any other takes at most `points` values, over its
        range and `margin` times as much on each side.
        """
        if (along := self.levels.get(feature)) is None:
            first, last = np.nanmin(train[:, feature]), np.nanmax(train[:, feature])
            reach, low, high = margin * (last - first), self.low[feature], self.high[feature]
            along = np.linspace(max(first - reach, low), min(last + reach, high), points)
            along = np.unique(along.round() if self.whole[feature] else along)
        rows = np.tile(row, (len(along), 1))
        flags = [index for index, values in self.levels.items() if values.tolist() == [0, 1]]
        if feature in flags and not train[train[:, feature] == 1][:, flags].any(axis=0).all():
            # It excludes another flag, as in a one-hot group: all follow the most similar real row.
            for each, value in zip(rows, along, strict=True):
                real = train[train[:, feature] == value][:, flags]
                each[flags] = real[(real != row[flags]).sum(axis=1).argmin()]
        rows[:, feature] = along
        return rows


def _bounds(values: np.ndarray, counts: np.ndarray, kind: str) -> tuple[float, float]:
    """Of a column with these distinct values, each seen so many times."""
    first, last = values[0], values[-1]
    # A column that never reaches zero may go halfway there.
    low, high = first / 2 if first >= 0 else -math.inf, last / 2 if last <= 0 else math.inf
    if first >= 0 and last <= 1:  # a share, or a time of day
        high = max(last, LAST_SECOND) if kind == "time" else 1.0
    return first if _piles_up(counts) else low, last if _piles_up(counts[::-1]) else high


def _piles_up(counts: np.ndarray) -> bool:
    """Whether the first value is far commoner than its neighbours, as at a cap or a threshold."""
    usual = counts[1:4].mean()
    return bool(counts[0] > usual + PILE_UP_SDS * math.sqrt(usual))
