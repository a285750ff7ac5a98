"""A column of cells as numbers, dates or times, under the one convention that it is written in."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.tables import cells
from ppl_compare.data.tables.cells import CENSORED, DATE_ORDERS, DECIMALS, Readings, folded, tidy
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError

Kind = Literal["number", "date", "time", "category", "flag"]

GUESSED = "?"  # the convention where 1.234 is a decimal only because nothing says otherwise
MONEY = "USD|EUR|GBP|JPY|CHF"
NEGATIVE = re.compile(r"\([$€£]?[\d.,]+\)|[\d.,]+-")  # as accountants write it
RANK = r"\d+(\+|[-:]\d+|[A-JN-Za-f]|st|nd|rd|th|more)?"  # 3, 3+, 1-5, 1:80, 12A, 2nd
CODE = re.compile(rf"{RANK}|(?!{MONEY})(\d*[A-Z][\w ./-]*|[a-z][\w/-]*)\d\w*")  # PC 17599, ab-7
QUANTITY = re.compile(rf"({MONEY})? ?[+-]?\d[\d.,]* ?(\D{{0,4}}|[a-z /]+[23]?)")
SHORT = re.compile(r"\d\d?[ ./-]\w+[ ./-]\d\d\b")  # a date with a year of two digits
UNIT = re.compile(r"[$€£¥₹%]")


class Style(NamedTuple):
    """How a column is written. Empty for plain numbers and ISO dates."""

    convention: str = ""
    unit: str = ""


class Notation(NamedTuple):
    """Numbers, dates or times, with the option that names their conventions."""

    kind: Kind
    parse: Callable[[Any], Readings]
    option: str
    conventions: tuple[str, ...]

    def without(self, values: np.ndarray, marks: Sequence[str]) -> np.ndarray:
        """Marks of a missing value are matched by value, however they are spelled or rounded."""
        found = [self.parse(mark.replace(",", ".")).get(self.conventions[0]) for mark in marks]
        codes = np.array(found, dtype=float)
        rounded = codes[(codes % 1 > 0) | (abs(codes) > 1e19)].clip(-3e38, 3e38).astype(np.float32)
        return np.where(np.isin(values, [*codes, *rounded]), np.nan, values)


NOTATIONS: dict[Kind, Notation] = {
    "number": Notation("number", cells.as_number, "decimal", DECIMALS),
    "date": Notation("date", cells.as_date, "dates", DATE_ORDERS),
    "time": Notation("time", cells.as_time, "decimal", DECIMALS),
}


def kind_of(present: Sequence[Any]) -> Kind:
    """From a column's distinct cells. A stray word, a bound or a unit is refused when parsed."""
    texts = [*map(tidy, present)]
    if present and all(folded(text) in cells.FLAGS for text in texts):
        return "flag"
    binned = any(re.fullmatch(r"\d+ ?[-–] ?\d+", text) for text in texts)  # 0, 1-5, >5
    for kind, notation in NOTATIONS.items():
        words = [tidy(cell) for cell in present if not notation.parse(cell)]
        numeric = any(CENSORED.fullmatch(word) or NEGATIVE.fullmatch(word) for word in words)
        if not words or (numeric and not binned and len(words) < len(texts)):
            return kind
        if len(words) < len(texts) / 2:
            coded = _are_codes(words) and _are_codes(texts) and len(words) >= len(texts) / 11
            return "category" if coded else kind
    units = {found and found.groups() for found in map(QUANTITY.fullmatch, texts)}
    measured = all(units) and len(units) <= (1 if _are_codes(texts) else 5)
    return "number" if measured and len(texts) > 10 else "category"


def _are_codes(texts: Sequence[str]) -> bool:
    return sum(bool(CODE.fullmatch(text)) for text in texts) > 0.7 * len(texts)


