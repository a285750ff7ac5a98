"""What one cell may mean. A cell is text, or a value that a spreadsheet or a data frame typed."""

import datetime as dt
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import dateutil.parser
import numpy as np
import pandas as pd

SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
MISSING = frozenset({"", "na", "n/a", "nan", "<na>", "null", "?", *SPREADSHEET_ERRORS})
MISSING_AMONG_NUMBERS = MISSING | {"-", "--", "–", "none", "nat"}  # these may be labels elsewhere
GENOTYPE = re.compile(r"(([a-z])/?\2 ?)+")  # folded; AA, Aa and aa differ only in case
CENSORED = re.compile(r"(?i)[<>≤≥]=? ?(-?[\d.,]+.{0,6}|l?lo[dq])|n\.?d\.?|b[dq]l|blq|lo[dq]")
FLAGS = {"true": True, "false": False}
EPOCH, DAY = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(days=1)
DECIMALS, DATE_ORDERS = (".", ","), ("day-first", "month-first", "year-first")
# Hours from UTC. CST, IST and BST each name several zones.
ZONES = {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}
ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

Readings = dict[str, float]  # a cell's value under each convention that it fits


def _number_pattern(point: str, thousands: str) -> re.Pattern:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


WITH_POINT, WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
CURRENCY = re.compile(r" ?[$€£¥₹] ?")
MARKS = str.maketrans("", "", " '’")
YEAR_FIRST = re.compile(r"\d{4}(?:-\d\d|([./-])\d\d?\1\d\d?(?:[ T]\d.*)?)")
ANY_ORDER = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(,? \d.*)?")
MONTH_NAME = re.compile(r"(?i)(?=.*\b\d{4}\b).*\b(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)")
SHORT_YEAR = re.compile(r"(\d\d?)([ /-])([A-Za-z]{3})\2(\d\d)(,? \d.*)?")
CLOCK = re.compile(r"(?i)(-?)(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?")
DAYS = re.compile(r"(-?\d{1,6}) days?(?:,? \+?(\d.*))?")  # as Python and pandas write them
ISO = re.compile(r"P(?=.*\d)(?:#W)?(?:#D)?(?:T(?:#H)?(?:#M)?(?:#S)?)?".replace("#", r"([\d.]+)"))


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
    if not isinstance(cell, str):
        return dict.fromkeys(DECIMALS, float(cell)) if isinstance(cell, Real | Decimal) else {}
    text = cell.strip()
    if not text.isascii() and any(mark.isdigit() and not mark.isdecimal() for mark in text):
        return {}  # 10² is not 102
    if not text.isascii() or "$" in text:
        text = CURRENCY.sub("", unicodedata.normalize("NFKC", text).replace("−", "-"), count=1)
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return dict.fromkeys(DECIMALS, -np.inf if text.startswith("-") else np.inf)
    unit = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    bare = text.translate(MARKS)
    found = {".": float(bare.replace(",", "")) / unit} if WITH_POINT.fullmatch(text) else {}
    if WITH_COMMA.fullmatch(text):
        found[","] = float(bare.replace(".", "").replace(",", ".")) / unit
    return found


def as_date(cell: Any) -> Readings:
    """In days since 1970; infinite where the time zone is unknown."""
    text = cell.strip() if isinstance(cell, str) else ""
    if isinstance(cell, dt.date | pd.Period):
        spellings = [getattr(cell, "start_time", cell).isoformat()] * 3
    elif found := ANY_ORDER.fullmatch(text) or SHORT_YEAR.fullmatch(text):
        a, _, b, c, time = found.groups("")
        orders = [(c, b, a), (c, a, b) if b.isdigit() else (c, b, a), (a, b, c)]
        orders = orders[: 3 if len(a) == len(c) else 2]  # no year has one digit, and no day four
        spellings = [f"{_year(year)}-{month:0>2}-{day:0>2}{time}" for year, month, day in orders]
    elif len(text) < 70 and (YEAR_FIRST.fullmatch(text) or MONTH_NAME.match(text)):
        spellings = [text] * 3
    else:
        return {}
    days = {each: _days(each) for each in set(spellings)}
    pairs = zip(DATE_ORDERS, map(days.get, spellings), strict=False)
    return {order: value for order, value in pairs if value is not None}


def as_time(cell: Any) -> Readings:
    """A duration, or a time since midnight, in days."""
    with suppress(ValueError, OverflowError):
        return dict.fromkeys(DECIMALS, _duration(tidy(cell)) / DAY)
    return {}


def is_value(cell: Any) -> bool:
    """Whether it is a number, a date or a time, under any convention."""
    return bool(as_number(cell) or as_date(cell) or as_time(cell))


def _duration(text: str) -> dt.timedelta:
    """Not by pandas, which takes PT1.5H for five hours, P1M for a minute, and no 14:30."""
    if found := DAYS.fullmatch(text):
        return int(found[1]) * DAY + _duration(found[2] or "0:00")
    if found := ISO.fullmatch(text):
        units = ("weeks", "days", "hours", "minutes", "seconds")
        return dt.timedelta(**dict(zip(units, map(float, found.groups("0")), strict=True)))
    if not (found := CLOCK.fullmatch(text)):
        raise ValueError(text)
    sign, hours, minutes, seconds, fraction, half = found.groups("")
    if fraction and not seconds:  # as a stopwatch shows it
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    second = float(f"0{seconds}{fraction}".replace(",", "."))
    return dt.timedelta(hours=hour, minutes=int(minutes), seconds=second) * (-1 if sign else 1)


def _year(digits: str) -> int:
    return int(digits) + (0 if len(digits) == 4 else 1900 if int(digits) >= 69 else 2000)


def _days(text: str) -> float | None:
    """A time with no zone is taken as it stands, wherever the program runs."""
    with suppress(ValueError):
        moment = dt.datetime.fromisoformat(text)
        return (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - EPOCH) / DAY
    # dateutil would take an impossible month for the day, and UTC+2 for two hours behind.
    if (month := re.match(r"\d{4}\D(\d+)", text)) and int(month[1]) > 12:
        return None
    text = re.sub(r"(UTC|GMT) ?(?=[+-]\d)", "", text.replace("−", "-"))
    text = re.sub(r"\[?\b[A-Z][a-z]+/[A-Z]\S+$", " ZONE", text)  # such as Europe/Berlin
    try:
        return (dateutil.parser.parse(text, default=EPOCH, tzinfos=_offset) - EPOCH) / DAY
    except (ValueError, OverflowError, KeyError) as error:
        return np.inf if isinstance(error, KeyError) else None


def _offset(zone: str | None, seconds: int | None) -> int:
    return 3_600 * ZONES[zone] if zone and seconds is None else seconds or 0
