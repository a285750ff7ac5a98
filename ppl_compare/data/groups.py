"""The user's groups of rows, within each of which calibration is tested."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset, require_same_order
from ppl_compare.data.schema import series
from ppl_compare.data.tables.cells import tidy
from ppl_compare.data.tables.reading import names
from ppl_compare.data.tables.table import Column, Table
from ppl_compare.errors import InputError

FEW_VALUES, RANGES = 12, 4
ROWS_FOR_A_CODE = 10  # whole numbers that each recur so often name things, such as sites


def with_groups(data: Dataset, groups: Any) -> Dataset:
    """`groups` names some columns, or maps each of some names to a label for every row."""
    if groups is None:
        return data
    if isinstance(groups, Mapping | pd.DataFrame):
        columns = {str(name): _given(name, groups[name], data) for name in groups}
    else:
        columns = dict(map(data.column, names(groups)))
    marked = data.take(np.arange(len(data)))
    marked.groups = {name: group_labels(column) for name, column in columns.items()}
    return marked


def _given(name: Any, labels: Any, data: Dataset) -> Column:
    table, rows = Table.of(labels, f"The labels of the group {name!r}"), len(data)
    if table.cells.shape != (rows, 1):
        raise InputError(
            f"The group {name!r} has {table.cells.size:,} labels for {rows:,} rows; give one for "
            "each test row, or for each row of the data if the test rows are taken from it."
        )
    require_same_order(data.index, labels, f"the group {name!r}")
    return table.column(table.names[0])


def group_labels(column: Column) -> np.ndarray:
    """Many numbers or dates are grouped by quartile."""
    known = ~np.isnan(column.values)
    distinct = np.unique(values := column.values[known])
    are_codes = column.kind == "number" and not (distinct % 1).any()
    most = max(FEW_VALUES, are_codes * len(values) / ROWS_FOR_A_CODE)

    def written(some: np.ndarray) -> list[str]:
        found = series(column._replace(values=some))
        return [*map(tidy, found)] if found.dtype.kind in "Of" else [*pd.Index(found).astype(str)]

    if column.levels or len(distinct) <= most:
        first, texts = distinct, written(distinct)
    else:
        first = np.unique(np.quantile(values, np.arange(RANGES) / RANGES, method="lower"))
        last = distinct[np.searchsorted(distinct, [*first[1:], np.inf]) - 1]
        texts = [f"{a} to {b}" for a, b in zip(written(first), written(last), strict=True)]
    codes = np.where(known, np.searchsorted(first, column.values, "right") - 1, -1)
    return np.array([*texts, "missing"], object)[codes]
