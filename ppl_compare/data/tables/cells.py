"""What one cell may mean. A cell is text, or a value that a spreadsheet or a data frame typed."""

import datetime as dt
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import dateutil.parser
import numpy as np
import pandas as pd

SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
MISSING = frozenset({"", "na", "n/a", "nan", "<na>", "null", "?", *SPREADSHEET_ERRORS})
MISSING_AMONG_NUMBERS = MISSING | {"-", "--", "–", "none", "nat"}  # these may be labels elsewhere
FLAGS = {"true": True, "false": False}
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def _number_pattern(point: str, thousands: str) -> re.Pattern:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


WITH_POINT, WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
CURRENCY = re.compile(r" ?[$€£¥₹] ?")
WITH_UNIT = re.compile(r"[+-]?\d[\d.,]* ?(\D.*)")
MARKS = str.maketrans("", "", " '’")
YEAR_FIRST = re.compile(r"\d{4}(?:-\d\d|([./-])\d\d?\1\d\d?(?:[ T]\d.*)?)")
YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(,? \d.*)?")
MONTH_NAME = re.compile(r"(?i)(?=.*\b\d{4}\b).*\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)")
SHORT_YEAR = re.compile(r"(\d\d?[ -][A-Za-z]{3}[ -])(\d\d)")


class Readings(NamedTuple):
    """A cell's value under each of two conventions; None where it has none."""

    first: float | None
    second: float | None

    @property
    def any(self) -> bool:
        return self != NEITHER


NEITHER = Readings(None, None)


def tidy(cell: Any) -> str:
    """As a label: without stray spaces, and with one spelling of each accent."""
    if not isinstance(cell, str):
        if cell is None or (pd.api.types.is_scalar(cell) and pd.isna(cell)):
            return ""
        return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    return " ".join(unicodedata.normalize("NFC", cell).replace("\0", "").split()).strip("\u200b")


def folded(cell: Any) -> str:
    """Equal for two spellings of one name or label."""
    text = unicodedata.normalize("NFKC", tidy(cell)).casefold().replace("_", " ").strip()
    if re.fullmatch(r"[+-]?\d+\.0*", text):
        return text.partition(".")[0]
    return text.removesuffix(".")


def as_number(cell: Any) -> Readings:
    """With a decimal point, and with a decimal comma."""
    if not isinstance(cell, str):
        return Readings(*[float(cell)] * 2) if isinstance(cell, Real | Decimal) else NEITHER
    text = cell.strip()
    if not text.isascii() and any(mark.isdigit() and not mark.isdecimal() for mark in text):
        return NEITHER  # 10² is not 102
    if not text.isascii() or "$" in text:
        text = CURRENCY.sub("", unicodedata.normalize("NFKC", text).replace("−", "-"), count=1)
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return Readings(*[-np.inf if text.startswith("-") else np.inf] * 2)
    unit = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    bare = text.translate(MARKS)
    return Readings(
        float(bare.replace(",", "")) / unit if WITH_POINT.fullmatch(text) else None,
        float(bare.replace(".", "").replace(",", ".")) / unit
        if WITH_COMMA.fullmatch(text)
        else None,
    )


def as_date(cell: Any) -> Readings:
    """In days since 1970: with the day first, and with the month first."""
    if isinstance(cell, dt.date):
        return Readings(*[_days(cell.isoformat())] * 2)
    text = cell.strip() if isinstance(cell, str) else ""
    text = (
        SHORT_YEAR.sub(lambda found: f"{found[1]}{_year(found[2])}", text)
        if len(text) < 10
        else text
    )
    if found := YEAR_LAST.fullmatch(text):
        a, b, year, time = int(found[1]), int(found[3]), _year(found[4]), found[5] or ""
        spellings = (f"{year}-{month:02}-{day:02}{time}" for day, month in ((a, b), (b, a)))
        return Readings(*map(_days, spellings))
    if len(text) < 50 and (YEAR_FIRST.fullmatch(text) or MONTH_NAME.match(text)):
        return Readings(*[_days(text)] * 2)
    return NEITHER


def is_value(cell: Any) -> bool:
    """Whether it is a number or a date, under any convention."""
    return as_number(cell).any or as_date(cell).any


def _year(digits: str) -> int:
    return int(digits) + (0 if len(digits) == 4 else 1900 if int(digits) >= 69 else 2000)


def _days(text: str) -> float | None:
    """A time with no zone is taken as it stands, wherever the program runs."""
    with suppress(ValueError, OverflowError):
        try:
            moment = dt.datetime.fromisoformat(text)
        except ValueError:
            # The parser would take an impossible month for the day.
            if (month := re.match(r"\d{4}\D(\d+)", text)) and int(month[1]) > 12:
                return None
            moment = dateutil.parser.parse(text, default=EPOCH, tzinfos=lambda _, shift: shift or 0)
        return (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - EPOCH) / dt.timedelta(days=1)
    return None
