"""The input columns by name and kind, and the matrix that stands for them.

In that matrix a category is its position among the column's levels, a date is its days since 1970,
and a missing value is NaN. All else is in the user's units.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.tables.cells import as_number, folded
from ppl_compare.data.tables.table import Column, Kind, Table, as_rows
from ppl_compare.errors import InputError, listed, notify


@dataclass(frozen=True)
class Schema:
    features: tuple[str, ...]
    named: bool
    levels: tuple[tuple[str, ...], ...] = ()  # for each feature, if any is a category
    dates: tuple[int, ...] = ()  # their positions
    missing: tuple[str, ...] = ()  # the user's own marks of a missing value

    @classmethod
    def infer(cls, table: Table) -> tuple["Schema", np.ndarray]:
        matrix, levels, dates = np.empty(table.cells.shape), [], []
        for index, name in enumerate(table.names):
            kind, matrix[:, index], own = table.column(name)
            levels.append(own)
            dates += [index] * (kind == "date")
        named = table.named or bool(table.facts)
        return cls(
            table.names,
            named,
            tuple(levels) * any(levels),
            tuple(dates),
            tuple(table.reading.missing),
        ), matrix

    def kind(self, index: int) -> Kind:
        if self.levels and self.levels[index]:
            return "category"
        return "date" if index in self.dates else "number"

    def matrix(self, x: Any, needed: Mapping[int, Container[int]]) -> np.ndarray:
        """Tables are matched by name, and arrays by position.

        `needed` has the features that must be there, each with the levels that were seen.
        """
        if not isinstance(x, Table | pd.DataFrame | pd.Series | pd.Categorical):
            x = as_rows(x, "The inputs")
            fits = x.dtype.kind in "biuf" and x.shape[1] == len(self.features) and len(x)
            if fits and not np.isinf(x).any():
                return x.astype(float, copy=False)
        table = Table.of(x)
        if set(self.missing) - set(table.reading.missing):
            marks = (*self.missing, *table.reading.missing)
            table = replace(table, reading=replace(table.reading, missing=marks))
        matrix, gaps = np.full((len(table), len(self.features)), np.nan), []
        for index, name in self._matched(table, needed).items():
            if (kind := self.kind(index)) == "category":
                matrix[:, index] = self._positions(
                    table, name, self.levels[index], needed.get(index)
                )
            else:
                matrix[:, index] = table.column(name, kind).values
                gaps += [name] * bool(index in needed and np.isnan(matrix[:, index]).any())
        if gaps:
            notify(f"Missing values are filled in from the training rows, in: {listed(gaps)}.")
        return matrix

    def doubt_array(self, x: Any) -> None:
        """An array of numbers holds positions, which a numeric label could be taken for."""
        if isinstance(x, Table | pd.DataFrame | pd.Series | pd.Categorical) or not self.levels:
            return
        doubtful = [
            name
            for name, levels in zip(self.features, self.levels, strict=True)
            if any(as_number(level).first not in (None, at) for at, level in enumerate(levels))
        ]
        if doubtful and as_rows(x, "The inputs").dtype.kind in "biuf":
            notify(
                f"In an array, the categories of {listed(doubtful)} are read as positions from 0, "
                "not as their labels; give a data frame to use the labels."
            )

    def typed(self, table: Table) -> pd.DataFrame:
        """Its columns of these features, each read as the same kind."""
        matched = self._matched(table, range(len(self.features)))
        columns = {
            self.features[i]: table.column(name, self.kind(i)) for i, name in matched.items()
        }
        return pd.DataFrame({name: _series(column) for name, column in columns.items()})

    def frame(self, matrix: np.ndarray) -> pd.DataFrame:
        levels = self.levels or ((),) * len(self.features)
        return pd.DataFrame(
            {
                name if self.named else index: _series(Column(self.kind(index), values, own))
                for index, (name, values, own) in enumerate(
                    zip(self.features, matrix.T, levels, strict=True)
                )
            }
        )

    def without_levels(self, unused: set[int]) -> "Schema":
        """Free text would otherwise be stored with every fit."""
        levels = tuple(own[:1] if index in unused else own for index, own in enumerate(self.levels))
        return replace(self, levels=levels)

    def _matched(self, table: Table, needed: Iterable[int]) -> dict[int, str]:
        count, found = len(self.features), [*map(table.find, self.features)]
        by_name = table.named and (self.named or None not in found)
        if not by_name and len(table.names) == count:
            if table.facts and self.named:
                notify(f"There is no header, so the columns are taken as: {listed(self.features)}.")
            return dict(enumerate(table.names))
        if not by_name and (None in found or not table.facts):
            raise InputError(
                f"The inputs have {len(table.names)} columns but the fit has {count}; "
                f"give a header that names them, or an array of shape (rows, {count})."
            )
        if absent := [self.features[index] for index in sorted(needed) if found[index] is None]:
            raise InputError(
                f"The inputs lack the column {absent[0]!r}; "
                f"the fit needs: {listed(self.features[index] for index in sorted(needed))}."
            )
        return {index: name for index, name in enumerate(found) if name is not None}

    @staticmethod
    def _positions(
        table: Table, name: str, levels: tuple[str, ...], seen: Container[int] | None
    ) -> np.ndarray:
        codes, labels = table.labels(name)
        exact = {level: index for index, level in enumerate(levels)}
        loose = {folded(level): index for level, index in exact.items()}
        positions = [exact.get(label, loose.get(folded(label))) for label in labels]
        unseen = [
            repr(label)
            for label, position in zip(labels, positions, strict=True)
            if seen is not None and position not in seen and not table.reading.marks_no_label(label)
        ]
        if unseen:
            notify(
                f"The column {name!r} has categories that the training rows lack "
                f"({listed(unseen, 5)}); they are treated as missing."
            )
        return np.array(positions, dtype=float)[codes]


def _series(column: Column) -> Any:
    if column.kind == "category":
        codes = np.where(column.values < len(column.levels), column.values, -1)
        return pd.Categorical.from_codes(codes.astype(int), column.levels)
    if column.kind == "date":
        # Microseconds reach the years that nanoseconds cannot.
        return np.round(column.values * 86_400e6).astype("datetime64[us]")
    return column.values
