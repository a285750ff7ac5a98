"""Dates packed into numbers, such as 06.2022 or 30062022, which do not sort as time does."""

import re

import numpy as np

LAYOUTS = (
    *("MM.YYYY", "MMYYYY", "DDMMYYYY", "MMDDYYYY", "DDMMYYYYhhmm", "MMDDYYYYhhmm"),
    *("MM.YY", "MMYY", "DDMMYY", "MMDDYY", "DD.MM"),
    *("YYMMDD", "YYMM", "YY.MM"),  # these are in order, unless they pass the turn of a century
)
MOST_YEARS = 50  # that are written with two digits
UNPADDED = re.compile(r"((?:19|20)\d\d)\.?([1-9]|[1-4]\d|5[0-3])")


def misordered_layout(values: np.ndarray) -> str | None:
    """How the numbers may be written as dates, if that would put them in another order."""
    distinct = np.unique(values)
    if _are_unpadded(distinct):
        return "a year and a month with no leading zero"
    in_order = _days(distinct, "YYMMDD")
    for layout in LAYOUTS:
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
