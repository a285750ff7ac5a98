"""Tables in files: text, workbooks and Parquet, told apart by their first bytes."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from statistics import multimode
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from ppl_compare.data.tables.cells import is_value
from ppl_compare.data.tables.layout import SAMPLE, Row, lay_out, require_few_columns
from ppl_compare.data.tables.reading import WHITESPACE, Reading
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, notify, unknown

MOST_BYTES, MOST_UNPACKED = 4 * 2**30, 2**30
MOST_CELLS = 500_000_000

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # a free guess garbles short tables
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # of equally good ones, the first is taken
WORD = re.compile(r'"([^"]*)"|(\S+)')
BINARY = re.compile("[\1-\10]|(\0[^\0]){4}")  # or UTF-16 with no byte-order mark
LARGE, MOST_MIXED = 16 * 2**20, 256 * 2**20  # bytes
SURVEYED = 2**20


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file a fault is in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def read_table(path: Path, reading: Reading) -> Table:
    try:
        with path.open("rb") as opened, naming(path):
            file = opened if opened.seekable() else io.BytesIO(opened.read(MOST_BYTES + 1))
            if (size := file.seek(0, io.SEEK_END)) > MOST_BYTES:
                raise InputError(f"It is larger than {MOST_BYTES >> 30} GB; give fewer rows.")
            file.seek(0)
            reader = READERS.get(file.read(4))
            file.seek(0)
            return reader(file, reading) if reader else _text(file, size, reading)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path} cannot be read: {cause}; check the path.") from error


def _workbook(file: BinaryIO, reading: Reading) -> Table:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _damage("spreadsheet"):
        members = zipfile.ZipFile(file).infolist() if file.read(2) == b"PK" else []
        if sum(member.file_size for member in members) > MOST_UNPACKED:
            raise InputError(f"It unpacks to more than {MOST_UNPACKED >> 30} GB; use Parquet.")
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        if reading.sheet is not None and reading.sheet not in book.sheet_names:
            raise unknown("sheet", reading.sheet, book.sheet_names)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = [reading.sheet] if reading.sheet else shown
        filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        filled.sort(key=lambda sheet: sheet.width < 2)  # a cover page is no table
        rows = _unmerged(filled[0]) if filled else []
    if len(filled) > 1:
        sheets = listed(sheet.name for sheet in filled)
        notify(f"Read the first of the sheets {sheets}; --sheet chooses another.")
    facts = {"format": "spreadsheet", "sheet": filled[0].name if filled else None}
    return lay_out(rows, reading, facts)


def _unmerged(sheet: Any) -> list[Row]:
    """A merged value stands in each of its cells, but a title that spans columns stays one cell."""
    rows, start = sheet.to_python(), sheet.start
    for first, last in sheet.merged_cell_ranges or ():
        (top, left), (bottom, right) = np.subtract([first, last], start)
        block = rows[top : bottom + 1] if min(top, left) >= 0 and left < sheet.width else []
        for row in block:
            if left == right or any(map(is_value, row[:left] + row[right + 1 :])):
                row[left : right + 1] = [block[0][left]] * len(row[left : right + 1])
    return [Row(line, row) for line, row in enumerate(rows, start[0] + 1)]


def _parquet(file: BinaryIO, reading: Reading) -> Table:
    from pyarrow.parquet import ParquetFile

    with _damage("Parquet file"):
        source = ParquetFile(file)
        require_few_columns(columns := source.metadata.num_columns)
        if source.metadata.num_rows * columns > MOST_CELLS:
            raise InputError(f"It has more than {MOST_CELLS:,} cells; give a sample of its rows.")
        frame = source.read().to_pandas()
        frame = frame.reset_index([name for name in frame.index.names if name is not None])
    return replace(Table.of(frame, "The rows"), reading=reading, facts={"format": "Parquet"})


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library has its own, with no common base
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"It is no sound {kind} ({cause}); save it again.") from None


READERS = {b"PK\3\4": _workbook, b"\xd0\xcf\x11\xe0": _workbook, b"PAR1": _parquet}


def _text(file: BinaryIO, size: int, reading: Reading) -> Table:
    if size > LARGE and (table := _plain_numbers(file, reading)) is not None:
        return table
    if size > MOST_MIXED:
        raise InputError(f"It is over {MOST_MIXED >> 20} MB of mixed text; save it as Parquet.")
    file.seek(0)
    return _decoded(file.read(), reading)


def _decoded(content: bytes, reading: Reading) -> Table:
    encoding, text = reading.encoding, None
    if not encoding:  # not `best()`, which takes some UTF-8 for Windows-1252
        matches = [match.encoding for match in from_bytes(content, cp_isolation=ENCODINGS)]
        encoding = next((name for name in ENCODINGS if name in matches), None)
    with suppress(UnicodeError, LookupError):
        text = content.decode(encoding).removeprefix("\ufeff") if encoding else None
    if text is None or BINARY.search(text, 0, 999):
        raise InputError(
            f"It is no text in {reading.encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor a "
            "spreadsheet or Parquet; name its encoding, as in --encoding cp1251, or unpack it."
        )
    separator = reading.separator or _separator(text[:SURVEYED].removeprefix("#"))
    facts = {"format": "text", "encoding": encoding, "separator": separator}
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
        fault = f"a stray or unclosed quotation mark ({error})"
        raise InputError(f"Line {number} has {fault}; mend it.") from None


def _separator(text: str) -> str:
    fits = {each: _fit(text, each) for each in SEPARATORS}
    best = max(fits, key=lambda each: fits[each][0])
    # A header may have spaces where its rows have tabs.
    return WHITESPACE if best == "\t" and fits[WHITESPACE][1] and not fits[best][1] else best


def _fit(text: str, separator: str) -> tuple[float, bool]:
    """How evenly it cuts the first rows and frees their values; and whether it finds a header."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(islice((row for row in _rows(text, separator) if row.extent), SAMPLE))
    later = rows[len(rows) // 2 :]
    if (width := max(multimode(len(row.cells) for row in later), default=1)) == 1:
        return 0.1 * (separator == ","), False  # a single column, unless another does better
    fits = [row.extent <= width <= len(row.cells) for row in rows]
    even = np.mean([a and b for a, b in pairwise(fits)] or fits)  # a title may fit by chance
    values = np.mean([is_value(cell) for row in later[:20] for cell in row.cells[:SAMPLE]])
    headed = not any(map(is_value, rows[fits.index(True)].cells))
    # Words hold spaces more often than they hold any other separator.
    return float(even + 0.5 * values) - 0.2 * (separator == WHITESPACE), headed


def _plain_numbers(file: BinaryIO, reading: Reading) -> Table | None:
    """Ten times faster, in a tenth of the memory. None for a file that needs the general reader."""
    head = file.read(SURVEYED).rpartition(b"\n")[0]
    with suppress(ValueError):
        sample = _decoded(head, reading)
        separator, lines = sample.facts["separator"], sample.lines
        if b"\0" in head or separator == ";" or reading.decimal == ",":  # UTF-16 has zeros
            return None
        kept = {*map(sample.find, reading.keep)}
        file.seek(0)
        frame = pd.read_csv(
            file,
            sep=r"\s+" if separator == WHITESPACE else separator,
            header=None,
            skiprows=int(lines[0]) - 1,  # type: ignore[index]
            dtype={i: str if name in kept else float for i, name in enumerate(sample.names)},
            na_values=["?"],
            encoding="latin-1",
        )
        # A short row would be filled with NaN, unseen.
        if frame.shape[1] == len(sample.names) > 1 and frame.iloc[:, -1].notna().all():
            facts = {"format": "text", "header_row": sample.facts["header_row"]}
            return Table(frame.set_axis(sample.names, axis=1), sample.named, reading, None, facts)
    return None
