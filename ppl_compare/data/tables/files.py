"""A file of any supported kind, told by its first bytes, as a table."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ppl_compare.data.tables.cells import is_value
from ppl_compare.data.tables.layout import Row, lay_out, require_few_columns
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.table import Table
from ppl_compare.data.tables.text import read_text
from ppl_compare.errors import InputError, listed, notify, unknown

MOST_BYTES, MOST_UNPACKED = 4 * 2**30, 2**30
MOST_CELLS = 500_000_000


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
            return reader(file, reading) if reader else read_text(file, size, reading)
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
