"""Named columns of cells, and what each column holds: numbers, dates, times or categories."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.tables import cells
from ppl_compare.data.tables.cells import folded, tidy
from ppl_compare.data.tables.parsing import NOTATIONS, Kind, Parser, Style, kind_of
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError, notify, unknown

KINDS: dict[str, Kind] = {"b": "flag", "M": "date", "m": "time", **dict.fromkeys("iuf", "number")}
SHORT_CODE = re.compile(r"(?!(no|ok|[yntfm])$)\w\w?")  # but no common answer
SAMPLED = 2_000  # distinct cells of a column, from which its kind is judged


class Column(NamedTuple):
    kind: Kind
    values: np.ndarray  # days since 1970 for dates, positions in `levels` for categories; or NaN
    levels: tuple[str, ...] = ()
    style: Style = Style()


@dataclass(frozen=True, eq=False)
class Table:
    cells: pd.DataFrame  # its columns are text, and distinct
    named: bool = True  # false where the names only count the columns
    reading: Reading = field(default_factory=Reading)
    lines: np.ndarray | None = None  # of each row, in its file
    facts: dict[str, Any] = field(default_factory=dict)  # how the file was read
    array: bool = False  # if so its labels are exact, and its columns have none
    styles: Mapping[str, Style] = field(default_factory=dict)  # of the columns that a fit knows

    @classmethod
    def of(cls, values: Any, what: str = "The inputs") -> "Table":
        """From a data frame, a series, or an array of rows."""
        if isinstance(values, Table):
            return values
        if isinstance(values, pd.Series | pd.Categorical):
            values = pd.Series(values).to_frame()
        if array := not isinstance(values, pd.DataFrame):
            values = pd.DataFrame(as_rows(values, what), copy=False)
        if 0 in values.shape:
            raise InputError(f"{what} have shape {values.shape}; give at least one row and column.")
        named = list(values.columns) != list(range(values.shape[1]))
        names = [tidy(name) if named else f"x{name}" for name in values.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{what} have two columns named {repeated[0]!r}; rename one.")
        return cls(values.set_axis(names, axis=1), named, array=array)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.cells.columns)

    @property
    def unignored(self) -> list[str]:
        """The names, less those that the user leaves out."""
        ignored = {*map(self.require, self.reading.ignore)}
        return [name for name in self.names if name not in ignored]

    def __len__(self) -> int:
        return len(self.cells)

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its letter case and spaces."""
        if name in self.cells.columns:
            return name
        if len(found := self._by_fold.get(folded(name), [])) > 1:
            raise InputError(f"{name!r} may be the column {' or '.join(found)}; spell it exactly.")
        return next(iter(found), None)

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
        vars(part).update(_conventions_shown=self._conventions_shown, _exact=self._exact)
        return part

    def place(self, name: str, row: int) -> str:
        number = row + 1 if self.lines is None else self.lines[row]
        return f"column {name!r}, {self.line_name} {number}"

    @property
    def line_name(self) -> str:
        return "line" if "separator" in self.facts else "row"

    def column(self, name: str, kind: Kind | None = None) -> Column:
        """As what it holds; or as a `kind`, which it must then be."""
        series = self.cells[name]
        if series.dtype.kind == "c":
            raise InputError(f"The column {name!r} is complex; give real numbers.")
        if (kind := kind or self.kind(name)) == "category":
            return self._categories(name)
        notation, held = NOTATIONS.get(kind, NOTATIONS["number"]), KINDS.get(series.dtype.kind)
        style = Style(getattr(self.reading, notation.option) or "")
        if held in ("number", "flag") and notation.kind == "number":
            values = series.to_numpy(dtype=float, na_value=np.nan)
        elif held == kind or (held, kind) == ("time", "number"):
            since = pd.to_datetime(series, utc=True) - cells.EPOCH if kind == "date" else series
            values = (since / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
        else:
            trained, (known, extra) = self.styles.get(name), self._conventions_shown
            shown = known if trained and trained.convention else known | extra
            place, separator = partial(self.place, name), self.facts.get("separator")
            values, style = Parser(
                notation, *self._distinct(name), place, self.reading, trained, shown, separator
            ).parse()
        if self.reading.missing:
            values = notation.without(values, self.reading.missing)
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise InputError(f"There is an infinite value in {self.place(name, bad[0])}; mend it.")
        return Column(kind, values, (), style)

    def kind(self, name: str) -> Kind:
        dtype, stated = self.cells[name].dtype, name in map(self.find, self.reading.number)
        if name in self._exact or (isinstance(dtype, pd.CategoricalDtype) and not stated):
            return "category"
        if dtype.kind in KINDS:
            return KINDS[dtype.kind]
        distinct = self._distinct(name)[1][:SAMPLED]
        kind = kind_of([cell for cell in distinct if not self.reading.marks_no_number(cell)])
        return "number" if stated and kind == "category" else kind

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """For each row, a position in the list of the column's distinct cells, tidied."""
        codes, distinct = self._distinct(name)
        return codes, [tidy(cell) for cell in distinct]

    def _categories(self, name: str) -> Column:
        codes, labels = self.labels(name)
        exact = self.array or name in self._exact or self.cells[name].dtype == "category"
        spellings: dict[str, Counter] = {}
        for label, count in zip(labels, np.bincount(codes), strict=True):
            absent = not label or folded(label) in self.reading.marks
            if not (absent if exact else self.reading.marks_no_label(label)):
                spellings.setdefault(folded(label), Counter())[label] += count
        groups = [[label for label, _ in spellings[key].most_common()] for key in sorted(spellings)]
        if exact or _case_matters(spellings):
            groups = [[label] for group in groups for label in sorted(group)]
        if merged := next((group for group in groups if len(group) > 1), None):
            notify(
                f"In the column {name!r}, {merged[0]!r} and {merged[1]!r} are taken as one label; "
                "--category keeps such spellings apart."
            )
        position = {label: index for index, group in enumerate(groups) for label in group}
        values = np.array([position.get(label, np.nan) for label in labels], dtype=float)
        return Column("category", values[codes], tuple(group[0] for group in groups))

    def _distinct(self, name: str) -> tuple[np.ndarray, list[Any]]:
        try:
            codes, distinct = pd.factorize(self.cells[name].astype(object), use_na_sentinel=False)
        except TypeError:
            raise InputError(f"The column {name!r} holds lists or the like; --ignore it.") from None
        return codes, distinct.tolist()

    @cached_property
    def _conventions_shown(self) -> tuple[set[str], set[str]]:
        """Those that a fit's columns need and did not in training, and those that others need."""
        shown: tuple[set[str], set[str]] = set(), set()
        for name in set(self.cells.select_dtypes(["object", "string"])) - self._exact:
            text = [*dict.fromkeys(c for c in self.cells[name] if isinstance(c, str))][:SAMPLED]
            for parse in (cells.as_number, cells.as_date):
                if len(found := [*filter(None, map(parse, text))]) > len(text) / 2:
                    needed = {min(each) for each in found if len(each) == 1}
                    shown[name not in self.styles].update(needed - {*self.styles.get(name, ())})
        return shown

    @cached_property
    def _exact(self) -> set[str | None]:
        return set(map(self.find, self.reading.category))

    @cached_property
    def _by_fold(self) -> Mapping[str, Sequence[str]]:
        return pd.Index(self.names).groupby(pd.Index(map(folded, self.names)))


def as_rows(values: Any, what: str) -> np.ndarray:
    """(rows, columns). Any further axes, such as an image's, are laid flat."""
    if not (array := as_array(values, what)).ndim:
        raise InputError(f"{what} have shape (); give (rows,) or (rows, columns).")
    return array.reshape(len(array), math.prod(array.shape[1:]))


def as_array(values: Any, what: str) -> np.ndarray:
    try:
        if np.ma.is_masked(values):
            return values.astype(float).filled(np.nan)
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        # Among text in a list, NumPy would turn a NaN into the label "nan".
        return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} do not form an array of rows: {error}") from error


def numbers(given: Any, what: str) -> np.ndarray:
    values = as_array(given, what)
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise InputError(f"{what} hold values that are not finite numbers; mend them.")
    return values


def _case_matters(spellings: dict[str, Counter]) -> bool:
    """In genotypes, in short codes that recur in both cases, and where nothing else varies."""
    return len(spellings) == 1 or any(
        cells.GENOTYPE.fullmatch(key)
        or (SHORT_CODE.fullmatch(key) and sorted(counts.values())[-2] > max(1, counts.total() / 10))
        for key, counts in spellings.items()
        if len(counts) > 1
    )
