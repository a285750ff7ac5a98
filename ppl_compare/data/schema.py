"""The input columns by name and kind, and the matrix that stands for them.

In that matrix a category is its position among the column's levels, a date is its days since 1970,
a time is in days, and a missing value is NaN. All else is in the user's units.
"""

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.screening import refuse_sentinels
from ppl_compare.data.tables.cells import GENOTYPE, as_number, folded, tidy
from ppl_compare.data.tables.parsing import GUESSED, NOTATIONS, Kind, Style
from ppl_compare.data.tables.table import Column, Table, as_rows
from ppl_compare.errors import InputError, listed, notify

LABELLED = Table | pd.DataFrame | pd.Series | pd.Categorical
Styles = tuple[tuple[str, str, str], ...]  # a column's name, and its `Style`


@dataclass(frozen=True)
class Schema:
    features: tuple[str, ...]
    named: bool
    levels: tuple[tuple[str, ...], ...] = ()  # for each feature, if any is a category
    dates: tuple[int, ...] = ()  # their positions
    missing: tuple[str, ...] = ()  # the user's own marks of a missing value
    # These are by name, and cover the targets too. They bear on reading, not on the matrix.
    times: tuple[str, ...] = field(default=(), compare=False)
    numbers: tuple[str, ...] = field(default=(), compare=False)  # where -999 is no code
    styles: Styles = field(default=(), compare=False)

    @classmethod
    def infer(cls, table: Table, labels: Container[str] = ()) -> tuple["Schema", np.ndarray]:
        """The columns in `labels` are read as categories, whatever they hold."""
        matrix, columns = np.empty(table.cells.shape), {}
        for index, name in enumerate(table.names):
            column = table.column(name, "category" if name in labels else None)
            matrix[:, index] = column.values
            columns[name] = column._replace(values=matrix[:, index])
        levels = tuple(column.levels for column in columns.values())
        dates = tuple(i for i, column in enumerate(columns.values()) if column.kind == "date")
        named, missing = table.named or bool(table.facts), tuple(table.reading.missing)
        schema = cls(table.names, named, levels * any(levels), dates, missing)
        return schema.noting(table, columns), matrix

    def noting(self, table: Table, columns: Mapping[str, Column]) -> "Schema":
        """With how these columns of the table are written."""
        numbers = {*map(table.find, table.reading.number)}
        return replace(
            self,
            times=(*self.times, *(name for name in columns if columns[name].kind == "time")),
            numbers=(*self.numbers, *(name for name in columns if name in numbers)),
            styles=(
                *self.styles,
                *((name, *c.style) for name, c in columns.items() if any(c.style)),
            ),
        )

    def of_use(self, used: Container[int], targets: Collection[str]) -> "Schema":
        """What a fit stores: of a column that it leaves out, the name and the kind alone."""
        names = {*targets, *(name for index, name in enumerate(self.features) if index in used)}
        return replace(
            self,
            levels=tuple(
                own if i in used or not own else ("",) for i, own in enumerate(self.levels)
            ),
            numbers=tuple(name for name in self.numbers if name in names),
            styles=tuple((n, *style) for n, style in self._known_styles().items() if n in names),
        )

    def kind(self, index: int) -> Kind:
        if self.levels and self.levels[index]:
            return "category"
        if self.features[index] in self.times:
            return "time"
        return "date" if index in self.dates else "number"

    def recalled(self, table: Table, names: Mapping[str, str]) -> Table:
        """The table, set to be read as the training rows were. `names` maps ours to its own."""
        known = self._known_styles()
        styles = {own: known.get(name, Style()) for name, own in names.items()}
        commas = [name for name, style in styles.items() if style.convention == ","]
        parsed = table.facts.get("format") == "text" and "separator" not in table.facts
        if (
            commas and parsed and not table.reading.decimal
        ):  # a large file's cells are numbers by now
            raise InputError(
                f"The column {commas[0]!r} had decimal commas in training; say what this file has "
                "with --decimal."
            )
        missing = tuple(dict.fromkeys((*self.missing, *table.reading.missing)))
        # Our other columns, such as the target, show too whether a convention has changed.
        styles = {own: known[name] for name in known if (own := table.find(name))} | styles
        return replace(table, reading=replace(table.reading, missing=missing), styles=styles)

    def matrix(
        self,
        x: Any,
        needed: Mapping[int, Container[int]],
        trained: Callable[[int], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Tables are matched by label, and arrays by position.

        `needed` has the features that must be there, each with the levels that were seen. `trained`
        gives a feature's training values, beside which a code such as -999 stands out.
        """
        if not isinstance(x, LABELLED):
            x = as_rows(x, "The inputs")
        table = Table.of(x)
        if table.array and self._holds_positions(x):
            matrix = NOTATIONS["number"].without(x, self.missing) if self.missing else x
            matrix, matched = matrix.astype(float, copy=False), dict(enumerate(table.names))
        else:
            matched = self._matched(table, needed)
            table = self.recalled(table, {self.features[i]: matched[i] for i in needed})
            matrix = self._read(table, matched, needed)
        kept = {*map(table.find, table.reading.number)}
        for index, name in matched.items():
            if (
                trained
                and index in needed
                and not (name in kept or self.features[index] in self.numbers)
            ):
                refuse_sentinels(
                    table, name, Column(self.kind(index), matrix[:, index]), trained(index)
                )
        return matrix

    def refuse_ambiguous_array(self, x: Any) -> None:
        """Refuse an array whose categories could be positions, as in `Dataset.x`, or labels."""
        if isinstance(x, LABELLED) or not self.levels:
            return
        x = as_rows(x, "The inputs")
        if x.dtype.kind not in "biuf" or x.shape[1] != len(self.features) or np.isinf(x).any():
            return
        labels = {  # of each category, the position of each label that is a number
            index: {as_number(level).get("."): at for at, level in enumerate(levels)}
            for index, levels in enumerate(self.levels)
            if len(levels) > 1
        }
        given = {index: {*x[~np.isnan(x[:, index]), index].tolist()} for index in labels}
        if not self._holds_positions(x):
            doubtful = [index for index in labels if given[index] and {*labels[index]} == {None}]
        elif all(given[index] <= labels[index].keys() for index in labels):
            doubtful = [i for i in labels if any(labels[i][each] != each for each in given[i])]
        else:
            return
        if doubtful:
            raise InputError(
                f"It is unclear whether the array has labels of {self.features[doubtful[0]]!r} or "
                "their positions from 0; give a data frame of the labels, such as data.inputs."
            )

    def frame(self, matrix: np.ndarray) -> pd.DataFrame:
        levels = self.levels or ((),) * len(self.features)
        return pd.DataFrame(
            {
                name if self.named else int(name[1:]): series(Column(self.kind(i), values, own))
                for i, (name, values, own) in enumerate(
                    zip(self.features, matrix.T, levels, strict=True)
                )
            }
        )

    def _known_styles(self) -> dict[str, Style]:
        styles = {n: Style(mark.replace(GUESSED, ""), unit) for n, mark, unit in self.styles}
        return {name: style for name, style in styles.items() if any(style)}

    def _holds_positions(self, x: np.ndarray) -> bool:
        """Whether an array is a matrix like ours, rather than a table of labels."""
        if x.dtype.kind not in "biuf" or x.shape[1] != len(self.features) or np.isinf(x).any():
            return False
        return all(
            (np.isnan(x[:, index]) | np.isin(x[:, index], range(len(levels)))).all()
            for index, levels in enumerate(self.levels)
            if len(levels) > 1
        )

    def _matched(self, table: Table, needed: Iterable[int]) -> dict[int, str]:
        count, found = len(self.features), [self._find(table, name) for name in self.features]
        absent = [self.features[index] for index in sorted(needed) if found[index] is None]
        # Labels that are not the fit's say nothing, unless one of the fit's is in another place.
        in_place = len(table.names) == count and all(
            name in (None, own) for name, own in zip(found, table.names, strict=True)
        )
        headerless = not table.named and bool(table.facts) and len(table.names) == count
        if headerless or (in_place and not (table.named and self.named)):
            stated = table.reading.header_row == 0 or None not in found
            counted = all(re.fullmatch(r"column\d+", name) for name in self.features)
            if headerless and count > 1 and self.named and not (counted or stated):
                raise InputError(
                    "There is no header; add one, or give --header-row 0 if the columns are, in "
                    f"this order: {listed(self.features)}."
                )
            return dict(enumerate(table.names))
        if absent and not (table.named and (self.named or any(found))):
            raise InputError(
                f"The inputs have {len(table.names)} columns that do not match the fit's {count}; "
                f"give a header that names them, or an array of shape (rows, {count})."
            )
        if absent:
            raise InputError(
                f"The inputs lack the column {absent[0]!r}; "
                f"the fit needs: {listed(self.features[index] for index in sorted(needed))}."
            )
        return {index: name for index, name in enumerate(found) if name is not None}

    def _find(self, table: Table, feature: str) -> str | None:
        """The label 1 has the name x1 among the labels 0, 1, …, and the name 1 among any others."""
        if table.array:
            return None
        if table.named:
            return table.find(feature) or (None if self.named else table.find(feature[1:]))
        return table.find(f"x{feature}" if feature.isdecimal() else feature)

    def _read(
        self, table: Table, matched: Mapping[int, str], needed: Mapping[int, Container[int]]
    ) -> np.ndarray:
        matrix, gaps = np.full((len(table), len(self.features)), np.nan), []
        for index, name in matched.items():
            if (kind := self.kind(index)) == "category":
                matrix[:, index] = _positions(table, name, self.levels[index], needed.get(index))
            elif index in needed:
                matrix[:, index] = table.column(name, kind).values
                gaps += [name] * bool(np.isnan(matrix[:, index]).any())
            else:
                with suppress(InputError):  # no prediction depends on it
                    matrix[:, index] = table.column(name, kind).values
        if gaps:
            notify(f"Missing values are filled in from the training rows, in: {listed(gaps)}.")
        return matrix


def positions(labels: Iterable[Any], levels: Sequence[Any]) -> list[int | None]:
    """Where each label is among the levels. Another spelling counts, unless spelling matters."""
    exact = {level: index for index, level in enumerate(levels)}
    loose = {folded(level): index for level, index in exact.items()}
    if len(loose) < len(exact):
        loose = {}
    loose = {key: index for key, index in loose.items() if not GENOTYPE.fullmatch(key)}
    written = {tidy(level): index for level, index in exact.items()}  # 1 for "1", and the reverse
    return [exact.get(each, written.get(tidy(each), loose.get(folded(each)))) for each in labels]


def _positions(
    table: Table, name: str, levels: tuple[str, ...], seen: Container[int] | None
) -> np.ndarray:
    codes, labels = table.labels(name)
    found = positions(labels, levels)
    unseen = [
        repr(label)
        for label, position in zip(labels, found, strict=True)
        if seen is not None and position not in seen and not table.reading.marks_no_label(label)
    ]
    if unseen:
        notify(
            f"The column {name!r} has categories that the training rows lack "
            f"({listed(unseen, 5)}); they are treated as missing."
        )
    return np.array(found, dtype=float)[codes]


def series(column: Column) -> Any:
    if column.kind == "category":
        codes = np.where(column.values < len(column.levels), column.values, -1)
        return pd.Categorical.from_codes(codes.astype(int), column.levels)
    if column.kind in ("date", "time"):
        # Microseconds reach the years that nanoseconds cannot.
        unit = "datetime64[us]" if column.kind == "date" else "timedelta64[us]"
        return np.round(column.values * 86_400e6).astype(unit)
    return column.values
