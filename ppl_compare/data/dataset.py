"""Rows of inputs and targets, checked once, in the user's own units."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.schema import LABELLED, Schema, positions
from ppl_compare.data.screening import identifiers, refuse_sentinels
from ppl_compare.data.tables.cells import folded
from ppl_compare.data.tables.parsing import Kind
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.table import Column, Table, as_array
from ppl_compare.errors import InputError, unknown

MAX_CODES = 10  # whole numbers with more values than this are not taken for class labels
TASKS = ("regression", "classification")
ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "present", "positive", "pos", "1"), 1.0)
ANSWERS |= dict.fromkeys(("no", "n", "false", "f", "absent", "negative", "neg", "0"), 0.0)
PANDAS = pd.DataFrame | pd.Series


class Blocks(NamedTuple):
    """Rows with one code are held out together."""

    kind: str  # "group"; or "time", whose codes are in order
    column: str
    codes: np.ndarray


class Dataset:
    """Rows of inputs and their targets, from arrays or pandas objects.

    Args:
        x: (rows, features) of numbers, categories, dates, times or missing values; or an array of
            any shape after its rows, such as images (rows, channels, height, width).
        y: (rows,) or (rows, outputs). Text, boolean and categorical targets are classes, and so
            are two whole numbers, and integers that count up from 0 or 1 to at most 10 values.
            Other numbers are regressed on. One of several targets may be blank (NaN) in a row.
        name: what reports call the data.
        task: "regression" or "classification". It overrides that guess, as a likelihood does.
        reading: the options of `load_data`, such as `missing=-999`.
    """

    from_table = False  # if so, a constant column is left out even where nothing is standardised
    opaque = False  # its inputs are a backbone's features, which mean nothing one by one
    identifiers: tuple[str, ...] = ()  # features that name their rows, which no fit uses
    shape: tuple[int, ...] | None = None  # of one row, where the inputs were an array
    others: Table | None = None  # columns that are no input, by which rows may still be grouped
    notes: tuple[str, ...] = ()  # what its reading skipped or left out
    blocks: Blocks | None = None
    groups: Mapping[str, np.ndarray] = {}  # by column, each row's label
    index: pd.Index | None = None  # of the pandas objects that the rows came from
    _lines: np.ndarray | None = None  # of each row, where it was read
    _line_name = "row"

    def __init__(
        self, x: Any, y: Any, *, name: str = "data", task: str | None = None, **reading: Any
    ) -> None:
        if task not in (None, *TASKS):
            raise unknown("task", task, TASKS)
        if not isinstance(x, LABELLED):
            x = as_array(x, "The inputs")
        inputs, outputs = Table.of(x), _target_table(y)
        if len(inputs) != len(outputs):
            raise InputError(
                f"There are {len(inputs)} rows of inputs but {len(outputs)} of targets; "
                "give one target for each row."
            )
        require_same_order(index_of(x), y)
        self.index = index_of(y) if index_of(x) is None else index_of(x)
        whole = inputs
        if reading:
            whole, outputs = _with_options(inputs, outputs, Reading.of(**reading))
            inputs = _without_ignored(whole)
        if isinstance(x, PANDAS):
            # They stay, as labels: in a few test rows, a category can look like an identifier.
            self.identifiers = tuple(identifiers(inputs, inputs.names))
        self.name, self.task, self.targets = name, task, outputs.names
        self.shape = shape = x.shape[1:] if isinstance(x, np.ndarray) else None
        images = shape and len(shape) in (2, 3) and min(shape[-2:]) > 1
        self.image: Any = (1, *x.shape[1:])[-3:] if images else None
        schema, self.x = Schema.infer(inputs, self.identifiers)
        columns = _target_columns(outputs, task, from_file=isinstance(y, Table))
        self.y, self.categorical = _target_values(outputs, columns, task)
        self.schema = schema.noting(outputs, columns)
        self.note_places(outputs)
        if self.identifiers or whole is not inputs:
            self.note_others(whole)
        for index, feature in enumerate(self.features):
            if not self.image and feature not in self.schema.numbers:
                refuse_sentinels(inputs, feature, Column(schema.kind(index), self.x[:, index]))
        for target, column in columns.items():
            if not self.categorical and target not in self.schema.numbers:
                refuse_sentinels(outputs, target, column)

    @classmethod
    def of_checked(
        cls,
        x: np.ndarray,
        y: np.ndarray,
        *,
        schema: Schema,
        targets: tuple[str, ...],
        task: str,
        name: str,
        image: Any = None,
    ) -> "Dataset":
        """From the `x` and `y` of rows that were read before, such as stored ones, as they are."""
        data = cls.__new__(cls)
        data.x, data.y, data.schema, data.targets, data.image = x, y, schema, targets, image
        data.name, data.task, data.categorical = name, task, task == "classification"
        return data

    @property
    def features(self) -> tuple[str, ...]:
        return self.schema.features

    @property
    def inputs(self) -> pd.DataFrame:
        """`x` with its names, labels and dates. In `x` itself those are positions and days."""
        return self.schema.frame(self.x)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}: {len(self)} rows, {len(self.features)} features, "
            f"{'classes of' if self.categorical else 'target'} {', '.join(self.targets)})"
        )

    @property
    def clusters(self) -> np.ndarray | None:
        """Of each row, where whole groups are held out."""
        return self.blocks.codes if self.blocks and self.blocks.kind == "group" else None

    def spaced(self, count: int) -> "Dataset":
        """At most so many of the rows, from the first to the last."""
        return self.take(spaced(len(self), count))

    def take(self, rows: np.ndarray) -> "Dataset":
        """The data set of the given rows."""
        part = copy.copy(self)
        part.x, part.y, part._lines = self.x[rows], self.y[rows], self.places[rows]
        if self.others is not None:
            part.others = self.others.take(rows)
        if self.index is not None:
            part.index = self.index[rows]
        if self.blocks:
            part.blocks = self.blocks._replace(codes=self.blocks.codes[rows])
        part.groups = {name: labels[rows] for name, labels in self.groups.items()}
        return part

    def column(self, name: str) -> tuple[str, Column]:
        """An input or a column that is left out, whatever its letter case, and its exact name."""
        if self.others is not None and (found := self.others.find(name)):
            return found, self.others.column(found)
        known = [*self.features, *self.targets]
        if (index := positions([name], known)[0]) is None:
            others = () if self.others is None else self.others.names
            raise unknown("column", name, dict.fromkeys((*self.features, *others)))
        if index >= len(self.features):
            raise InputError(
                f"{known[index]} is a target, and rows chosen by their outcome would make any "
                "model look wrong; name a column that is known when predicting."
            )
        levels = self.schema.levels[index] if self.schema.levels else ()
        return known[index], Column(self.schema.kind(index), self.x[:, index], levels)

    def is_stated_number(self, name: str) -> bool:
        """Whether the user said that this column, an input or not, holds plain numbers."""
        left_out = () if self.others is None else map(self.others.find, self.others.reading.number)
        return name in (*self.schema.numbers, *left_out)

    @property
    def places(self) -> np.ndarray:
        """Each row's number, from 1, in the file or the array that it came from."""
        return np.arange(len(self)) + 1 if self._lines is None else self._lines

    def place(self, row: int, column: str) -> str:
        return f"column {column!r}, {self._line_name} {self.places[row]}"

    def note_places(self, table: Table) -> None:
        self._lines, self._line_name = table.lines, table.line_name

    def without_others(self) -> "Dataset":
        """What is left out may name a row, so no fit keeps it."""
        bare = copy.copy(self)
        bare.others, bare.groups, bare.index = None, {}, None
        return bare

    def note_others(self, table: Table) -> None:
        used = {*map(table.find, (*self.features, *self.targets))} - {*self.identifiers}
        if names := [name for name in table.names if name not in used]:
            self.others = table.take(names=names)


