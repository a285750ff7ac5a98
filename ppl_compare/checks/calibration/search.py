"""The slice of some rows in which an event's rate is most clearly wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.groups import (
    EVERY_ROW,
    Column,
    Condition,
    Group,
    by_range,
    by_value,
    narrowed,
)
from ppl_compare.checks.calibration.rows import Rows, totals

MOST_ROWS = 20_000
MOST_WORK = 2e8  # rows × events × columns
MOST_PAIRED = 64  # columns
FEWEST_ROWS = 5
NAMED_INPUTS = 3
CHANCE_GAIN = 0.25  # the share by which a large score may grow when a few rows are trimmed


class Slice(NamedTuple):
    score: float
    group: Group
    event: int


def worst_slice(rows: Rows, part: np.ndarray) -> Slice | None:
    """Of one or two conditions. `part` lists the rows to search, in a random order."""
    columns = [*rows.sliced, *rows.derived, *rows.given]
    affordable = int(MOST_WORK / (len(rows.events) * len(columns)))
    part = part[: np.clip(affordable, 500, MOST_ROWS)]
    first = _best(rows, part, EVERY_ROW, columns)
    pairs = [_best(rows, part, first.group, columns)]
    pairs += [_best(rows, part, half, [other]) for half, other in _interaction(rows, part)]
    best = max(pairs, key=lambda each: each.score)
    # A second condition must gain more than the best of so many would by chance.
    best = best if best.score > (1 + CHANCE_GAIN) * first.score + np.log(len(columns)) else first
    if trend := _trend(rows, part):  # it is harder to read than one input, so it must gain too
        rows.columns.append(trend)
        along = _best(rows, part, EVERY_ROW, [len(rows.columns) - 1])
        best = along if along.score > (1 + CHANCE_GAIN) * best.score else best
    return best if best.score > 0 else None


def _trend(rows: Rows, part: np.ndarray) -> Column | None:
    """An error can be spread over many inputs: their sum, weighted by its covariance with each."""
    inputs = [rows.columns[index] for index in rows.inputs if not rows.columns[index].levels]
    if len(inputs) < NAMED_INPUTS:
        return None

    def scaled(column: Column) -> np.ndarray:
        known = column.values[np.isfinite(column.values)]
        sd = known.std() if len(known) else 0
        return np.nan_to_num((column.values - known.mean()) / sd) if sd else np.zeros(len(rows))

    errors = _standardised(rows.terms[part, 2] - rows.terms[part, 1]).astype(float)
    weights = np.array([scaled(column)[part] @ errors for column in inputs])
    event, total = (weights**2).sum(axis=0).argmax(), np.zeros(len(rows))
    for values, weight in zip(map(scaled, inputs), weights[:, event], strict=True):
        total += weight * values
        # Each searched row is left out of its own weights, or the sum would fit their noise.
        total[part] -= errors[:, event] * values[part] ** 2
    chief = (inputs[i].name for i in np.argsort(-np.abs(weights[:, event]))[:NAMED_INPUTS])
    name = f"a weighted sum of the inputs (led by {', '.join(chief)}; in sds)"
    return Column(name, total / (total.std() or 1))


def _interaction(rows: Rows, part: np.ndarray) -> list[tuple[Group, int]]:
    """Errors can cancel along each of two inputs: half of each such, with the other."""
    columns, halves = rows.sliced[:MOST_PAIRED], []
    if not columns:
        return []
    for index in columns:
        column = rows.columns[index]
        known = pd.Series(column.values[part]).dropna()
        cuts = column.cuts(part)
        if column.levels or not len(cuts):
            halves.append(Condition(index, *[known.mode().min()] * 2))
        else:
            halves.append(Condition(index, cuts[np.abs(cuts - known.median()).argmin()], np.inf))
    sides = np.column_stack([half.holds(rows.columns)[part] for half in halves])
    sides = _standardised(sides.astype(np.float32))
    errors = _standardised(rows.terms[part, 2] - rows.terms[part, 1])
    strength = np.max([np.abs(sides.T * each @ sides) for each in errors.T], axis=0)
    one, other = np.unravel_index(np.triu(strength, 1).argmax(), strength.shape)
    return [((halves[one],), columns[other]), ((halves[other],), columns[one])]


def _standardised(values: np.ndarray) -> np.ndarray:
    # The floor keeps a handful of rare events from passing for a pattern.
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(0.2)


def _best(rows: Rows, part: np.ndarray, group: Group, columns: Sequence[int]) -> Slice:
    """The group, with the best further condition on one of these columns."""
    if not len(part := part[rows.within(group)[part]]):
        return Slice(-np.inf, group, 0)
    terms = rows.terms[part]
    found = (_along(rows, group, column, part, terms) for column in columns)
    return max(found, key=lambda each: each.score)


def _along(rows: Rows, group: Group, column: int, part: np.ndarray, terms: np.ndarray) -> Slice:
    if rows.columns[column].levels:
        codes, conditions = by_value(rows.columns, column)
        sums = each = totals(terms, codes[part], len(conditions))
    else:
        codes, steps = by_range(rows.columns, column, rows.columns[column].cuts(part))
        each = totals(terms, codes[part], len(steps))
        first, last = np.triu_indices(len(steps) - 1)
        running = each.cumsum(axis=0)
        sums = np.concatenate([running[last] - running[first] + each[first], each[-1:]])
        ranges = zip(first, last, strict=True)
        conditions = [*(Condition(column, steps[a].low, steps[b].high) for a, b in ranges)]
        conditions.append(steps[-1])
    count, everywhere = sums[:, 0], each[:, 0].sum(axis=0)
    stated, observed = (sums[:, 1:] / count.clip(1)[:, None]).clip(0, 1).swapaxes(0, 1)
    scores = rates.evidence(observed, observed.clip(*rates.around(stated, rates.MATERIAL)), count)
    scores[(count < FEWEST_ROWS) | (count == everywhere)] = 0
    which, event = np.unravel_index(scores.argmax(), scores.shape)
    # Of two columns that tell the same story, the one with fewer ways to tell it is believed.
    score = scores[which, event] - np.log(len(conditions)) / 2
    return Slice(float(score), narrowed(group, conditions[which]), int(event))
