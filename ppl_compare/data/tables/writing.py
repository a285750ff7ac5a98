"""CSV in which text stays text when a spreadsheet opens it."""

from typing import Any

import pandas as pd

from ppl_compare.data.tables.cells import WITH_POINT

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(table: pd.DataFrame, file: Any = None) -> Any:
    """To the file, or else as a string."""
    table = table.rename(columns=_as_text)
    for name in table.select_dtypes(["object", "string"]):
        table[name] = table[name].map(_as_text)
    return table.to_csv(file, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe is the spreadsheets' own mark for text."""
    formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and len(cell) > 1
    return f"'{cell}" if formula and not WITH_POINT.fullmatch(cell) else cell


def from_text(cell: Any) -> Any:
    """A cell that `to_csv` wrote, without that mark."""
    return cell[1:] if isinstance(cell, str) and cell and _as_text(cell[1:]) == cell else cell
