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
OF_HMC = ("Certified", "Provisional", "Uncertified")  # those formats' rows name no method
JUDGING = 4  # raised when the figures of a row change; older rows are then judged again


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

    def read(self, key: str) -> dict[str, Any] | None:
        """None for a row that is missing, damaged or outdated, and so is made again."""
        stored = self._stored(self._path(key))
        return stored["row"] if stored.get("judging") == JUDGING else None

    def write(self, key: str, row: dict[str, Any]) -> None:
        stored = {"format": files.FORMAT, "judging": JUDGING, "row": row}
        files.write_bytes(self._path(key), json.dumps(stored).encode())

    def older_references(self) -> dict[str, Path]:
        """The fits behind HMC's rows of formats 1 and 2, by the key of the row."""
        cells = {path.stem: self._stored(path) for path in sorted(self.folder.glob("cells/*.json"))}
        return {
            key: self.fits / f"{stored['row']['key']}.nc"
            for key, stored in cells.items()
            if stored.get("format") in (1, 2)
            and str(stored["row"].get("status")).startswith(OF_HMC)
        }

    def write_table(self, table: pd.DataFrame) -> bool:
        """False where another program holds it open, as a spreadsheet does on Windows."""
        try:
            files.write_bytes(self.table, to_csv(table).encode())
        except InputError as error:
            if self.table.exists() and getattr(error.__cause__, "errno", None) in HELD_OPEN:
                return False
            raise
        return True

    def _stored(self, path: Path) -> dict[str, Any]:
        with suppress(*files.DAMAGE):
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["format"] <= files.FORMAT and stored["row"]["key"]:
                return stored
        return {}

    def _path(self, key: str) -> Path:
        return self.folder / "cells" / f"{key}.json"
