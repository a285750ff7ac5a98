"""From a table to a data set: which columns are targets, which are inputs, and which neither."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset, are_codes, are_two_classes, number_column
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.schema import positions
from ppl_compare.data.screening import identifiers, is_constant, refuse_sentinels
from ppl_compare.data.tables.cells import EPOCH
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS


def dataset(
    table: Table, targets: Sequence[str], name: str, task: str | None, like: Dataset | None = None
) -> Dataset:
    """With `like`, the columns are that data set's, and are read as they were there."""
    targets, stated = target_names(table, targets), task
    if like is not None:
        return _test_rows(table, dict(zip(like.targets, targets, strict=True)), name, like)
    columns = [table.column(target) for target in targets]
    present = ~np.isnan(np.column_stack([column.values for column in columns]))
    table, values = _with_targets(table, targets, present), columns[0].values[present[:, 0]]
    for target, column, known in zip(targets, columns, present.T, strict=True):
        if not known.any():
            raise InputError(f"No row has a value of {target}; choose another target.")
        if is_constant(column.values[known]):
            if len(table) < 2:
                raise InputError("One row is too few to fit; give more rows.")
            found = "a single class" if column.kind == "category" else "a constant value"
            raise InputError(f"The target {target} has {found} in every row; choose another.")
    # A spreadsheet cannot tell 1 from 1.0, so whole numbers count however they are written.
    if task is None and len(columns) == 1 and columns[0].kind == "number":
        task = "classification" if are_two_classes(values) or are_codes(values) else "regression"
    inputs = table.take(names=input_names(table, targets))
    data = Dataset(inputs, table.take(names=targets), name=name, task=task)
    data.from_table, data.task = True, stated
    data.note_others(table)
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
    for name in (*table.reading.category, *table.reading.number):
        table.require(name)
    names = [name for name in table.unignored if name not in targets]
    if useless := identifiers(table, names):
        notify(f"Left out as identifiers or free text: {listed(useless)}.")
    if not (names := [name for name in names if name not in useless]):
        raise InputError("There is no column but the target to predict from; add an input.")
    return names


def _by_position(table: Table, name: str) -> str:
    """Where the columns have no names, a number counts them from 1."""
    counts = "header_row" in table.facts and not table.named and name.isdecimal()
    return f"column{int(name)}" if counts else name


def _with_targets(table: Table, targets: Sequence[str], present: np.ndarray) -> Table:
    """The rows that have any. `present` is (row, target)."""
    if not (known := present.any(axis=1)).any():
        raise InputError(f"No row has a value of {listed(targets)}; choose another target.")
    blanks = zip(targets, (~present[known]).sum(axis=0).tolist(), strict=True)
    if partly := [f"{name} ({count:,})" for name, count in blanks if count]:
        notify(f"Blank targets are left out, and the rest of their rows kept: {listed(partly)}.")
    if known.all():
        return table
    notify(f"Left out for having no target: {(~known).sum():,} of {len(table):,} rows.")
    return table.take(known)


def _test_rows(table: Table, targets: dict[str, str], name: str, like: Dataset) -> Dataset:
    """`targets` maps the names of the training rows' targets to those in the table."""
    schema, names = like.schema, list(targets.values())
    recalled = schema.recalled(table, targets)
    if like.y.dtype.kind == "U":
        y, present = _labels(recalled, names[0], np.unique(like.y).tolist())
    else:
        columns, read = [], number_column if len(names) > 1 else Table.column
        for (target, own), trained in zip(targets.items(), like.y.T, strict=True):
            columns.append(read(recalled, own, "time" if target in schema.times else "number"))
            if not like.categorical and target not in schema.numbers:
                refuse_sentinels(recalled, own, columns[-1], trained)
        y = np.column_stack([column.values for column in columns])
        present = ~np.isnan(y)
    levels = schema.levels or ((),) * len(like.features)
    needed = {index: range(len(own)) for index, own in enumerate(levels)}
    table = _with_targets(table, names, present)
    x = schema.matrix(table, needed, lambda index: like.x[:, index])
    task = "classification" if like.categorical else "regression"
    data = Dataset.of_checked(
        x, y[present.any(axis=1)], schema=schema, targets=like.targets, task=task, name=name
    )
    data.from_table, data.task = True, None
    data.note_places(table)
    data.note_others(table)
    return data


def _labels(table: Table, name: str, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, spelled as in the training rows; and whether it has one."""
    codes, labels = table.labels(name)
    found = list(zip(labels, positions(labels, classes), strict=True))
    spelled = [label if at is None else classes[at] for label, at in found]
    known = [at is not None or not table.reading.marks_no_label(label) for label, at in found]
    return np.array(spelled)[codes, None], np.array(known)[codes, None]


def inspect(table: Table, targets: Sequence[str], task: str | None) -> dict[str, Any]:
    """How the table is read, as plain values. Without a target, only the columns are described."""
    found: dict[str, Any] = {"rows": len(table), "task": None, "target_mean": None, "targets": []}
    found["features"] = table.unignored
    read, useless = {*found["features"]}, identifiers(table, found["features"])
    if targets or not table.named:
        found |= _roles(dataset(table, targets, "data", task))
    roles = dict.fromkeys(found["features"], "input" if found["task"] else "")
    roles |= dict.fromkeys(found["targets"], "target")
    columns = [
        {
            "name": name,
            "role": roles.get(name, "left out"),
            **(_held(table, name, name in useless) if name in read else {}),
        }
        for name in table.names
    ]
    return {**found, "columns": columns, "file": table.facts}


def _roles(data: Dataset) -> dict[str, Any]:
    task = "classification" if data.categorical else "regression"
    encoding = Encoding.learn(data, LIKELIHOODS[DEFAULTS[task]], standardize=True)
    means = None if data.categorical else list(encoding.y_mean)
    return {
        "rows": len(data),
        "task": task,
        "targets": list(data.targets),
        "target_mean": means[0] if means and len(means) == 1 else means,
        "classes": encoding.classes,
        "features": encoding.used_features,
        "network_inputs": len(encoding.used),
    }


def _held(table: Table, name: str, identifies: bool) -> dict[str, Any]:
    kind, values, levels, _ = table.column(name, "category" if identifies else None)
    known = values[~np.isnan(values)]
    shown = f"{len(levels):,}: {listed(levels, 4)}" if levels else "none"
    if len(known) and not levels:
        shown = " to ".join(_shown(kind, end) for end in (known.min(), known.max()))
    return {"kind": kind, "missing": len(values) - len(known), "values": shown}


def _shown(kind: str, value: float) -> str:
    if kind == "date":
        return str(np.datetime64(EPOCH.date()) + int(np.floor(value)))
    return str(timedelta(days=value)) if kind == "time" else f"{value:.6g}"
