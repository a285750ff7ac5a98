"""Columns that would spoil a fit if they were taken at face value.

They are identifiers, constants, codes for a missing value, and dates packed into numbers.
"""

import re
from collections.abc import Iterable

import numpy as np

from ppl_compare.data.tables.cells import as_date
from ppl_compare.data.tables.table import Column, Table
from ppl_compare.errors import InputError

IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|no\.?|nr\.?)|id[ _.-].*|row([ _]?(id|number))?|#"
    r"|unnamed: \d+)|.*[a-z]I[dD]"
)
# Names that leave no doubt; an index may be a price's.
PLAIN_IDENTIFIER = re.compile(r"(?i)uuid|(?<![a-z])id(?![a-z])|(?-i:[a-z]I[dD]$)")

FLOAT32_ROUNDING = 2.0**-22  # two steps of float32, as a share of the value
COUNTS = (2.0**22, 2.0**63)  # timestamps and serial numbers differ by less than float32 can hold

NO_VALUES = np.empty(0)
SMALL_SENTINELS = (-1.0, -9.0)  # more often ordinary values, so they need stronger evidence
_WHOLE = [
    *(10**digits - less for digits in range(2, 11) for less in (1, 2, 3)),  # 99, 998, 9997
    *(777, 888, 7_777, 8_888, 77_777, 88_888, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31),
]
_INEXACT = [
    *(10**digits - less for digits in range(2, 6) for less in (0.1, 0.01)),  # 99.9, 999.99
    *(999.25, 1e20, 1e30, 1e32, 1e35, 1e36, 9.969209968386869e36, 1e37, 1e38, 3.4028235e38),
]
_SIZES = np.concatenate([_WHOLE, _INEXACT, np.array(_INEXACT, np.float32), [1e99, 1e308]])
SENTINELS = frozenset([*_SIZES.tolist(), *(-_SIZES).tolist(), *SMALL_SENTINELS])
_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-01-01", "9999-12-31")
SENTINEL_DATES = {as_date(text)["year-first"]: text for text in _DAYS}

DATE_LAYOUTS = (
    *("MM.YYYY", "MMYYYY", "DDMMYYYY", "MMDDYYYY", "DDMMYYYYhhmm", "MMDDYYYYhhmm"),
    *("MM.YY", "MMYY", "DDMMYY", "MMDDYY", "DD.MM"),
    *("YYMMDD", "YYMM", "YY.MM"),  # these are in order, unless they pass the turn of a century
)
MOST_YEARS = 50  # that are written with two digits
UNPADDED = re.compile(r"((?:19|20)\d\d)\.?([1-9]|[1-4]\d|5[0-3])")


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
    if PLAIN_IDENTIFIER.search(name) and any(lettered):
        return distinct > rows / 2
    values = table.column(name).values
    values = values[~np.isnan(values)]
    if PLAIN_IDENTIFIER.search(name):
        return bool((values % 1 == 0).all() and len(np.unique(values)) > 0.5 * len(values))
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())


def is_constant(values: np.ndarray) -> bool:
    """Up to rounding, also where some of the values have been through float32."""
    low, high = float(values.min()), float(values.max())
    size = max(abs(low), abs(high))
    if high - low <= 1e-14 * size:
        return True
    if high - low > FLOAT32_ROUNDING * size or COUNTS[0] <= size < COUNTS[1] or size > 3e38:
        return False
    distinct = np.unique(values).tolist()
    doubles = [value for value in distinct[:20] if not _is_single(value)]
    return len(distinct) < 20 and (not doubles or doubles[-1] - doubles[0] <= 1e-14 * size)


def _is_single(value: float) -> bool:
    """Whether it is a float32, written to 8 digits or more."""
    return any(float(f"{float(np.float32(value)):.{digits}g}") == value for digits in range(8, 18))


