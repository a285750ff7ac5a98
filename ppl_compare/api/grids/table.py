"""A grid's rows, as the table that users get."""

from pathlib import Path

import pandas as pd

from ppl_compare.api.grids.cell import FIGURES, LABELS, Row
from ppl_compare.data.tables.writing import from_text
from ppl_compare.errors import InputError
from ppl_compare.store import files

ALWAYS = (
    *LABELS,
    "certified",
    "grade",
    *FIGURES[:4],
    "rmse",
    "accuracy",
    "distance",
    "floor",
    "seconds",
)
LAST = ("status", "warnings", "error", "key")
TEXT = ("dataset", "model", "method", "grade", *FIGURES[:2], *LAST)


def table_of(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    others = sorted(set(table.columns) - {*ALWAYS, *LAST})
    table = table.reindex(columns=[*ALWAYS, *others, *LAST])
    return table.astype({"certified": "boolean", "converged": "boolean"})


def read_table(path: Path) -> pd.DataFrame:
    """As `grid` returned it. A data set may be called NA or 007."""
    kinds = dict.fromkeys((*TEXT, "version"), object)
    kinds |= dict.fromkeys(("distance", "floor", "seconds"), float)
    try:
        table = pd.read_csv(path, dtype=kinds, keep_default_na=False, na_values=[""])
        table[[*TEXT]] = table[[*TEXT]].map(from_text)
        if not table.empty and set(ALWAYS) <= set(table) and not table.duplicated(LABELS).any():
            return table_of(table.to_dict("records"))
    except files.DAMAGE:
        pass
    raise InputError(
        f"{path} is not as the grid wrote it; run the same grid again, which fits nothing anew."
    )
