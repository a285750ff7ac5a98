"""Numbers such as -999 that stand for a missing value, and would spoil a fit as numbers."""

import numpy as np

from ppl_compare.data.tables.cells import as_date
from ppl_compare.data.tables.table import Column, Table
from ppl_compare.errors import InputError

NONE = np.empty(0)
SMALL = (-1.0, -9.0)  # ordinary values more often than not, so they need stronger evidence
_WHOLE = [
    *(10**digits - less for digits in range(2, 11) for less in (1, 2, 3)),  # 99, 998, 9997
    *(777, 888, 7_777, 8_888, 77_777, 88_888, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31),
]
_INEXACT = [
    *(10**digits - less for digits in range(2, 6) for less in (0.1, 0.01)),  # 99.9, 999.99
    *(999.25, 1e20, 1e30, 1e32, 1e35, 1e36, 9.969209968386869e36, 1e37, 1e38, 3.4028235e38),
]
_SIZES = np.concatenate([_WHOLE, _INEXACT, np.array(_INEXACT, np.float32), [1e99, 1e308]])
NUMBERS = frozenset([*_SIZES.tolist(), *(-_SIZES).tolist(), *SMALL])
_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-01-01", "9999-12-31")
DATES = {as_date(text)["year-first"]: text for text in _DAYS}


def refuse_sentinels(table: Table, name: str, column: Column, trained: np.ndarray = NONE) -> None:
    """For new rows, `trained` holds the column's training values, or the ends of their range."""
    if column.kind not in ("number", "date"):
        return
    codes = frozenset(DATES) if column.kind == "date" else NUMBERS
    if (code := _sentinel(column.values, codes, trained)) is None:
        return
    text, rows = (
        DATES.get(code, f"{code:.7g}" if code % 1 or abs(code) > 1e19 else f"{code:.12g}"),
        column.values == code,
    )
    raise InputError(
        f"{text} in {table.place(name, int(rows.argmax()))} lies far from the other values, like "
        f"a code for a missing one. If it is, give --missing={text}; if not, --number {name!r}. "
        f"In Python, Dataset and load_data take missing={text!r} or number={name!r}."
    )


def are_unusual(values: np.ndarray, usual: np.ndarray) -> bool:
    """Whether one of them, alone in a new row, would be taken for a code."""
    outside = values[(values < min(usual)) | (values > max(usual))]
    codes = NUMBERS.intersection(outside.tolist())
    return any(_stands_apart(code, 1, usual) for code in codes)


def _sentinel(values: np.ndarray, codes: frozenset[float], trained: np.ndarray) -> float | None:
    for code in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        if code not in codes:
            continue
        count, own = int((values == code).sum()), _others(values, code, codes)
        pooled = np.concatenate([own, _others(trained.astype(float), code, codes)])
        # A range that is known only roughly would hide that no other value is negative.
        alone = code <= -999 and count >= 3 and code not in trained
        if _stands_apart(code, count, pooled) or (alone and len(own) > 10 and own.min() >= 0):
            return code
    return None


def _others(values: np.ndarray, code: float, codes: frozenset[float]) -> np.ndarray:
    """One column may have several codes, such as 998 for no answer and 999 for not asked."""
    companions = [each for each in codes if abs(each) > 0.5 * min(abs(code), 1_000)]
    return values[~np.isnan(values) & ~np.isin(values, [code] if code in SMALL else companions)]


def _stands_apart(code: float, count: int, others: np.ndarray) -> bool:
    """Zeros and a cap lie near the other values. A code is farther than their range is wide."""
    if len(distinct := np.unique(others)) < 2:
        return False  # it then only tells two kinds of row apart
    low, high, repeated = distinct[0], distinct[-1], count >= 3
    gap = max(low - code, code - high)
    if code in SMALL:
        large = low >= 100 or (repeated and (low >= 10 or gap > 2 * (high - low)))
        return bool(low >= 0 and len(distinct) > 2 and large)
    if code < 0 <= low and (repeated or len(distinct) > 10):
        return True
    priced = code > 0 and np.mean(np.floor(distinct) % 10 == 9) > 0.5  # 19, 29, 99
    sparse = 0 < code < 100 and np.median(others) == 0 and count < max(3, len(others) / 100)
    far = gap > max(abs(code) / 2, (high - low) * (1 if repeated else 3))
    return bool(far and not priced and not sparse)