def refuse_sentinels(
    table: Table, name: str, column: Column, trained: np.ndarray = NO_VALUES
) -> None:
    """For new rows, `trained` holds the column's training values, or the ends of their range."""
    if column.kind not in ("number", "date"):
        return
    codes = frozenset(SENTINEL_DATES) if column.kind == "date" else SENTINELS
    if (code := _sentinel(column.values, codes, trained)) is None:
        return
    text, rows = (
        SENTINEL_DATES.get(code, f"{code:.7g}" if code % 1 or abs(code) > 1e19 else f"{code:.12g}"),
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
    codes = SENTINELS.intersection(outside.tolist())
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
    return values[
        ~np.isnan(values) & ~np.isin(values, [code] if code in SMALL_SENTINELS else companions)
    ]


def _stands_apart(code: float, count: int, others: np.ndarray) -> bool:
    """Zeros and a cap lie near the other values. A code is farther than their range is wide."""
    if len(distinct := np.unique(others)) < 2:
        return False  # it then only tells two kinds of row apart
    low, high, repeated = distinct[0], distinct[-1], count >= 3
    gap = max(low - code, code - high)
    if code in SMALL_SENTINELS:
        large = low >= 100 or (repeated and (low >= 10 or gap > 2 * (high - low)))
        return bool(low >= 0 and len(distinct) > 2 and large)
    if code < 0 <= low and (repeated or len(distinct) > 10):
        return True
    priced = code > 0 and np.mean(np.floor(distinct) % 10 == 9) > 0.5  # 19, 29, 99
    sparse = 0 < code < 100 and np.median(others) == 0 and count < max(3, len(others) / 100)
    far = gap > max(abs(code) / 2, (high - low) * (1 if repeated else 3))
    return bool(far and not priced and not sparse)


def misordered_layout(values: np.ndarray) -> str | None:
    """How the numbers may be written as dates, if that would put them in another order."""
    distinct = np.unique(values)
    if _are_unpadded(distinct):
        return "a year and a month with no leading zero"
    in_order = _days(distinct, "YYMMDD")
    for layout in DATE_LAYOUTS:
        if (days := _days(distinct, layout)) is None or (np.diff(days) >= 0).all():
            continue
        # A last field that runs through the days of a month is no year.
        if in_order is None or np.ptp(days) < max(27 * 365, 3 * np.ptp(in_order)):
            return layout
    return None


def _days(distinct: np.ndarray, layout: str) -> np.ndarray | None:
    """Roughly, of the values that fit the layout. None unless nearly all do."""
    scaled, places = distinct * 10 ** len(layout.partition(".")[2]), layout.replace(".", "")
    digits = scaled.round()
    fits = np.isclose(scaled, digits, 2e-7, 0) & (digits > 0) & (digits < 10 ** len(places))

    def field(letter: str, least: int, most: int) -> np.ndarray:
        if letter not in places:
            return np.zeros_like(digits)
        found = digits // 10 ** places[::-1].index(letter) % 10 ** places.count(letter)
        fits[(found < least) | (found > most)] = False
        return found

    full = "YYYY" in layout
    months = 53 if full and "D" not in layout else 12  # they may as well be weeks
    day, month = field("D", 1, 31), field("M", 1, months)
    year = field("Y", 1800, 2100) if full else field("Y", 0, 99)
    if fits.mean() < 0.9:  # a few may be slips, or stand for an unknown date
        return None
    if "Y" not in layout and np.ptp(day[fits]) < 14:  # they are years, as in 22.06
        return None
    years = year[fits] if full else _short_years(year[fits])
    return None if years is None else (years * months + month[fits]) * 31 + day[fits]


def _short_years(years: np.ndarray) -> np.ndarray | None:
    """From the first of them. A counter's last digits spread wider, and a decimal's leave gaps."""
    seen = np.unique(years)
    since = (years - seen[np.diff(seen, prepend=seen[-1] - 100).argmax()]) % 100
    return since if since.max() < min(MOST_YEARS, 2 * len(seen)) else None


def _are_unpadded(distinct: np.ndarray) -> bool:
    """As 2022.6 and 2022.10, of which a number keeps only 2022.1; or as 20226 and 202110."""
    dates = []
    for value in distinct:
        if not (found := UNPADDED.fullmatch(f"{value:.7g}")):
            return False
        dates.append((int(found[1]), int(found[2])))
    months = {month for _, month in dates}
    # Months, or quarters by their first months, in which October would pass for January.
    october = bool(distinct[0] % 1) and ({1, 9} <= months or months == {1, 4, 7})
    return october or (dates != sorted(dates) and bool(months & {9, 11, 12}))
