"""Named columns of cells, and what each column holds: numbers, dates or categories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.tables import cells
from ppl_compare.data.tables.cells import folded, tidy
from ppl_compare.data.tables.parsing import DATES, NUMBERS, Notation, Parser, share_a_unit
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError, listed, notify, unknown

Kind = Literal["number", "date", "category", "flag"]

KINDS: dict[str, Kind] = {"b": "flag", "M": "date", **dict.fromkeys("iufm", "number")}  # by dtype
SAMPLED = 2_000  # distinct cells of a column, from which its kind is judged


class Column(NamedTuple):
    kind: Kind
    values: np.ndarray  # days since 1970 for dates, positions in `levels` for categories; or NaN
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    cells: pd.DataFrame  # its columns are text, and distinct
    named: bool = True  # false where the names only count the columns
    reading: Reading = field(default_factory=Reading)
    lines: np.ndarray | None = None  # of each row, in its file
    facts: dict[str, Any] = field(default_factory=dict)  # how the file was read

    @classmethod
    def of(cls, values: Any, what: str = "The inputs") -> "Table":
        """From a data frame, a series, or an array of rows."""
        if isinstance(values, Table):
            return values
        if isinstance(values, pd.Series | pd.Categorical):
            values = pd.Series(values).to_frame()
        if not isinstance(values, pd.DataFrame):
            values = pd.DataFrame(as_rows(values, what), copy=False)
        if 0 in values.shape:
            raise InputError(
                f"{what} have shape {values.shape}; give at least one row and one column."
            )
        named = list(values.columns) != list(range(values.shape[1]))
        names = [tidy(name) if named else f"x{name}" for name in values.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{what} have two columns named {repeated[0]!r}; rename one.")
        return cls(values.set_axis(names, axis=1), named)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.cells.columns)

    def __len__(self) -> int:
        return len(self.cells)

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its letter case and spaces."""
        if name in self.cells.columns:
            return name
        if len(found := self._by_fold.get(folded(name), [])) > 1:
            raise InputError(
                f"{name!r} may be any of the columns {listed(found)}; spell it exactly."
            )
        return found[0] if found else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            error = unknown("column", name, self.names)
            hint = " No header was found; if there is one, give its line with --header-row."
            raise InputError(f"{error}{hint * (self.facts.get('header_row') == 0)}")
        return found

    def take(self, rows: Any = slice(None), names: Sequence[str] | None = None) -> "Table":
        """Some rows and columns. They keep the conventions of the whole."""
        lines = (np.arange(len(self)) + 1 if self.lines is None else self.lines)[rows]
        part = replace(self, cells=self.cells.iloc[rows][list(names or self.names)], lines=lines)
        vars(part).update(_whole=self._whole, _exact=self._exact)
        return part

    def place(self, name: str, row: int) -> str:
        number = row + 1 if self.lines is None else self.lines[row]
        return f"column {name!r}, {'line' if 'separator' in self.facts else 'row'} {number}"

    def column(self, name: str, kind: Kind | None = None) -> Column:
        """As what it holds; or as a `kind`, which it must then be."""
        series = self.cells[name]
        if series.dtype.kind == "c":
            raise InputError(f"The column {name!r} is complex; give real numbers.")
        if (kind := kind or self.kind(name)) == "category":
            return self._categories(name)
        if series.dtype.kind in "biuf" and kind != "date":
            values = series.to_numpy(dtype=float, na_value=np.nan)
        elif series.dtype.kind == ("M" if kind == "date" else "m"):
            since = pd.to_datetime(series, utc=True) - cells.EPOCH if kind == "date" else series
            values = (since / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
        else:
            values = self._parsed(name, DATES if kind == "date" else NUMBERS)
        if kind != "date" and self.reading.missing:  # by value, however it is spelled
            codes = [cells.as_number(text.replace(",", ".")).first for text in self.reading.missing]
            values = np.where(np.isin(values, np.array(codes, dtype=float)), np.nan, values)
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"There is an infinite value in {self.place(name, bad[0])}; mend it, or leave the "
                "cell empty."
            )
        return Column(kind, values)

    def kind(self, name: str) -> Kind:
        series = self.cells[name]
        if name in self._exact or isinstance(series.dtype, pd.CategoricalDtype):
            return "category"
        if series.dtype.kind in KINDS:
            return KINDS[series.dtype.kind]
        distinct = self._distinct(name)[1][:SAMPLED]
        present = [cell for cell in distinct if not self.reading.marks_no_number(cell)]
        if present and all(folded(cell) in cells.FLAGS for cell in present):
            return "flag"
        if NUMBERS.prevails(present):
            return "number"
        if DATES.prevails(present):
            return "date"
        return "number" if share_a_unit(present) else "category"

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """For each row, a position in the list of the column's distinct cells, tidied."""
        codes, distinct = self._distinct(name)
        return codes, [tidy(cell) for cell in distinct]

    def _categories(self, name: str) -> Column:
        codes, labels = self.labels(name)
        exact = name in self._exact or isinstance(self.cells[name].dtype, pd.CategoricalDtype)
        spellings: dict[str, Counter] = {}
        for label, count in zip(labels, np.bincount(codes), strict=True):
            absent = not label or folded(label) in self.reading.marks
            if not (absent if exact else self.reading.marks_no_label(label)):
                spellings.setdefault(label if exact else folded(label), Counter())[label] += count
        keys = sorted(spellings, key=lambda key: (folded(key), key))
        position = {label: index for index, key in enumerate(keys) for label in spellings[key]}
        levels = tuple(spellings[key].most_common(1)[0][0] for key in keys)
        if not exact and len(levels) <= SAMPLED:
            _notice_doubts(name, [list(each) for each in spellings.values()])
        values = np.array([position.get(label, np.nan) for label in labels], dtype=float)
        return Column("category", values[codes], levels)

    def _parsed(self, name: str, notation: Notation) -> np.ndarray:
        codes, distinct = self._distinct(name)
        parser = Parser(
            notation,
            distinct,
            lambda index: self.place(name, int((codes == index).argmax())),
            self.reading,
            lambda: self._whole._evidence[notation],
            semicolons=self.facts.get("separator") == ";",
        )
        return parser.values()[codes]

    def _distinct(self, name: str) -> tuple[np.ndarray, list[Any]]:
        series = self.cells[name].astype(object)
        try:
            codes, distinct = pd.factorize(series, use_na_sentinel=False)
        except TypeError:
            raise InputError(
                f"The column {name!r} holds lists or the like; give one value a cell, or leave it "
                "out with --ignore."
            ) from None
        return codes, distinct.tolist()

    @cached_property
    def _whole(self) -> "Table":
        return self

    @cached_property
    def _evidence(self) -> dict[Notation, set[int]]:
        columns = [
            list(dict.fromkeys(c for c in column if isinstance(c, str)))[:SAMPLED]
            for name, column in self.cells.select_dtypes(["object", "string"]).items()
            if name not in self._exact
        ]
        return {notation: notation.evidence(columns) for notation in (NUMBERS, DATES)}

    @cached_property
    def _exact(self) -> set[str | None]:
        return set(map(self.find, self.reading.category))

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(name), []).append(name)
        return found


