"""Rows of inputs and targets, checked once, in the user's own units."""

import copy
import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.identifiers import identifiers
from ppl_compare.data.schema import LABELLED, Schema
from ppl_compare.data.sentinels import refuse_sentinels
from ppl_compare.data.tables.cells import folded
from ppl_compare.data.tables.parsing import Kind
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.table import Column, Table, as_array
from ppl_compare.errors import InputError, require_fraction, unknown
from ppl_compare.seeds import generator

MAX_CODES = 10  # whole numbers with more values than this are not taken for class labels
TASKS = ("regression", "classification")
ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "present", "positive", "pos", "1"), 1.0)
ANSWERS |= dict.fromkeys(("no", "n", "false", "f", "absent", "negative", "neg", "0"), 0.0)
PANDAS = pd.DataFrame | pd.Series


class Dataset:
    """Rows of inputs and their targets, from arrays or pandas objects.

    Args:
        x: (rows, features) of numbers, categories, dates, times or missing values; or images,
            (rows, channels, height, width).
        y: (rows,) or (rows, outputs). Text, boolean and categorical targets are classes, and so
            are two whole numbers, and integers that count up from 0 or 1 to at most 10 values.
            Other numbers are regressed on. One of several targets may be blank (NaN) in a row.
        name: what reports call the data.
        task: "regression" or "classification". It overrides that guess, as a likelihood does.
        reading: the options of `load_data`, such as `missing=-999`.
    """

    from_table = False  # if so, a constant column is left out even where nothing is standardised
    identifiers: tuple[str, ...] = ()  # features that name their rows, which no fit uses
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
        if isinstance(x, PANDAS) and isinstance(y, PANDAS):
            _require_same_order(x.index, y.index)
        if reading:
            inputs, outputs = _with_options(inputs, outputs, Reading.of(**reading))
        if isinstance(x, PANDAS):
            # They stay, as labels: in a few test rows, a category can look like an identifier.
            self.identifiers = tuple(identifiers(inputs, inputs.names))
        self.name, self.task, self.targets = name, task, outputs.names
        self.image: Any = (1, *x.shape[1:])[-3:] if getattr(x, "ndim", 0) > 2 else None
        schema, self.x = Schema.infer(inputs, self.identifiers)
        columns = _target_columns(outputs, task, from_file=isinstance(y, Table))
        self.y, self.categorical = _target_values(outputs, columns, task)
        self.schema = schema.noting(outputs, columns)
        self.note_places(outputs)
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

    def take(self, rows: np.ndarray) -> "Dataset":
        """The data set of the given rows."""
        part = copy.copy(self)
        part.x, part.y, part._lines = self.x[rows], self.y[rows], self.places[rows]
        return part

    @property
    def places(self) -> np.ndarray:
        """Each row's number, from 1, in the file or the array that it came from."""
        return np.arange(len(self)) + 1 if self._lines is None else self._lines

    def place(self, row: int, target: int) -> str:
        return f"column {self.targets[target]!r}, {self._line_name} {self.places[row]}"

    def note_places(self, table: Table) -> None:
        self._lines, self._line_name = table.lines, table.line_name


def split(
    data: Dataset, test_fraction: float, seed: int, *, by_class: bool = False
) -> tuple[Dataset, Dataset | None]:
    """Seeded training and test rows. By class, every class keeps a training row."""
    fraction = require_fraction("The test fraction", test_fraction, allow_zero=True)
    if fraction == 0:
        return data, None
    count = max(1, round(fraction * len(data)))
    if len(data) - count < 2:
        raise InputError(
            f"{len(data)} rows are too few to hold {count} out for testing; "
            "give more rows or a smaller test fraction."
        )
    rng = generator(seed, "split")
    order = rng.permutation(len(data))
    if by_class:
        # Sorting on the position within its class holds out the same share of each.
        labels = pd.Series(data.y[order, 0])
        groups = labels.groupby(labels)
        position = (groups.cumcount().to_numpy() + 1) / groups.transform("size").to_numpy()
        order = order[np.argsort(position, kind="stable")]
        count = min(count, int((position < 1).sum()))
        if count == 0:
            raise InputError("Each class has one row only; is the target really a class?")
    return data.take(np.sort(order[count:])), data.take(np.sort(order[:count]))


def require_dataset(name: str, rows: object) -> Dataset:
    if not isinstance(rows, Dataset):
        raise InputError(f"{name} must be a Dataset(x, y), not a {type(rows).__name__}.")
    return rows


def published_split(data: Dataset, number: int) -> tuple[Dataset, Dataset]:
    """The 90/10 splits of the UCI benchmark as Gal and Ghahramani ran it, for any data.

    Args:
        data: all the rows.
        number: which split, from 0. The papers use 0 to 19.

    Returns:
        The training rows and the test rows.
    """
    stream, training = np.random.RandomState(1), round(0.9 * len(data))
    if not 2 <= training < len(data):
        raise InputError(f"{len(data)} rows are too few to hold a tenth out; give more rows.")
    for _ in range(number + 1):
        order = stream.permutation(len(data))
    return data.take(order[:training]), data.take(order[training:])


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


def _require_same_order(x: pd.Index, y: pd.Index) -> None:
    """Rows are paired by position, which is refused where the indexes would pair them otherwise."""
    if x.equals(y) or x.nlevels != y.nlevels:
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
        "The indexes of the inputs and the targets hold the same labels in different orders or "
        "places; give y.loc[x.index] to pair the rows by label, or y.to_numpy() by position."
    )


def _target_table(y: Any) -> Table:
    if getattr(y, "ndim", 0) > 2:
        raise InputError(
            f"The targets have shape {tuple(y.shape)}; give (rows,) or (rows, outputs)."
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
    if ignored := {*map(inputs.require, reading.ignore)}:
        if not (names := [name for name in inputs.names if name not in ignored]):
            raise InputError("Every input is ignored; keep one.")
        inputs = inputs.take(names=names)
    return inputs, outputs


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
