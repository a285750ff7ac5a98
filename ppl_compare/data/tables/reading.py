"""The options that settle what a file leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from ppl_compare.data.tables import cells
from ppl_compare.data.tables.cells import DATE_ORDERS, DECIMALS, folded
from ppl_compare.errors import InputError, require_count, unknown

WHITESPACE = "whitespace"


@dataclass(frozen=True)
class Reading:
    """Each is worked out from the file unless it is given; see docs/reference/files.md."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 for none
    dates: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    ignore: Sequence[str] = ()
    category: Sequence[str] = ()
    number: Sequence[str] = ()
    every_row: bool = field(default=False, repr=False)  # for predictions; no option of the user's
    keep: Sequence[str] = field(default=(), repr=False)  # likewise: columns to copy as written

    @cached_property
    def marks(self) -> set[str]:
        """The user's own marks of a missing value, folded."""
        return set(map(folded, self.missing))

    def marks_no_label(self, cell: Any) -> bool:
        return (key := folded(cell)) in cells.MISSING or key in self.marks

    def marks_no_number(self, cell: Any) -> bool:
        return (key := folded(cell)) in cells.MISSING_AMONG_NUMBERS or key in self.marks

    @classmethod
    def options(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.repr]

    @classmethod
    def of(cls, **options: Any) -> "Reading":
        for name in options.keys() - cls.options():
            raise unknown("reading option", name, cls.options())
        options = {name: value for name, value in options.items() if value is not None}
        for name, choices in (("decimal", DECIMALS), ("dates", DATE_ORDERS)):
            if name in options and options[name] not in choices:
                raise unknown(f"value of {name}", options[name], map(repr, choices))
        if "header_row" in options:
            require_count("The header row", options["header_row"], 0)
        if "separator" in options:
            options["separator"] = _separator(options["separator"])
        for name in options.keys() & {"missing", "ignore", "category", "number"}:
            options[name] = names(options[name])
        return cls(**options)


def names(given: Any) -> tuple[str, ...]:
    """One name or several."""
    several = hasattr(given, "__iter__") and not isinstance(given, str)
    return tuple(map(str, given if several else [given]))


def _separator(given: Any) -> str:
    separator = {"tab": "\t", "\\t": "\t", " ": WHITESPACE}.get(str(given), str(given))
    if separator != WHITESPACE and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character, tab or whitespace, not {given!r}.")
    return separator
