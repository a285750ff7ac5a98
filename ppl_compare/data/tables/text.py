"""Tables in text: their encoding, their separator, and their rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import BinaryIO

import charset_normalizer
import numpy as np
import pandas as pd

from ppl_compare.data.tables.cells import is_value
from ppl_compare.data.tables.layout import SAMPLE, Row, lay_out
from ppl_compare.data.tables.reading import WHITESPACE, Reading
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError

ENCODINGS = [
    "utf_8",
    "utf_16",
    "cp1252",
]  # the first that decodes it; a guess by likelihood errs on few letters
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # of equally good ones, the first is taken
WORD = re.compile(r'"([^"]*)"|(\S+)')
LARGE, MOST_MIXED = 16 * 2**20, 256 * 2**20  # bytes
SURVEYED = 2**20


def read_text(file: BinaryIO, size: int, reading: Reading) -> Table:
    if size > LARGE and (table := _plain_numbers(file, reading)) is not None:
        return table
    if size > MOST_MIXED:
        raise InputError(
            f"It holds more than plain numbers, and such text is read up to {MOST_MIXED >> 20} MB; "
            "save it as Parquet."
        )
    file.seek(0)
    return _table(file.read(), reading)


def _table(content: bytes, reading: Reading) -> Table:
    tried = (
        charset_normalizer.from_bytes(content, cp_isolation=[name], threshold=99)
        for name in ENCODINGS
    )
    match = next(filter(None, (each.best() for each in tried)), None)
    text = "\0" * 9 if match is None else str(match).removeprefix("\ufeff")
    if text[:SURVEYED].count("\0") > 0.2 * len(text[:SURVEYED]) or re.search(
        "[\1-\10]", text[:999]
    ):
        raise InputError(
            "It is no text in UTF-8, UTF-16 or Windows-1252, nor a spreadsheet or Parquet; "
            "unpack it, or save it as UTF-8 CSV."
        )
    separator = reading.separator or max(SEPARATORS, key=lambda each: _fit(text[:SURVEYED], each))
    facts = {"format": "text", "encoding": match and match.encoding, "separator": separator}
    return lay_out(list(_rows(text, separator)), reading, facts)


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    if separator == WHITESPACE:
        for number, line in enumerate(lines, 1):
            yield Row(number, [quoted or bare for quoted, bare in WORD.findall(line)])
        return
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {number} has a stray or unclosed quotation mark ({error}); mend it."
        ) from None


def _fit(text: str, separator: str) -> float:
    """How evenly the separator cuts the first rows, and how many values it sets free."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice((row for row in _rows(text, separator) if row.extent), SAMPLE))
    lengths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    if (width := max(lengths, key=lambda n: (lengths[n], n), default=1)) == 1:
        return 0.1 * (separator == ",")  # a single column, unless another separator does better
    fits = [row.extent <= width <= len(row.cells) for row in rows]
    even = np.mean([a and b for a, b in pairwise(fits)] or fits)  # a title may fit by chance
    values = np.mean(
        [is_value(cell) for row in rows[len(rows) // 2 :][:20] for cell in row.cells[:SAMPLE]]
    )
    # Words hold spaces more often than they hold any other separator.
    return float(even + 0.5 * values) - 0.2 * (separator == WHITESPACE)


def _plain_numbers(file: BinaryIO, reading: Reading) -> Table | None:
    """Ten times faster, in a tenth of the memory. None for a file that needs the general reader."""
    head = file.read(SURVEYED).rpartition(b"\n")[0]
    with suppress(ValueError):
        sample = _table(head, reading)
        separator, lines = sample.facts["separator"], sample.lines
        if sample.facts["encoding"] == "utf_16" or separator == ";" or reading.decimal == ",":
            return None
        file.seek(0)
        frame = pd.read_csv(
            file,
            sep=r"\s+" if separator == WHITESPACE else separator,
            header=None,
            skiprows=int(lines[0]) - 1,  # type: ignore[index]
            dtype=float,
            na_values=["?"],
            encoding="latin-1",
        )
        # A short row would be filled with NaN, unseen.
        if frame.shape[1] == len(sample.names) > 1 and frame.iloc[:, -1].notna().all():
            facts = {"format": "text", "header_row": sample.facts["header_row"]}
            return Table(frame.set_axis(sample.names, axis=1), sample.named, reading, None, facts)
    return None
