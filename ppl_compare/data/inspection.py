"""How a table is read, as plain values."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.identifiers import identifiers
from ppl_compare.data.roles import dataset
from ppl_compare.data.tables.cells import EPOCH
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import listed
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS


def inspect(table: Table, targets: Sequence[str], task: str | None) -> dict[str, Any]:
    """Without a target, only the columns are described."""
    ignored = {*map(table.require, table.reading.ignore)}
    found: dict[str, Any] = {"rows": len(table), "task": None, "target_mean": None, "targets": []}
    found["features"] = [name for name in table.names if name not in ignored]
    useless = identifiers(table, found["features"])
    if targets or not table.named:
        found |= _roles(dataset(table, targets, "data", task))
    roles = dict.fromkeys(found["features"], "input" if found["task"] else "")
    roles |= dict.fromkeys(found["targets"], "target")
    columns = [
        {
            "name": name,
            "role": roles.get(name, "left out"),
            **({} if name in ignored else _held(table, name, name in useless)),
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
