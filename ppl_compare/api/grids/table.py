"""A grid's rows, as the table that users get."""

import pandas as pd

from ppl_compare.api.grids.cell import FIGURES, LABELS, Row

ALWAYS = (*LABELS, "certified", *FIGURES[:4], "rmse", "accuracy", "distance", "floor", "seconds")
LAST = ("status", "warnings", "error", "key")


def table_of(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    others = sorted(set(table.columns) - {*ALWAYS, *LAST})
    table = table.reindex(columns=[*ALWAYS, *others, *LAST])
    return table.astype({"certified": "boolean", "converged": "boolean"})
