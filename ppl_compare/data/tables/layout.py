"""Where the table lies among a sheet's rows: its header, and the titles and notes around it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from statistics import mode, multimode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_compare.data.tables.cells import CENSORED, as_number, folded, is_value, tidy
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, notify

SAMPLE = 200  # rows, from which the layout is judged
MOST_COLUMNS = 50_000
SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|median|sd|std(ev)?|min|max)(:| \(.*)?"
)
DIGITS = re.compile(r"\d+")


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if not _is_empty(cell)]

    @property
    def extent(self) -> int:
        """Its length, less any empty cells at the end."""
        ends = range(len(self.cells), 0, -1)
        return next((end for end in ends if not _is_empty(self.cells[end - 1])), 0)


def lay_out(sheet: list[Row], reading: Reading, facts: dict[str, Any]) -> Table:
    if not (rows := [row for row in sheet if row.extent]):
        raise InputError("It is empty; give a table with a header and rows.")
    require_few_columns(max(len(row.cells) for row in rows[:SAMPLE]))
    survey = _Survey(rows[:SAMPLE], reading)
    header, start = survey.stated(reading.header_row) if reading.header_row else survey.found()
    body = rows[start:]
    while len(body) > 1 and (survey.is_footnote(*body[:-3:-1]) or _is_summary(body, reading)):
        body.pop()
    if not (body := [row for row in body if not _is_interruption(row, header)]):
        raise InputError("It has a header but no rows; add some.")
    if skipped := {row.line for row in rows if row is not header} - {row.line for row in body}:
        notify(f"Lines skipped as titles or notes: {listed(sorted(skipped), 8)}.")
    names = _names(header, body)
    if len(names) == 1 or reading.every_row:  # a row of empty cells then keeps its place
        span = range(body[0].line, body[-1].line + 1)
        inner = (Row(n, cells or [""]) for n, cells in sheet if n in span and n not in skipped)
        body = [row for row in inner if row.extent or len(row.cells) >= len(names)]
    facts = {**facts, "header_row": header.line if header else 0}
    lines = np.array([row.line for row in body])
    return Table(_frame(names, body, header), header is not None, reading, lines, facts)


def require_few_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"It has {count:,} columns, above the limit of {MOST_COLUMNS:,}.")


class _Survey:
    """The first rows. A header is a full row with words above columns of numbers or dates."""

    def __init__(self, rows: list[Row], reading: Reading) -> None:
        self.rows, self.headless = rows, reading.header_row == 0
        self.is_missing = reading.marks_no_number
        later = rows[len(rows) // 2 :]
        self.width = max(multimode(row.extent for row in later))
        columns = range(min(self.width, SAMPLE))
        self.valued = [index for index in columns if sum(self._sign(r, index) for r in later) > 0]

    def stated(self, line: int) -> tuple[Row, int]:
        """The header, and the position of the first row of data. Rows of units are passed over."""
        if line not in (lines := [row.line for row in self.rows]):
            raise InputError(f"Line {line} is empty or too far down; give another --header-row.")
        header, *below = self.rows[(place := lines.index(line)) :]
        units = takewhile(lambda row: self._is_words(row) and not self._is_record(row), below)
        return header, place + 1 + len([*units])

    def found(self) -> tuple[Row | None, int]:
        rows = self.rows
        if not self.valued:
            start = next((i for i, row in enumerate(rows) if self._is_full(row)), 0)
            is_header = not (self.headless or any(self._recurring(start)))
            return (rows[start], start + 1) if is_header else (None, start)
        start = next((i for i, row in enumerate(rows) if self._is_data(row)), len(rows))
        above = [] if self.headless else self._candidates(rows[:start])
        if len(above) > 1:
            lines = listed(row.line for row in above)
            raise InputError(f"Any of lines {lines} may be the header; name it with --header-row.")
        if above:
            return self.stated(above[0].line)
        if not self.headless and start < len(rows):
            first = rows[start]
            if [*map(tidy, first.cells[: self.width])] == [*map(str, range(max(self.width, 2)))]:
                return first, start + 1  # as pandas writes an array
            stranger = len(rows) >= 20 and False in self._recurring(start, few_labels=True)
            if stranger or self._counts_columns(start):
                options = f"--header-row {first.line} or --header-row 0"
                raise InputError(f"Line {first.line} may be a header or data; give {options}.")
        return None, next((i for i in range(start) if self._is_record(rows[i])), start)

    def is_footnote(self, row: Row, before: Row) -> bool:
        first = row.cells[row.filled[0]]
        if self.width == 1 or _is_measured(first) or self.is_missing(first):
            return False
        apart = row.line > before.line + 1 or row.filled[0] in self.valued
        return len(row.filled) == 1 and (apart or len(row.cells) < self.width)

    def _candidates(self, rows: list[Row]) -> list[Row]:
        """Of several full rows, a title stands apart, and names of groups repeat or leave gaps."""
        full = [*{tuple(row.cells): row for row in rows if self._is_full(row)}.values()]
        likelier = (
            self._is_words,
            lambda row: len({*map(tidy, row.cells)} - {""}) >= self.width - (self.width > 2),
            lambda row: rows[-1].line - row.line == len(rows) - 1 - rows.index(row),
            lambda row: not self._is_record(row),
        )
        for test in likelier:
            full = [*filter(test, full)] or full
        return full[-1:] if self.width == 1 else full

    def _is_full(self, row: Row) -> bool:
        return len(row.filled) > self.width / 2

    def _is_data(self, row: Row) -> bool:
        signs = {self._sign(row, index) for index in self.valued}
        filled = 1 in signs or self._is_full(row)
        return filled and -1 not in signs and len(row.cells) >= self.width

    def _is_words(self, row: Row) -> bool:
        signs = {self._sign(row, index) for index in self.valued}
        return -1 in signs and 1 not in signs

    def _is_record(self, row: Row) -> bool:
        """Data in spite of its words, such as "clay, <0.5" or "S1, trace" above "S2, 1.5"."""
        clues = (*map(_is_measured, row.cells), *self._recurring(self.rows.index(row)))
        return any(clues) and len(row.cells) >= self.width

    def _sign(self, row: Row, index: int) -> int:
        """1 for a number or a date, −1 for a word, and 0 for nothing."""
        if index >= len(row.cells) or self.is_missing(cell := row.cells[index]):
            return 0
        return 1 if is_value(cell) else -1

    def _counts_columns(self, start: int) -> bool:
        """Whether that row's numbers rise, as years do, each far from those below it."""
        block = np.array([_numbers(row, self.width) for row in self.rows[start:]])[:, self.valued]
        first, rest = block[0], np.ma.masked_invalid(block[1:])
        if len(rest) < 3 or len(first) < 2 or not (np.diff(first) > 0).all():
            return False
        apart = np.abs(first - rest.mean(axis=0)) > 3 * rest.ptp(axis=0)
        return bool(apart.filled(False).all())

    def _recurring(self, start: int, few_labels: bool = False) -> list[bool]:
        """For each word of that row, whether it comes again below it, with any digits."""
        found = []
        for index, cell in enumerate(self.rows[start].cells[:SAMPLE]):
            below = [folded(r.cells[index]) for r in self.rows[start + 1 :] if index < len(r.cells)]
            few = len(set(below)) <= len(below) / 5
            if self._sign(self.rows[start], index) < 0 and (few or not few_labels):
                found.append(DIGITS.sub("0", folded(cell)) in {DIGITS.sub("0", b) for b in below})
        return found


