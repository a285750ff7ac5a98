"""A run's folder: what it holds, and who may write to it."""

import base64
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from ppl_compare.errors import InputError, unknown
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.store import files, netcdf
from ppl_compare.store.files import check_format, reading
from ppl_compare.store.interrupts import interrupts_deferred
from ppl_compare.store.posteriors import read_posterior

SUMMARY, ROWS, REPORT, TABLE = "summary.json", "data.nc", "report.html", "table.tex"
FIGURES = (
    "functions", "cost", "distance", "spread", "weights", "predictions", "calibration", "chains",
    "training",
)  # fmt: skip
FIGURE_FILES = tuple(f"figures/{name}.png" for name in FIGURES)
# New files are written to the first. Renaming it to the second is the moment at which they take
# the place of the old, and readers look there until all have been moved up.
STAGED, INCOMING, OBSOLETE = ".staged", ".incoming", ".obsolete"


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def summary(self) -> Path:
        return self._find(SUMMARY)

    @property
    def report(self) -> Path:
        return self._find(REPORT)

    @property
    def table(self) -> Path:
        return self._find(TABLE)

    @property
    def rows(self) -> Path:
        return self._find(ROWS)

    @property
    def unfinished(self) -> Path:
        """Fits and checkpoints of a run that is still going, or that was interrupted."""
        return self.path / ".unfinished"

    def posterior(self, method: str) -> Path:
        return self._find(f"{method}.nc")

    def figure(self, name: str) -> Path:
        return self._find(f"figures/{name}.png")

    def read_summary(self) -> dict[str, Any]:
        if not self.summary.exists():
            fix = (
                "run the same command again to finish it"
                if self.unfinished.exists()
                else "give the folder that a run wrote"
            )
            raise InputError(
                f"{self.path} holds no finished run (there is no summary.json); {fix}."
            )
        with reading(self.summary):
            summary = json.loads(self.summary.read_text(encoding="utf-8"))
            check_format(summary, self.summary)
            names = [
                name
                for name, entry in summary["methods"].items()
                if {"key", "seconds"} <= set(entry)
            ]
            if not (summary["run"] and names and all(map(str.isidentifier, names))):
                raise ValueError("The run or its methods have no name.")
        return summary

    def read_posterior(self, method: str) -> Posterior:
        methods = self.read_summary()["methods"]
        if method not in methods:
            raise unknown("method for this run", method, methods)
        posterior = read_posterior(self.posterior(method))
        if (posterior.record.key, posterior.record.seconds) != (
            methods[method]["key"],
            methods[method]["seconds"],
        ):
            raise InputError(
                f"{self.posterior(method)} belongs to another run; "
                "restore it, or run the comparison again."
            )
        return posterior

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other writers."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.path}; wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written to: {error.strerror}; choose another folder."
            ) from error
        try:
            self._move_up()
            yield
        finally:
            lock.release()

    def require_room(self, methods: Iterable[str], identity: str | None) -> None:
        """Refuse to replace the user's files, or a run that has not this `identity`, if any."""
        names = [SUMMARY, ROWS, REPORT, TABLE, *(f"{method}.nc" for method in methods)]
        empty = not (self.summary.exists() or self.rows.exists())
        self._refuse_foreign([*names, *(FIGURE_FILES if empty else ())])
        if identity is None or empty:
            return
        with suppress(InputError):
            if self.read_summary()["run"] == identity:
                return
        raise InputError(
            f"{self.path} already holds a different run; choose another folder, or replace it "
            "with --overwrite."
        )

    @contextmanager
    def replacing(self, *, whole: bool) -> Iterator["Folder"]:
        """An empty folder, whose files replace the run, or else its report, all or none of them."""
        staged = self.path / STAGED
        shutil.rmtree(staged, ignore_errors=True)
        try:
            yield Folder(staged)
            names = _files_under(staged)
            self._refuse_foreign(names, staged)
            former = [*FIGURE_FILES] if self._page() else []
            former += [f"{method}.nc" for method in self._methods() or () if whole]
            obsolete = [name for name in former if name not in names and self._wrote(name)]
            files.write_bytes(staged / OBSOLETE, "\n".join(obsolete).encode())
            with interrupts_deferred():
                try:
                    staged.rename(self.path / INCOMING)
                except OSError as error:
                    raise files.unwritable(self.path, error) from error
                self._move_up()
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _find(self, name: str) -> Path:
        return path if (path := self.path / INCOMING / name).exists() else self.path / name

    def _move_up(self) -> None:
        if not (incoming := self.path / INCOMING).exists():
            return
        try:
            if (obsolete := incoming / OBSOLETE).exists():
                for name in {*obsolete.read_text().split()} & {*_run_files(self.path)}:
                    (self.path / name).unlink()
                obsolete.unlink()
            for name in _files_under(incoming):
                (self.path / name).parent.mkdir(exist_ok=True)
                (incoming / name).replace(self.path / name)
            shutil.rmtree(incoming)
        except OSError as error:
            raise InputError(
                f"The new run in {self.path} is whole, but part of it is still in {INCOMING}: "
                f"{error.strerror}. Close its files, and run `ppl-compare report` on the folder."
            ) from error

    def _refuse_foreign(self, names: Iterable[str], new: Path | None = None) -> None:
        for name in names:
            if not (path := self.path / name).exists() or self._wrote(name):
                continue
            if not (new and path.is_file() and path.read_bytes() == (new / name).read_bytes()):
                raise InputError(
                    f"{path} was not written by a run, and is never replaced; move it, or choose "
                    "another folder."
                )

    def _wrote(self, name: str) -> bool:
        """Whether a file is part of the run that is stored here, damaged or not."""
        path, methods = self.path / name, self._methods()
        is_run = methods is not None or (self.rows.is_file() and netcdf.is_ours(self.rows))
        if not (is_run and path.is_file()):
            return False
        if path.suffix == ".png":  # the page holds a copy of each of its figures
            return not (page := self._page()) or base64.b64encode(path.read_bytes()) in page
        if path.suffix != ".nc":
            return True
        if methods is None:
            return netcdf.is_ours(path)
        return (name == ROWS or path.stem in methods) and not netcdf.is_foreign(path)

    def _page(self) -> bytes:
        """Empty unless it is whole."""
        page = self.report.read_bytes() if self.report.is_file() else b""
        return page if page.rstrip().endswith(b"</html>") else b""

    def _methods(self) -> list[str] | None:
        with suppress(InputError):
            return list(self.read_summary()["methods"])
        return None


def _files_under(folder: Path) -> list[str]:
    return sorted(
        each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()
    )


def _run_files(folder: Path) -> list[str]:
    found = (*folder.glob("*.nc"), *folder.glob("figures/*.png"))
    return [each.relative_to(folder).as_posix() for each in found]
