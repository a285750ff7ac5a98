"""A grid's folder. Every file in it is replaced whole, so two grids may share one."""

import errno
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import InputError
from ppl_compare.runs import files
from ppl_compare.runs.grids.cell import FIGURES, LABELS, Row

HELD_OPEN = (errno.EACCES, errno.EPERM, errno.EBUSY)
ALWAYS = (*LABELS, "certified", *FIGURES[:4], "rmse", "accuracy", "distance", "floor", "seconds")
LAST = ("status", "warnings", "error", "key")


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def fits(self) -> Path:
        return self.folder / "fits"

    @property
    def table(self) -> Path:
        return self.folder / "grid.csv"

    def open(self) -> None:
        cells = self.folder / "cells"
        if self.table.exists() and not cells.is_dir():
            raise InputError(f"{self.table} was not written by a grid; choose another folder.")
        try:
            cells.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise files.unwritable(self.folder, error) from error

    def read(self, key: str, oldest_format: int) -> Row | None:
        """None for a row that is missing, damaged or too old: it is simply worked out again."""
        with suppress(*files.DAMAGE):
            stored = json.loads(self._path(key).read_text(encoding="utf-8"))
            if oldest_format <= stored["format"] <= files.FORMAT and stored["row"]["key"]:
                return stored["row"]
        return None

    def write(self, key: str, row: Row) -> None:
        files.write_bytes(
            self._path(key), json.dumps({"format": files.FORMAT, "row": row}).encode()
        )

    def write_table(self, table: pd.DataFrame) -> bool:
        """False where another program holds it open, as a spreadsheet does on Windows."""
        try:
            files.write_bytes(self.table, to_csv(table).encode())
        except InputError as error:
            if self.table.exists() and getattr(error.__cause__, "errno", None) in HELD_OPEN:
                return False
            raise
        return True

    def _path(self, key: str) -> Path:
        return self.folder / "cells" / f"{key}.json"


def table_of(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    others = sorted(set(table.columns) - {*ALWAYS, *LAST})
    table = table.reindex(columns=[*ALWAYS, *others, *LAST])
    return table.astype({"certified": "boolean", "converged": "boolean"})
