"""The faults that a user can mend. Each message names the cause and the fix on one line."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from numbers import Integral, Real

OWN_FRAMES = ("ppl_compare", "contextlib")
_notes: ContextVar[list[str]] = ContextVar("notes")


class InputError(ValueError):
    """The data, model, option or stored run cannot be used as given."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among the valid ones, which it lists."""
    return InputError(f"Unknown {kind} {name!r}; use one of: {listed(valid)}.")


def notify(message: str) -> None:
    """A warning about the user's input, shown at the user's own line."""
    _notes.get([]).append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(OWN_FRAMES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def noting(quietly: bool = False) -> Iterator[list[str]]:
    """The warnings of `notify` within the block, whatever the warning filters do with them."""
    token = _notes.set([])
    try:
        with warnings.catch_warnings(action="ignore") if quietly else nullcontext():
            yield _notes.get()
    finally:
        _notes.reset(token)


def listed(items: Iterable[object], most: int = 40) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def require_count(name: str, value: object, minimum: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} must be at most {most:,}, not {int(value):,}.")
    return int(value)


def require_positive(name: str, value: object, alternative: str = "") -> float:
    number = _as_number(value)
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a positive number{alternative}, not {value!r}.")
    return number


def require_fraction(name: str, value: object, *, allow_zero: bool = False) -> float:
    number = _as_number(value)
    if not (0 < number < 1 or (allow_zero and number == 0)):
        lowest = "at least 0" if allow_zero else "above 0"
        raise InputError(f"{name} must be a number {lowest} and below 1, not {value!r}.")
    return number


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return value


def _as_number(value: object) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