def spaced(length: int, count: int) -> np.ndarray:
    """At most `count` positions below `length`, from the first to the last."""
    return np.unique(np.linspace(0, length - 1, min(count, length)).astype(int))


def require_dataset(name: str, rows: object) -> Dataset:
    if not isinstance(rows, Dataset):
        raise InputError(f"{name} must be a Dataset(x, y), not a {type(rows).__name__}.")
    return rows


def fingerprint(*arrays: np.ndarray) -> str:
    """A hash of the arrays' shapes and values."""
    digest = hashlib.sha256()
    for array in arrays:
        values = (
            array.astype("<f8", copy=False) if array.dtype.kind in "biuf" else array.astype(str)
        )
        digest.update(str(values.shape).encode())
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def are_codes(values: np.ndarray) -> bool:
    levels = np.unique(values)
    counts_up = levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    return bool(counts_up and 2 <= len(levels) <= MAX_CODES and len(values) >= 2 * len(levels))


def are_two_classes(values: np.ndarray) -> bool:
    """Such as 0.0 and 1.0, which BCEWithLogitsLoss needs, or -1 and 1."""
    return bool(len(values) >= 4 and len(np.unique(values)) == 2 and (values % 1 == 0).all())


def index_of(rows: Any) -> pd.Index | None:
    rows = rows.cells if isinstance(rows, Table) else rows
    return rows.index if isinstance(rows, PANDAS) else None


