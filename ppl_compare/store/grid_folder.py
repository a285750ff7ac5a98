"""A grid's folder. Every file in it is replaced whole, so two grids may share one."""

import errno
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import InputError
from ppl_compare.store import files

HELD_OPEN = (errno.EACCES, errno.EPERM, errno.EBUSY)


@dataclass(frozen=True)
class GridFolder:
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

    def read(self, key: str) -> tuple[dict[str, Any] | None, int]:
        """A row and its format; None for one that is missing or damaged, and so is made again."""
        with suppress(*files.DAMAGE):
            stored = json.loads(self._path(key).read_text(encoding="utf-8"))
            if stored["format"] <= files.FORMAT and stored["row"]["key"]:
                return stored["row"], stored["format"]
        return None, files.FORMAT

    def write(self, key: str, row: dict[str, Any]) -> None:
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