def _is_empty(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _is_measured(cell: Any) -> bool:
    return is_value(cell) or bool(CENSORED.fullmatch(tidy(cell)))


def _numbers(row: Row, width: int) -> list[float]:
    readings = (as_number(row.cells[i] if i < len(row.cells) else "") for i in range(width))
    return [next(iter(each.values()), np.nan) for each in readings]


def _is_summary(body: list[Row], reading: Reading) -> bool:
    """Whether the last row is named as a total and no other is, or holds the others' sums."""
    last = body[-1]
    label = last.cells[place := last.filled[0]]
    if SUMMARY.fullmatch(folded(label)) and not reading.every_row:
        return all(label not in row.cells[place : place + 1] for row in body[:-1])
    sums = np.array(_numbers(last, len(last.cells)))
    filled = np.isfinite(sums) & (sums != 0)
    if not filled.any() or len(last.filled) > np.isfinite(sums).sum() or not 5 < len(body) < 10_000:
        return False
    others = np.array([_numbers(row, len(sums)) for row in body[:-1]])[:, filled]
    several = (np.nansum(others != 0, axis=0) > 4).all()
    return bool(several and np.allclose(np.nansum(others, axis=0), sums[filled]))


def _is_interruption(row: Row, header: Row | None) -> bool:
    """A comment, or the header again where two files were joined."""
    first = row.cells[0]
    if header and first == header.cells[0] and row.cells == header.cells:
        return True
    return isinstance(first, str) and first.startswith("# ") | (first == "#") and not row.filled[1:]


def _names(header: Row | None, body: list[Row]) -> list[str]:
    usual = mode(row.extent for row in body[:SAMPLE])
    if header is None:
        shortest = min(len(row.cells) for row in body[:SAMPLE])
        width = max(usual, min(shortest, max(row.extent for row in body)))
        return [f"column{index + 1}" for index in range(width)]
    names = [tidy(cell) for cell in header.cells]
    if names[0] == "#" and len(names) > max(len(row.cells) for row in body[:SAMPLE]):
        del names[0]  # as NumPy writes a header
    names[0] = names[0].removeprefix("# ")
    if usual == len(names) + 1 and _are_row_names([row.cells[0] for row in body]):
        return ["", *names]  # as R writes a table
    while not names[-1] and all(row.extent < len(names) for row in body):
        names.pop()
    return names


def _are_row_names(cells: list[Any]) -> bool:
    counted = cells == [str(index + 1) for index in range(len(cells))]
    return counted or (len(set(cells)) == len(cells) > 2 and not any(map(is_value, cells)))


def _frame(names: list[str], body: list[Row], header: Row | None) -> pd.DataFrame:
    width = len(names)
    for row in body:
        if len(row.cells) != width and not row.extent <= width < len(row.cells):
            raise InputError(
                f"Line {row.line} has {max(row.extent, min(len(row.cells), width))} values where "
                f"{f'the header on line {header.line} has' if header else 'others have'} {width}; "
                "mend it, and quote any text that holds the separator, or give --separator."
            )
    frame = pd.DataFrame([row.cells[:width] for row in body], columns=names, dtype=object)
    unnamed = [index for index, name in enumerate(names) if not name]
    if used := [i + 1 for i in unnamed if not all(map(_is_empty, frame.iloc[:, i]))]:
        notify(f"Left out for having no name: column {listed(used)}.")
    return Table.of(frame.drop(columns="", errors="ignore"), "The rows").cells
