"""Rows of inputs and targets, checked once, in the user's own units."""

import copy
import hashlib
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.schema import Schema
from ppl_compare.data.tables.table import Table, as_array
from ppl_compare.errors import InputError, require_fraction, unknown
from ppl_compare.seeds import generator

MAX_CODES = 10  # whole numbers with more values than this are not taken for class labels
TASKS = ("regression", "classification")


class Dataset:
    """Inputs `x` (rows, features) and targets `y` (rows,) or (rows, outputs).

    Both may be arrays or pandas objects. Inputs may be categories, dates or missing; or images,
    (rows, channels, height, width). Text, boolean and categorical targets are classes. Numbers are
    regressed on, unless they count up from 0 or 1 in an integer array with at most 10 values.
    `task`, "regression" or "classification", overrides that guess, as a model's likelihood does.
    """

    from_table = False  # if so, a constant column is left out even where nothing is standardised

    def __init__(self, x: Any, y: Any, *, name: str = "data", task: str | None = None) -> None:
        if task not in (None, *TASKS):
            raise unknown("task", task, TASKS)
        if not isinstance(x, Table | pd.DataFrame | pd.Series | pd.Categorical):
            x = as_array(x, "The inputs")
        self.name, self.task = name, task
        self.schema, self.x = Schema.infer(Table.of(x))
        self.image: Any = (1, *x.shape[1:])[-3:] if getattr(x, "ndim", 0) > 2 else None
        self.y, self.targets, self.categorical = _read_target(y, task)
        if len(self.x) != len(self.y):
            raise InputError(
                f"There are {len(self.x)} rows of inputs but {len(self.y)} of targets; "
                "give one target for each row."
            )

    @property
    def features(self) -> tuple[str, ...]:
        return self.schema.features

    @property
    def inputs(self) -> pd.DataFrame:
        """`x` with its names, labels and dates. In `x` itself those are positions and days."""
        return self.schema.frame(self.x)

    def read(self, table: Table) -> pd.DataFrame:
        """These same inputs from another table."""
        return self.schema.typed(table)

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
        part.x, part.y = self.x[rows], self.y[rows]
        return part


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


def published_split(data: Dataset, number: int) -> tuple[Dataset, Dataset]:
    """The 90/10 splits of the UCI benchmark as Gal and Ghahramani ran it, for any data."""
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


def _read_target(y: Any, task: str | None) -> tuple[np.ndarray, tuple[str, ...], bool]:
    if getattr(y, "ndim", 0) > 2:
        raise InputError(
            f"The targets have shape {tuple(y.shape)}; give (rows,) or (rows, outputs)."
        )
    table = Table.of(y, "The targets")
    if not (table.named or table.facts):
        outputs = len(table.names)
        table = Table(
            table.cells.set_axis(
                [f"y{i}" for i in range(outputs)] if outputs > 1 else ["y"], axis=1
            )
        )
    names, numeric = table.names, task == "regression" or len(table.names) > 1
    columns = [table.column(name, "number" if numeric else None) for name in names]
    values, (kind, _, levels) = np.column_stack([column.values for column in columns]), columns[0]
    if len(missing := np.argwhere(np.isnan(values))):
        row, index = missing[0]
        raise InputError(
            f"The target is missing in {table.place(names[index], row)}; mend or remove that row."
        )
    if kind == "date":
        raise InputError(f"The target {names[0]!r} holds dates; give it as a number of days.")
    cells = table.cells.iloc[:, 0]
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind in "biuf":
        return np.asarray(cells)[:, None], names, True
    if kind != "number":
        labels = np.array(levels)[values.astype(int)] if levels else values.astype(bool)
        return labels, names, True
    if task:
        return values, names, task == "classification"
    integers = cells.infer_objects().dtype.kind not in "fm"
    return values, names, len(names) == 1 and integers and are_codes(values)
