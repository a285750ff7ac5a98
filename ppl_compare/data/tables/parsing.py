"""A column of cells as numbers or dates, under the one convention that it is written in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_compare.data.tables import cells
from ppl_compare.data.tables.cells import Readings, folded, tidy
from ppl_compare.data.tables.reading import DATE_ORDERS, Reading
from ppl_compare.errors import InputError, notify

FEW_VALUES = 10  # with more distinct numbers than this, a word among them is a mistake
ABSENT = Readings(np.nan, np.nan)


@dataclass(frozen=True)
class Notation:
    """Numbers or dates, with the option that names each of their two conventions."""

    kind: str
    parse: Callable[[Any], Readings]
    option: str
    conventions: tuple[str, str]

    def prevails(self, present: Sequence[Any]) -> bool:
        count = sum(self.parse(cell).any for cell in present)
        return count == len(present) or count > max(FEW_VALUES, len(present) / 2)

    def evidence(self, columns: Iterable[Sequence[str]]) -> set[int]:
        """The conventions that some cell of these columns can only be read by."""
        found: set[int] = set()
        for column in columns:
            pairs = [pair for cell in column if (pair := self.parse(cell)).any]
            if len(pairs) > len(column) / 2:
                found |= {1 - pair.index(None) for pair in pairs if None in pair}
        return found


NUMBERS = Notation("number", cells.as_number, "decimal", (".", ","))
DATES = Notation("date", cells.as_date, "dates", DATE_ORDERS)


@dataclass(frozen=True)
class Parser:
    """For the distinct cells of one column."""

    notation: Notation
    distinct: Sequence[Any]
    place: Callable[[int], str]  # of one of them, in words
    reading: Reading
    elsewhere: Callable[[], set[int]]  # the evidence of the whole table
    semicolons: bool  # the separator that decimal commas come with

    def values(self) -> np.ndarray:
        pairs = [self._readings(index) for index in range(len(self.distinct))]
        shares = ["%" in str(cell) for cell in self.distinct]
        plain = (i for i, pair in enumerate(pairs) if not shares[i] and abs(pair.first or 0) > 1)
        if any(shares) and (index := next(plain, None)) is not None:
            raise InputError(
                f"Only some numbers have a %, and not {self._cell(index)}; write them alike."
            )
        side = self._convention(pairs)
        return np.array([pair[side] for pair in pairs], dtype=float)

    def _readings(self, index: int) -> Readings:
        pair = self.notation.parse(cell := self.distinct[index])
        if pair.any and not self.reading.missing:
            return pair
        if self.reading.marks_no_number(cell):
            return ABSENT
        if self.notation is NUMBERS and folded(cell) in cells.FLAGS:
            return cells.as_number(cells.FLAGS[folded(cell)])
        if not pair.any:
            raise InputError(
                f"{self._cell(index)} is no {self.notation.kind}; mend it, mark it with --missing, "
                "or use --category or --ignore on the column."
            )
        return pair

    def _convention(self, pairs: Sequence[Readings]) -> int:
        """By the option, or by this column's own cells, or else by the other columns."""
        option, choices = self.notation.option, self.notation.conventions
        against = [next((i for i, p in enumerate(pairs) if p[s] is None), None) for s in (0, 1)]
        if stated := getattr(self.reading, option):
            if (index := against[side := choices.index(stated)]) is not None:
                raise InputError(
                    f"{self._cell(index)} does not fit --{option} {stated}; mend one of them."
                )
            return side
        if against[0] is not None and against[1] is not None:
            raise InputError(
                f"{self._cell(against[0])} and {self._cell(against[1])} are written in different "
                "ways; write them alike."
            )
        doubt = next((i for i, (a, b) in enumerate(pairs) if a != b and a == a), None)
        if doubt is None or against != [None, None]:
            return int(against[0] is not None)
        return self._by_the_others(doubt, pairs[doubt])

    def _by_the_others(self, doubt: int, pair: Readings) -> int:
        option, choices, sides = self.notation.option, self.notation.conventions, self.elsewhere()
        lone_point = self.notation is NUMBERS and "," not in self.distinct[doubt]
        if len(sides) == 1:
            if lone_point and sides == {1}:
                notify(
                    f"Read {self._cell(doubt)} as {pair.second:g}, as the other columns suggest."
                )
            return min(sides)
        if lone_point and not sides and not self.semicolons:
            return 0
        raise InputError(
            f"{self._cell(doubt)} can be read in two ways; settle it with "
            f"--{option} '{choices[0]}' or --{option} '{choices[1]}'."
        )

    def _cell(self, index: int) -> str:
        return f"{tidy(self.distinct[index])!r} in {self.place(index)}"


def share_a_unit(present: Sequence[Any]) -> bool:
    """Such as "39.2 mm". As categories, these would be left out or misread."""
    units = {found and found[1] for found in map(cells.WITH_UNIT.fullmatch, map(tidy, present))}
    return len(present) > FEW_VALUES and len(units) == 1 and all(units)