@dataclass(frozen=True)
class Parser:
    """For one column."""

    notation: Notation
    codes: np.ndarray  # for each row, a position in `distinct`
    distinct: Sequence[Any]
    place: Callable[[Any], str]  # of a row, in words
    reading: Reading
    trained: Style | None  # how the column was written for the fit, if these rows are new to one
    elsewhere: set[str]  # the conventions that the table's columns show
    separator: str | None

    def parse(self) -> tuple[np.ndarray, Style]:
        readings = [self._readings(index) for index in range(len(self.distinct))]
        used, kept = self._convention(readings)
        values = np.array([each[used] for each in readings])
        texts = [cell.strip() if isinstance(cell, str) else "" for cell in self.distinct]
        if self.notation.kind == "date":
            self._refuse(np.isinf(values), "has an unclear time zone; write it as +05:30, say")
            ages = np.where([bool(SHORT.match(text)) for text in texts], values, np.nan)
            late = ages > np.fmin.reduce(ages) + 80 * 365
            self._refuse(late, "may be of either century; write its year in full")
        elif self.notation.kind == "time" and any(text.count(":") == 2 for text in texts):
            long = (values >= 1) & [text.count(":") == 1 for text in texts]
            self._refuse(long, "may be hours or minutes; write it as h:mm:ss, like the others")
        return values[self.codes], Style(kept, self._unit(texts, values))

    def _readings(self, index: int) -> Readings:
        found = self.notation.parse(cell := self.distinct[index])
        if (self.reading.missing or not found) and self.reading.marks_no_number(cell):
            return dict.fromkeys(self.notation.conventions, np.nan)
        if found:
            return found
        if self.notation.kind == "number" and folded(cell) in cells.FLAGS:
            return cells.as_number(cells.FLAGS[folded(cell)])
        raise InputError(
            f"{self._cell(index)} is no {self.notation.kind}; mend it, mark it with --missing, "
            "or use --category or --ignore on the column."
        )

    def _unit(self, texts: Sequence[str], values: np.ndarray) -> str:
        units = np.array([found[0] if (found := UNIT.search(text)) else "" for text in texts])
        trained = self.trained.unit if self.trained else ""
        if unit := trained or str(next(filter(None, units), "")):
            other = (units != unit) & ((units != "") | ((unit == "%") & (np.abs(values) > 1)))
            where = "the training rows" if trained else "other cells"
            self._refuse(other, f"is not in {unit}, as {where} are; write them in one unit")
        return unit

    def _convention(self, readings: Sequence[Readings]) -> tuple[str, str]:
        """The one to read by and the one to remember: stated, or trained, or shown by the table."""
        option, conventions = self.notation.option, self.notation.conventions
        if stated := getattr(self.reading, option):
            unfit = [stated not in each for each in readings]
            self._refuse(unfit, f"does not fit --{option} {stated}; mend one of them")
            return stated, stated
        fits = [each for each in conventions if all(each in found for found in readings)]
        if not fits:
            first = int(np.argmin([*map(len, readings)]))
            unfit = [min(readings[first]) not in each for each in readings]
            self._refuse(unfit, f"and {self._cell(first)} are written in different ways; mend one")
        trained = self.trained.convention if self.trained else ""
        if "year-first" in fits[1:] and trained != "year-first" and self._ends_in_years(readings):
            fits.remove("year-first")
        rivals = {*fits, trained}
        doubts = [len({each[c] for c in rivals & each.keys()}) > 1 for each in readings]
        shown = {*self.elsewhere, trained} & {*conventions} if fits[1:] or any(doubts) else {*fits}
        settled = min(shown) if len(shown) == 1 and shown <= {*fits} else ""
        commas = any("," in str(cell) for cell in self.distinct)
        if any(doubts) and option == "decimal" and not (commas or trained):
            if not shown and self.separator != ";":
                return ".", GUESSED
            if settled == "," and (self.trained or self.separator in (",", None)):
                settled = ""  # such columns need not have been written by one program
        if not settled:
            choices = " or ".join(f"--{option} '{each}'" for each in conventions if each in rivals)
            self._refuse(doubts, f"can be read in more than one way; settle it with {choices}")
        plain = settled == "." and not commas and "," not in self.elsewhere
        return settled or fits[0], "" if plain else settled

    def _ends_in_years(self, readings: Sequence[Readings]) -> bool:
        """As 05-Jan-24 does; or a column whose first numbers run through the days of a month."""
        if not (short := [cell for cell in map(tidy, self.distinct) if SHORT.match(cell)]):
            return False
        days = pd.DataFrame(readings).replace(np.inf, np.nan)
        first = (spans := days.max() - days.min()).pop("year-first")
        return any(map(cells.SHORT_YEAR.match, short)) or first > max(27 * 365, 3 * spans.min())

    def _refuse(self, faulty: Any, fault: str) -> None:
        if np.any(faulty):
            raise InputError(f"{self._cell(int(np.argmax(faulty)))} {fault}.")

    def _cell(self, index: int) -> str:
        return f"{tidy(self.distinct[index])!r} in {self.place(np.argmax(self.codes == index))}"
