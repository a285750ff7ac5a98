"""What a posterior stated and what was observed at each row, and their rates in groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from ppl_compare.checks.calibration.events import Events, Outcomes
from ppl_compare.checks.calibration.groups import (
    Column,
    Group,
    distance_column,
    input_columns,
    label_columns,
)
from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.posterior import CHUNK_VALUES, Posterior

MOST_INPUTS = 500


@dataclass(frozen=True, eq=False)
class Rows:
    x: np.ndarray
    events: Events
    terms: np.ndarray  # (row, 3, event): 1, the stated probability and the outcome; 0 for a blank
    clusters: np.ndarray | None  # of each row, where whole groups were held out
    columns: list[Column]
    # The positions of the columns of each kind, in their order.
    inputs: range
    derived: range
    probabilities: range  # one for each event
    given: range  # the search adds its weighted sums after these

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        events: Events,
        train: Dataset,
        data: Dataset,
        grouped: bool = True,
    ) -> Self:
        """If `grouped`, with the user's groups of the `data`, and any that were held out whole."""
        groups, clusters = (data.groups, data.clusters) if grouped else ({}, None)
        y = posterior.encoding.observed(data.y)
        terms = np.zeros((len(data), 3, len(events)), np.float32)
        predicted = np.empty((len(data), len(events.summaries)))

        def fill(found: Outcomes, rows: slice) -> None:
            known, predicted[rows] = ~np.isnan(found.observed), found.predicted
            each = np.stack([known, found.stated, found.observed], axis=1)
            terms[rows] = np.where(known[:, None], each, 0)

        posterior.map_predictive(data.x, lambda p, rows: fill(events.outcomes(p, y[rows]), rows))
        encoding = posterior.encoding
        numbers = [i for i in dict.fromkeys(encoding.used) if i not in encoding.tokens]
        summaries = map(Column, events.summaries, predicted.T)
        kinds = [
            input_columns(data, encoding.columns_used),
            [*summaries, distance_column(data, train, numbers * bool(len(train)))],
            [Column("the stated probability", each, "probability") for each in terms[:, 1].T],
            label_columns(groups),
        ]
        ends = np.cumsum([0, *map(len, kinds)])
        columns = [column for kind in kinds for column in kind]
        return cls(data.x, events, terms, clusters, columns, *map(range, ends, ends[1:]))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def sliced(self) -> range:
        """The inputs that are taken one by one: all, unless they are very many."""
        return self.inputs[:: -(-len(self.inputs) // MOST_INPUTS) or 1]

    def within(self, group: Group) -> np.ndarray:
        inside = np.ones(len(self), bool)
        for condition in group:
            inside &= condition.holds(self.columns)
        return inside

    def name(self, group: Group) -> str:
        return " and ".join(condition.written(self.columns) for condition in group)

    def rate(self, rows: np.ndarray, event: int) -> tuple[int, float, float]:
        """How many of these rows have the target, and the event's stated and observed rates."""
        count, stated, observed = self.terms[rows, :, event].sum(axis=0, dtype=float)
        return int(count), stated / max(count, 1), observed / max(count, 1)


def totals(terms: np.ndarray, codes: np.ndarray, size: int) -> np.ndarray:
    """The sums (group, 3, event) over the groups of a partition."""
    sums, flat = np.zeros((size, terms[0].size)), terms.reshape(len(terms), -1)
    member = csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (size, len(codes)))
    step = max(1, CHUNK_VALUES // flat.shape[1])  # each is copied to double precision
    for start in range(0, len(codes), step):
        sums += member[:, start : start + step] @ flat[start : start + step]
    return sums.reshape(size, 3, -1)


def table(
    sums: np.ndarray, groups: Sequence[Group], first_event: int = 0, fewest: int = 1
) -> pd.DataFrame:
    """A line for each group and event that has enough rows."""
    which, event = np.nonzero(sums[:, 0] >= fewest)
    count, stated, observed = sums[which, :, event].T
    return pd.DataFrame(
        {
            "group": pd.Series([groups[each] for each in which.tolist()], dtype=object),
            "event": event + first_event,
            "rows": count,
            "stated": (stated / count).clip(0, 1),
            "observed": (observed / count).clip(0, 1),
        }
    )
