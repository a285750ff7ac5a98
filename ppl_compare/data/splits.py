"""Which rows are held out: for testing, and within the training rows for tuning."""

import math

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Blocks, Dataset
from ppl_compare.data.screening import misordered_layout
from ppl_compare.errors import InputError, notify, require_fraction
from ppl_compare.seeds import generator

KINDS = ("time", "group")
FOLDS = 5
MOST_VALIDATION_ROWS = 5_000
ALIKE = 0.8  # folds train side by side, so each is cut to the shortest: by no more than this


def with_blocks(data: Dataset, rule: str | None) -> Dataset:
    """The rows, marked for a split by `rule`: "time:COLUMN", "group:COLUMN" or "random"."""
    if rule in (None, "random"):
        return data
    kind, _, name = (part.strip() for part in str(rule).partition(":"))
    if (kind := kind.lower()) not in KINDS or not name:
        raise InputError(f"Unknown split {rule!r}; use time:COLUMN, group:COLUMN or random.")
    name, column = data.column(name)
    if kind == "time" and column.kind == "category":
        raise InputError(
            f"The column {name!r} holds labels, such as {column.levels[0]!r}, which have no order "
            f"in time; give dates or numbers, or split by group:{name}."
        )
    if (blank := np.isnan(column.values)).any():
        raise InputError(
            f"The split needs a value in {data.place(int(blank.argmax()), name)}; "
            "mend or drop that row."
        )
    guessed = kind == "time" and column.kind == "number" and not data.is_stated_number(name)
    if guessed and (layout := misordered_layout(column.values)):
        raise InputError(
            f"The numbers in the column {name!r} look like dates ({layout}), which would be in "
            "another order. Write them as 2022-06 or 2022-06-30; or, if they are plain numbers, "
            f"give --number {name!r} (in Python, number={name!r})."
        )
    marked = data.take(np.arange(len(data)))
    marked.blocks = Blocks(kind, name, np.unique(column.values, return_inverse=True)[1])
    return marked


def split(
    data: Dataset, test_fraction: float, seed: int, *, by_class: bool = False
) -> tuple[Dataset, Dataset | None]:
    """Seeded training and test rows. At random and by class, every class keeps a training row."""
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
    if data.blocks:
        held = _whole_blocks(data.blocks, count, rng)
        if not 0 < held.sum() < len(data) - 1:
            raise InputError(
                f"Nearly every row has the same {data.blocks.column}, so the rows cannot be split "
                "by it; choose another column."
            )
        return data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))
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


def validation_folds(
    data: Dataset, enough: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out and training rows, each (fold, row). `enough` held-out rows need no more folds."""
    size, blocks = min(len(data) // FOLDS, MOST_VALIDATION_ROWS), data.blocks
    folds = min(FOLDS, math.ceil(enough / size))
    if blocks and np.ptp(blocks.codes):
        return _blocked_folds(blocks, size, 1 if blocks.kind == "time" else folds, rng)
    if blocks:
        notify(f"All training rows have the same {blocks.column}, so tuning ignores the split.")
    order = rng.permutation(len(data))
    rotated = np.stack([np.roll(order, -fold * size) for fold in range(folds)])
    return rotated[:, :size], rotated[:, size:]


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


def _whole_blocks(
    blocks: Blocks, count: int, rng: np.random.Generator, taken: np.ndarray | None = None
) -> np.ndarray:
    """About `count` rows: the latest times, or random groups that are not yet `taken`."""
    sizes = np.bincount(blocks.codes, None if taken is None else ~taken)
    order = np.flatnonzero(sizes)[::-1]
    if blocks.kind == "group":
        order = rng.permutation(order)
        order = order[np.argsort(sizes[order] > len(blocks.codes) / 2, kind="stable")]
    last = np.abs(sizes[order].cumsum() - count)[: max(1, len(order) - 1)].argmin()
    return np.isin(blocks.codes, order[: last + 1])


def _blocked_folds(
    blocks: Blocks, size: int, folds: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    held = [_whole_blocks(blocks, size, rng)]
    while len(held) < folds and not (taken := np.logical_or.reduce(held)).all():
        new = _whole_blocks(blocks, size, rng, taken)
        counts = [each.sum() for each in (*held, new)]
        if len(new) - max(counts) < ALIKE * (len(new) - min(counts)) or 2 * min(counts) < counts[0]:
            break
        held.append(new)

    def alike(masks: list[np.ndarray], most: int) -> np.ndarray:
        least = min(most, *(each.sum() for each in masks))
        return np.stack([rng.permutation(np.flatnonzero(each))[:least] for each in masks])

    return alike(held, MOST_VALIDATION_ROWS), alike([~each for each in held], len(blocks.codes))
