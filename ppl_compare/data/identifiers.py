"""Columns that name their rows, and so say nothing about new ones."""

import re
from collections.abc import Iterable

import numpy as np

from ppl_compare.data.tables.table import Table

IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|no\.?|nr\.?)|id[ _.-].*|row([ _]?(id|number))?|#"
    r"|unnamed: \d+)|.*[a-z]I[dD]"
)
PLAINLY = re.compile(
    r"(?i)uuid|(?<![a-z])id(?![a-z])|(?-i:[a-z]I[dD]$)"
)  # an index may be a price's


def is_free_text(distinct: int, present: int) -> bool:
    """Whether labels are too seldom repeated to be categories."""
    return distinct > present / 2 and (distinct > 12 or distinct == present >= 4)


def identifiers(table: Table, names: Iterable[str]) -> list[str]:
    """Those of the columns that are identifiers or free text, unless the user gave their kind."""
    stated = {*map(table.find, (*table.reading.category, *table.reading.number))}
    return [name for name in names if name not in stated and _names_rows(table, name)]


def _names_rows(table: Table, name: str) -> bool:
    """Numbers are identifiers only if their name says so: a time or a dose may count up too."""
    kind = table.kind(name)
    if kind != "category" and (kind != "number" or not IDENTIFIER.fullmatch(name)):
        return False
    codes, labels = table.labels(name)
    present = np.array([not table.reading.marks_no_label(label) for label in labels])
    distinct, rows = int(present.sum()), int(present[codes].sum())
    if kind == "category":
        return is_free_text(distinct, rows)
    lettered = (re.match(r"[A-Za-z].*\d|\d+[A-Za-z]$", label) for label in labels)
    if PLAINLY.search(name) and any(lettered):
        return distinct > rows / 2
    values = table.column(name).values
    values = values[~np.isnan(values)]
    if PLAINLY.search(name):
        return bool((values % 1 == 0).all() and len(np.unique(values)) > 0.5 * len(values))
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())