def require_same_order(x: pd.Index | None, values: Any, what: str = "the targets") -> None:
    """Rows are paired by position, which is refused where the indexes would pair them otherwise."""
    if x is None or (y := index_of(values)) is None or x.equals(y) or x.nlevels != y.nlevels:
        return
    shared, back = x.isin(y), y.isin(x)
    shifted = any(  # as a series is, to predict its later values
        (lag := int(known.argmax())) and a[lag:].equals(b[:-lag])
        for a, b, known in ((x, y, shared), (y, x, back))
    )
    reset = any(index.equals(pd.RangeIndex(len(x))) for index in (x, y))
    if not shared.any() or shifted or (reset and not (shared.all() and back.all())):
        return
    raise InputError(
        f"The indexes of the inputs (x) and {what} (y) hold the same labels in different orders or "
        "places; give y.loc[x.index] to pair the rows by label, or y.to_numpy() by position."
    )


def _target_table(y: Any) -> Table:
    if getattr(y, "ndim", 0) > 2:
        raise InputError(
            f"The targets have shape {tuple(y.shape)}; give (rows,) or (rows, outputs). An audit "
            "takes a segmentation's or a forecast's as the pair (x, y), with no Dataset."
        )
    table = Table.of(y, "The targets")
    if table.named or table.facts:
        return table
    names = [f"y{i}" for i in range(len(table.names))] if len(table.names) > 1 else ["y"]
    return replace(table, cells=table.cells.set_axis(names, axis=1))


def _with_options(inputs: Table, outputs: Table, reading: Reading) -> tuple[Table, Table]:
    inputs, outputs = replace(inputs, reading=reading), replace(outputs, reading=reading)
    for name in (*reading.category, *reading.number):
        if outputs.find(name) is None:
            inputs.require(name)
    return inputs, outputs


def _without_ignored(inputs: Table) -> Table:
    if not (names := inputs.unignored):
        raise InputError("Every input is ignored; keep one.")
    return inputs.take(names=names) if inputs.reading.ignore else inputs


def number_column(table: Table, name: str, kind: Kind = "number") -> Column:
    """A target as numbers. A column of yeses and noes holds ones and zeros."""
    if kind == "number" and table.kind(name) == "category":
        codes, labels = table.labels(name)
        words = [folded(label) for label in labels]
        known = [word in ANSWERS or table.reading.marks_no_label(word) for word in words]
        if all(known):
            return Column(kind, np.array([ANSWERS.get(word, np.nan) for word in words])[codes])
    return table.column(name, kind)


def _target_columns(table: Table, task: str | None, from_file: bool) -> dict[str, Column]:
    several, columns = len(table.names) > 1, {}
    for name in table.names:
        if (kind := table.kind(name)) == "date":
            raise InputError(f"The target {name!r} holds dates; give it as a number of days.")
        if several or task == "regression":
            kind = "time" if kind == "time" else "number"
        elif not from_file and _is_text_of_labels(table, name):
            kind = "category"
        columns[name] = (number_column if several else Table.column)(table, name, kind)
    blank = np.isnan([column.values for column in columns.values()]).all(axis=0)
    if blank.any():
        raise InputError(
            f"{'Every' if several else 'The'} target is missing in "
            f"{table.place(table.names[0], int(blank.argmax()))}; mend or drop that row."
        )
    return columns


def _is_text_of_labels(table: Table, name: str) -> bool:
    """Text in an array always is. A series may come from a file, with its numbers still text."""
    if name in map(table.find, table.reading.number):
        return False
    if pd.api.types.infer_dtype(cells := table.cells[name]) != "string":
        return False
    if table.array:
        return True
    few = cells.nunique() <= min(MAX_CODES, len(cells) / 2)
    digits = few and cells.str.fullmatch(r"-?[0-9]+").fillna(False).all()
    return bool(digits and not are_codes(cells.astype(float).to_numpy()))


def _target_values(
    table: Table, columns: dict[str, Column], task: str | None
) -> tuple[np.ndarray, bool]:
    """The matrix `y`, and whether it holds classes."""
    values = np.column_stack([column.values for column in columns.values()])
    first, cells = columns[table.names[0]], table.cells.iloc[:, 0]
    if len(columns) > 1:
        return values, task == "classification"
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind in "biuf":
        return np.asarray(cells)[:, None], True
    if first.levels:
        return np.array(first.levels)[values.astype(int)], True
    if first.kind == "flag":
        return values.astype(bool), True
    if task or first.kind == "time":
        return values, task == "classification"
    integers = cells.infer_objects().dtype.kind != "f"
    return values, are_two_classes(values) or (integers and are_codes(values))