def as_rows(values: Any, what: str) -> np.ndarray:
    """(rows, columns). Images, of two axes or three with the channels first, are laid flat."""
    array = as_array(values, what)
    if array.ndim in (3, 4) and min(array.shape[-2:]) > 1:
        return array.reshape(len(array), np.prod(array.shape[1:]))
    if array.ndim not in (1, 2):
        raise InputError(
            f"{what} have shape {array.shape}; give (rows,), (rows, columns), or images as "
            "(rows, channels, height, width)."
        )
    return array[:, None] if array.ndim == 1 else array


def as_array(values: Any, what: str) -> np.ndarray:
    try:
        if np.ma.is_masked(values):
            return values.astype(float).filled(np.nan)
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} do not form an array of rows: {error}") from error


def _notice_doubts(name: str, spellings: list[list[str]]) -> None:
    if merged := [each for each in spellings if len(each) > 1]:
        notify(
            f"In the column {name!r}, {' and '.join(map(repr, merged[0][:2]))} are taken as one "
            "label; --category keeps such spellings apart."
        )
    words = [each[0] for each in spellings if not cells.is_value(each[0])]
    if 0 < len(words) < len(spellings) / 2:
        notify(
            f"The column {name!r} is read as categories, since it has {words[0]!r} among its "
            "numbers; if that marks a missing value, say so with --missing."
        )
