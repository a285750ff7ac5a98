"""An audit's rows, in whichever form they come, as a `Dataset` where they make one."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_compare.adapters.reading import labelled
from ppl_compare.data.dataset import Dataset, are_codes, are_two_classes
from ppl_compare.data.schema import Schema
from ppl_compare.errors import InputError

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batches

MOST_VALUES = 20_000_000  # of the inputs of all the rows, for them to be held as one matrix


def opened(rows: Any, name: str, seed: int) -> "Dataset | Batches | None":
    """As a `Dataset` if the inputs are one tensor that is small enough, and the targets plain."""
    from ppl_compare.model.importing.batches import Batches

    if isinstance(rows, tuple | list) and rows and isinstance(rows[0], pd.DataFrame):
        return Dataset(*rows)
    if rows is None or isinstance(rows, Dataset):
        return rows
    batches = Batches(rows, name, seed)
    shape, y = batches.row_shape, batches.first.y
    by_position = y.ndim > 2 or (y.size > len(y) and y.dtype.kind != "f")
    if shape is None or by_position or (batches.count or math.inf) * math.prod(shape) > MOST_VALUES:
        return batches
    return dataset(*arrays) if (arrays := batches.as_arrays()) else batches


def dataset(x: np.ndarray, y: np.ndarray) -> Dataset:
    """Of a network's own numbers, among which 999 is a token or a class, and no code for a gap."""
    y, names = y.reshape(len(y), -1), [f"x{index}" for index in range(x[0].size)]
    found = Dataset.of_checked(
        x.reshape(len(x), -1).astype(float, copy=False),
        y.astype(float) if y.dtype.kind in "iuf" else y,
        schema=Schema(tuple(names), False),
        targets=tuple(f"y{index}" for index in range(y.shape[1])) if y.shape[1] > 1 else ("y",),
        task="regression",
        name="data",
        image=(1, *x.shape[1:])[-3:] if x.ndim in (3, 4) and min(x.shape[-2:]) > 1 else None,
    )
    found.shape, found.task = x.shape[1:], None
    found.categorical = y.shape[1] == 1 and (
        y.dtype.kind not in "iuf" or are_two_classes(y) or (y.dtype.kind != "f" and are_codes(y))
    )
    return found


def with_labels(rows: Dataset, ignored: Any, name: str) -> tuple[Dataset, np.ndarray]:
    """Those that have a label, and for each of the given rows whether it does."""
    known = labelled(rows.y, ignored) & (rows.y == rows.y)
    if not (kept := known.any(axis=1)).any():
        raise InputError(f"No row of {name} has a label; give labelled rows.")
    if known.all():
        return rows, kept
    found = rows.take(np.flatnonzero(kept))
    if len(rows.targets) > 1:
        found.y = np.where(known[kept], found.y, np.nan)
    return found, kept
