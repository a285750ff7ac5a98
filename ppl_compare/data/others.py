"""Rows from elsewhere than the test rows: unlabelled probes, and labelled rows under a shift."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.data.dataset import Dataset, require_dataset, spaced
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.schema import positions
from ppl_compare.errors import InputError

MOST_ROWS = 5_000  # of each set


class Other(NamedTuple):
    x: np.ndarray
    clusters: np.ndarray | None = None
    rows: Dataset | None = None  # if it has labels, those of the classes that training saw

    @classmethod
    def of(cls, rows: Dataset, encoding: Encoding, labelled: bool) -> "Other":
        """`rows` have the encoding's columns."""
        known = np.arange(len(rows) * labelled)
        if labelled and encoding.classes:
            labels, back = np.unique(rows.y[:, 0], return_inverse=True)
            is_seen = [at is not None for at in positions(labels.tolist(), encoding.classes)]
            known = np.flatnonzero(np.array(is_seen)[back])
        seen = rows.take(known)
        return cls(rows.x, rows.clusters, (seen and encoding.align(seen)) if labelled else None)


def named_sets(probes: Any, shifted: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each argument is one set, or a mapping from names to sets."""

    def named(given: Any, name: str) -> dict[str, Any]:
        sets = {} if given is None else given if isinstance(given, Mapping) else {name: given}
        return {str(key): each for key, each in sets.items()}

    unlabelled, labelled = named(probes, "probes"), named(shifted, "shifted")
    if both := unlabelled.keys() & labelled.keys():
        raise InputError(f"Both probes and shifted have a set {min(both)!r}; rename one.")
    return unlabelled, labelled


def read_others(encoding: Encoding, probes: Any, shifted: Any) -> dict[str, Other]:
    unlabelled, labelled = named_sets(probes, shifted)
    matrices = {name: encoding.columns(points) for name, points in unlabelled.items()}
    found = {name: Other(x[spaced(len(x), MOST_ROWS)]) for name, x in matrices.items()}
    for name, given in labelled.items():
        rows = require_dataset(f"The shifted rows {name!r}", given).spaced(MOST_ROWS)
        found[name] = Other.of(encoding.with_columns(rows), encoding, labelled=True)
    return found
