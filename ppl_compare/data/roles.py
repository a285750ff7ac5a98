"""From a table to a data set: which columns are targets, which are inputs, and which neither."""

import re
from collections.abc import Sequence

import numpy as np

from ppl_compare.data.dataset import Dataset, are_codes
from ppl_compare.data.encoding import is_free_text
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, notify

IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|no\.?|nr\.?)|id[ _.-].*|row([ _]?(id|number))?|#"
    r"|unnamed: \d+)|.*[a-z]I[dD]"
)


def dataset(
    table: Table, targets: Sequence[str], name: str, task: str | None, like: Dataset | None = None
) -> Dataset:
    """With `like`, the inputs are that data set's, and are read as they were there."""
    targets, stated = target_names(table, targets), task
    if like is not None:
        task = "classification" if like.categorical else "regression"
    columns = [table.column(target) for target in targets]
    known = ~np.isnan([column.values for column in columns]).any(axis=0)
    if not known.any():
        raise InputError(f"No row has a value of {listed(targets)}; choose another target.")
    if not known.all():
        notify(f"Left out for having no target: {(~known).sum():,} of {len(table):,} rows.")
        table = table.take(known)
    values = columns[0].values[known]
    if like is None and any(np.ptp(column.values[known]) == 0 for column in columns):
        found = "a single class" if columns[0].kind == "category" else "a constant value"
        if len(table) < 2:
            raise InputError("One row is too few to fit; give more rows.")
        raise InputError(f"The target {listed(targets)} has {found} in every row; choose another.")
    # A spreadsheet cannot tell 1 from 1.0, so whole numbers count however they are written.
    if task is None and len(columns) == 1 and columns[0].kind == "number":
        two = len(np.unique(values)) == 2 < len(values) / 2 and (values % 1 == 0).all()
        task = "classification" if two or are_codes(values) else "regression"
    inputs = table.take(names=input_names(table, targets)) if like is None else like.read(table)
    data = Dataset(inputs, table.take(names=targets), name=name, task=task)
    data.from_table, data.task = True, stated
    return data


def target_names(table: Table, given: Sequence[str]) -> list[str]:
    if given:
        return list(dict.fromkeys(table.require(_by_position(table, name)) for name in given))
    if table.named:
        raise InputError(
            f"Name the column to predict with --target; there are: {listed(table.names)}."
        )
    notify("There is no header, so the last column is the target; --target N chooses another.")
    return [table.names[-1]]


def input_names(table: Table, targets: Sequence[str]) -> list[str]:
    stated = [*map(table.require, table.reading.category)]
    ignored = {*map(table.require, table.reading.ignore), *targets}
    names = [name for name in table.names if name not in ignored]
    if useless := [name for name in names if name not in stated and _names_rows(table, name)]:
        notify(f"Left out as identifiers or free text: {listed(useless)}.")
    if not (names := [name for name in names if name not in useless]):
        raise InputError("There is no column but the target to predict from; add an input.")
    return names


def _by_position(table: Table, name: str) -> str:
    """Where the columns have no names, a number counts them from 1."""
    counts = "header_row" in table.facts and not table.named and name.isdecimal()
    return f"column{int(name)}" if counts else name


def _names_rows(table: Table, name: str) -> bool:
    """Numbers are identifiers only if their name says so: a time or a dose may count up too."""
    if (kind := table.kind(name)) == "category":
        codes, labels = table.labels(name)
        present = np.array([not table.reading.marks_no_label(label) for label in labels])
        return is_free_text(int(present.sum()), int(present[codes].sum()))
    if kind != "number" or not IDENTIFIER.fullmatch(name):
        return False
    values = table.column(name).values
    values = values[~np.isnan(values)]
    if re.search(r"(?i)uuid|(?<![a-z])id(?![a-z])|(?-i:[a-z]I[dD]$)", name):
        return bool((values % 1 == 0).all() and len(np.unique(values)) > 0.5 * len(values))
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())
