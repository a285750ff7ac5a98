"""Groups of rows, as conditions on named columns, in the user's units and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset

FEW_VALUES = 12  # a column with no more is taken value by value
CUTS = (0.01, 0.04, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.96, 0.99)  # as quantiles
SECONDS_A_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: np.ndarray  # as in `Dataset.x`
    kind: str = "number"  # or another of a schema's, or "probability"
    levels: Sequence[str] = ()

    @cached_property
    def distinct(self) -> np.ndarray | None:
        """Its values, if it is a category or has few."""
        found = np.unique(self.values[~np.isnan(self.values)])
        return found if self.levels or len(found) <= FEW_VALUES else None

    def cuts(self, rows: np.ndarray) -> np.ndarray:
        """Round values that divide these rows."""
        values = self.values[rows]
        if not len(values := values[np.isfinite(values)]):
            return values
        if self.distinct is not None:
            return self.distinct[1:]
        cuts = np.unique(np.quantile(values, CUTS, method="lower"))
        if len(cuts) == 1:
            return cuts
        gaps = np.diff(cuts, prepend=-np.inf, append=np.inf)
        step = 10 ** np.floor(np.log10(np.minimum(gaps[1:], gaps[:-1]) / 2))
        return np.round(cuts / step) * step

    def written(self, value: float) -> str:
        if self.levels:
            return repr(str(self.levels[int(value)]))
        if self.kind == "date":
            moment = np.datetime64(round(value * SECONDS_A_DAY), "s")
            return str(moment).removesuffix("T00:00:00").replace("T", " ")
        if self.kind == "time":
            return str(pd.Timedelta(days=value).round("s")).removeprefix("0 days ")
        return f"{value:.0%}" if self.kind == "probability" else f"{value:.12g}"


class Condition(NamedTuple):
    """low ≤ value < high; or the one value, if they are equal; or a missing one, if NaN."""

    column: int
    low: float
    high: float

    def holds(self, columns: Sequence[Column]) -> np.ndarray:
        values = columns[self.column].values
        if np.isnan(self.low):
            return np.isnan(values)
        return (values == self.low) | ((self.low < values) & (values < self.high))

    def written(self, columns: Sequence[Column]) -> str:
        column = columns[self.column]
        if np.isnan(self.low):
            return f"{column.name} is missing{' or new' * bool(column.levels)}"
        if self.low == -np.inf:
            return f"{column.name} is below {column.written(self.high)}"
        end = ""
        if self.high > self.low:
            end = " or more" if self.high == np.inf else f" to {column.written(self.high)}"
        if column.kind == "date":
            end = end.replace("more", "later")
        return f"{column.name} is {column.written(self.low)}{end}"


Group = tuple[Condition, ...]  # the rows that meet them all
EVERY_ROW: Group = ()


def narrowed(group: Group, new: Condition) -> Group:
    """With one condition for each column."""
    for old in group:
        if old.column == new.column:
            new = Condition(new.column, max(old.low, new.low), min(old.high, new.high))
    return (*(old for old in group if old.column != new.column), new)


def input_columns(data: Dataset, used: Sequence[int]) -> list[Column]:
    schema = data.schema
    levels = schema.levels or ((),) * len(schema.features)
    return [Column(schema.features[i], data.x[:, i], schema.kind(i), levels[i]) for i in used]


def distance_column(data: Dataset, train: Dataset, used: Sequence[int]) -> Column:
    """The root mean square of the numeric inputs, standardised as the training rows would be."""
    squares, count = np.zeros(len(data)), 0
    for index in used:
        known = train.x[~np.isnan(train.x[:, index]), index]
        if train.schema.kind(index) != "category" and (sd := known.std()) > 0:
            squares += np.nan_to_num((data.x[:, index] - known.mean()) / sd) ** 2
            count += 1
    # With one input it would only be a harder way to name a range of that input.
    values = np.sqrt(squares / count) if count > 1 else np.zeros(len(data))
    return Column("the distance from the training rows' mean (in sds)", values)


def label_columns(groups: Mapping[str, np.ndarray]) -> list[Column]:
    coded = {name: pd.factorize(labels, use_na_sentinel=False) for name, labels in groups.items()}
    return [
        Column(name, codes.astype(float), "category", tuple(levels))
        for name, (codes, levels) in coded.items()
    ]


def by_value(columns: Sequence[Column], index: int) -> tuple[np.ndarray, list[Condition]]:
    """A partition of the rows: each one's position in a list of conditions."""
    values, codes = np.unique(columns[index].values, return_inverse=True)
    return codes, [Condition(index, value, value) for value in values]


def by_range(
    columns: Sequence[Column], index: int, cuts: np.ndarray
) -> tuple[np.ndarray, list[Condition]]:
    """The same, with the missing values last."""
    values, ends = columns[index].values, [-np.inf, *cuts, np.inf]
    codes = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values, "right"))
    ranges = [Condition(index, ends[i], ends[i + 1]) for i in range(len(cuts) + 1)]
    return codes, [*ranges, Condition(index, np.nan, np.nan)]
