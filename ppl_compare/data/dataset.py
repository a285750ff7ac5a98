"""Rows of inputs and targets, checked once, in the user's own units."""

import copy
import hashlib
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.errors import InputError, require_fraction
from ppl_compare.seeds import generator

MAX_CODES = 10  # whole numbers with more values than this are not taken for class labels


class Dataset:
    """Inputs `x` (rows, features) and targets `y` (rows,) or (rows, outputs).

    Both may be arrays or pandas objects. Text, boolean and categorical targets are classes.
    Numbers are regressed on, unless they are whole numbers that count up from 0 or 1 in an
    integer array with at most 10 values; a model's likelihood `kind` overrides either guess.
    """

    def __init__(self, x: Any, y: Any, *, name: str = "data") -> None:
        self.name = name
        self.x, features = numeric_matrix(x, "The inputs")
        self.named_features = features is not None
        self.features = features or tuple(f"x{i}" for i in range(self.x.shape[1]))
        self.y, self.targets, self.categorical = _read_target(y)
        if len(self.x) != len(self.y):
            raise InputError(
                f"There are {len(self.x)} rows of inputs but {len(self.y)} of targets; "
                "give one target for each row."
            )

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


def numeric_matrix(values: Any, what: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A finite float matrix and its column names, if it came with any."""
    frame, names = as_frame(values, what)
    matrix = np.empty(frame.shape)
    for index, (label, column) in enumerate(frame.items()):
        is_time = column.dtype.kind in "mM"
        numbers = pd.to_numeric(column.astype(str) if is_time else column, errors="coerce")
        if numbers.dtype.kind == "c":
            raise InputError(f"{what} are complex in column {label!r}; give real numbers.")
        matrix[:, index] = numbers.to_numpy(dtype=float, na_value=np.nan)
        if len(bad := np.flatnonzero(~np.isfinite(matrix[:, index]))):
            value = column.iloc[bad[0]]
            found = "a missing value" if pd.isna(value) else f"the value {str(value)!r}"
            raise InputError(
                f"{what} have {found} in column {label!r}, row {bad[0] + 1}; "
                "only finite numbers can be used, so mend or remove that row or column."
            )
    return matrix, names


def as_frame(values: Any, what: str) -> tuple[pd.DataFrame, tuple[str, ...] | None]:
    """Rows and columns, and the names of the columns if they are more than positions."""
    if isinstance(values, pd.Series | pd.Categorical):
        values = pd.Series(values).to_frame()
    if not isinstance(values, pd.DataFrame):
        try:
            array = np.asarray(values)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{what} do not form an array of rows: {error}") from error
        if array.ndim not in (1, 2):
            raise InputError(f"{what} have shape {array.shape}; give (rows,) or (rows, columns).")
        values = pd.DataFrame(array, copy=False)
    if 0 in values.shape:
        raise InputError(f"{what} have shape {values.shape}; give at least one row and one column.")
    if list(values.columns) == list(range(values.shape[1])):
        return values, None
    names = tuple(map(str, values.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} have two columns named {repeated[0]!r}; rename one.")
    return values, names


def _read_target(y: Any) -> tuple[np.ndarray, tuple[str, ...], bool]:
    frame, names = as_frame(y, "The targets")
    frame = frame.infer_objects()
    outputs = frame.shape[1]
    names = names or (("y",) if outputs == 1 else tuple(f"y{i}" for i in range(outputs)))
    column = frame.iloc[:, 0]
    if outputs > 1 or column.dtype.kind not in "bOSU":
        values, _ = numeric_matrix(frame, "The targets")
        return values, names, outputs == 1 and column.dtype.kind in "iu" and _are_codes(values)
    if len(missing := np.flatnonzero(column.isna())):
        raise InputError(f"The target is missing in row {missing[0] + 1}; mend or remove that row.")
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    if numbers.nunique() > MAX_CODES and len(text := np.flatnonzero(numbers.isna())):
        raise InputError(
            f"The target is mostly numbers but has {str(column.iloc[text[0]])!r} in row "
            f"{text[0] + 1}; mend or remove that row."
        )
    labels = column.astype(object).infer_objects().to_numpy()
    return (labels if labels.dtype.kind in "biuf" else labels.astype(str))[:, None], names, True


def _are_codes(values: np.ndarray) -> bool:
    levels = np.unique(values)
    counts_up = levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    return bool(counts_up and 2 <= len(levels) <= MAX_CODES and len(values) >= 2 * len(levels))
