"""An audit's rows, in whichever form they come, as a `Dataset` where they make one."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_compare.adapters.reading import labelled
from ppl_compare.data.dataset import Dataset, are_codes, are_two_classes
from ppl_compare.data.others import named_sets
from ppl_compare.data.schema import Schema
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batch, Batches

MOST_VALUES = 20_000_000  # of the inputs of all the rows, for them to be held as one matrix


class Given(NamedTuple):
    """Each set is a `Dataset` or `Batches`. Those that are tables have the same columns."""

    train: Any
    test: Any
    probes: dict[str, Any]
    shifted: dict[str, Any]
    ignored: Any  # the mark of a missing label

    @classmethod
    def of(cls, train: Any, test: Any, probes: Any, shifted: Any, ignored: Any, seed: int) -> Self:
        train, test = opened(train, "train", seed), opened(test, "test", seed)
        like = next((each for each in (train, test) if isinstance(each, Dataset)), None)

        def alike(rows: Any, name: str, labelled: bool = True) -> Any:
            if not labelled and like and isinstance(rows, Table | pd.DataFrame | pd.Series):
                return _with_inputs(like.take(np.zeros(len(rows), int)), rows, like)
            rows = opened(rows, name, seed, labelled)
            if not (like and isinstance(rows, Dataset)) or rows.schema == like.schema:
                return rows
            return _with_inputs(rows, rows.inputs if rows.schema.named else rows.x, like)

        # A model's keywords are no names of sets.
        is_one = isinstance(probes, Mapping) and "input_ids" in probes
        unlabelled, labelled = named_sets({"probes": probes} if is_one else probes, shifted)
        return cls(
            with_labels(train, ignored, "train")[0] if isinstance(train, Dataset) else train,
            alike(test, "test"),
            {name: alike(rows, name, False) for name, rows in unlabelled.items()},
            {name: alike(rows, name) for name, rows in labelled.items()},
            ignored,
        )

    @property
    def is_table(self) -> bool:
        """But for the training rows."""
        sets = self.test, *self.probes.values(), *self.shifted.values()
        return all(each is None or isinstance(each, Dataset) for each in sets)


def _with_inputs(rows: Dataset, inputs: Any, like: Dataset) -> Dataset:
    found = rows.take(np.arange(len(rows)))
    levels = like.schema.levels or ((),) * len(like.features)
    found.x = like.schema.matrix(inputs, {i: range(len(own)) for i, own in enumerate(levels)})
    found.schema, found.shape = like.schema, like.shape or rows.shape
    return found


def require_numbers(rows: Dataset) -> None:
    """How its owner encoded anything else for the network cannot be guessed."""
    for index, name in enumerate(rows.features):
        if (kind := rows.schema.kind(index)) != "number" or np.isnan(rows.x[:, index]).any():
            held = {"number": "missing values", "date": "dates"}.get(kind, "categories")
            raise InputError(
                f"The column {name!r} holds {held}, which a torch network cannot take; make the "
                "data set of the numbers that it was trained on."
            )


def batches_of(
    rows: "Dataset | Batches", name: str, seed: int, like: "Batch | None" = None
) -> "Batches":
    """A table's targets stay with it. Its inputs get the type of those in the batch `like`."""
    from ppl_compare.model.importing.batches import Batches, typed_like

    if not isinstance(rows, Dataset):
        return rows
    require_numbers(rows)
    x = rows.x.reshape(len(rows), *rows.shape or rows.image or (-1,))
    return Batches((typed_like(x, like) if like else x, np.zeros(len(rows))), name, seed)


def opened(rows: Any, name: str, seed: int, labelled: bool = True) -> "Dataset | Batches | None":
    """As a `Dataset` if the inputs are one tensor that is small enough, and the targets plain."""
    from ppl_compare.model.importing.batches import Batches

    if isinstance(rows, tuple | list) and rows and isinstance(rows[0], pd.DataFrame):
        return Dataset(*rows)
    if rows is None or isinstance(rows, Dataset | Batches):
        return rows
    batches = Batches(
        rows.to_numpy() if isinstance(rows, pd.DataFrame) else rows, name, seed, labelled
    )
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
