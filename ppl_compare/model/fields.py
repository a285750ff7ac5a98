"""What the tables of a model's file share."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from ppl_compare.errors import InputError, require_positive, unknown

LEARNED = "learned"
Section = TypeVar("Section")


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def learned_or_positive(name: str, value: Any, per: str = "") -> Any:
    """Or a list of numbers, if there may be one `per` layer or target."""
    if isinstance(value, str) and value == LEARNED:
        return value
    if per and is_list(value):
        return tuple(require_positive(f"Each {name}", each) for each in value)
    return require_positive(
        name, value, f", one such number a {per}," * bool(per) + ' or "learned"'
    )


def from_table(section: type[Section], table: object, name: str) -> Section:
    """The dataclass `section`, from a table whose keys are among its fields."""
    if isinstance(table, section):
        return table
    table = {} if table is None else table
    keys = [field.name for field in fields(section)]  # type: ignore[arg-type]
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table with keys among: {', '.join(keys)}.")
    for key in table:
        if key not in keys:
            raise unknown(f"{name} key", key, keys)
    return section(**table)


def assign(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
