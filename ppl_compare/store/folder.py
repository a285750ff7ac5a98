"""A folder of results, which may hold the user's files too.

Runs, comparisons of draws and grids' reports are all written here, under one rule: a file is ours,
and may be replaced or deleted, only if the folder's manifest has its hash.
"""

import base64
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from ppl_compare.errors import InputError, unknown
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.store import files, netcdf
from ppl_compare.store.files import check_format, interrupts_deferred, reading
from ppl_compare.store.posteriors import read_posterior

RUN, DRAWS, GRID = "run", "draws", "grid"  # what a folder may hold
SUMMARY, ROWS, REPORT, TABLE = "summary.json", "data.nc", "report.html", "table.tex"
FIGURES = (
    "functions", "cost", "distance", "spread", "weights", "predictions", "calibration", "referral",
    "novelty", "maps", "chains", "training",
)  # fmt: skip
FIGURE_FILES = tuple(f"figures/{name}.png" for name in FIGURES)
FOLDS = ".folds"  # the fits to each fold, so that a run need not repeat them
MANIFEST = ".report.json"  # by path, the hashes of what was written there
# New files are written to the first. Renaming it to the second is the moment at which they take
# the place of the old, and readers look there until all have been moved up.
STAGED, INCOMING = ".staged", ".incoming"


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
    def rows(self) -> Path:
        return self._find(ROWS)

    @property
    def unfinished(self) -> Path:
        """Fits and checkpoints of a run that is still going, or that was interrupted."""
        return self.path / ".unfinished"

    def posterior(self, method: str) -> Path:
        return self._find(f"{method}.nc")

    @property
    def kind(self) -> str | None:
        """What its summary is of, if it has one."""
        return held.get("kind", RUN) if (held := self._held()) else None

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
                "restore it, or delete it and run the comparison again."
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

    def require_room(self, kind: str, identity: str | None) -> None:
        """Refuse to replace results of another kind, or any that have not this `identity`."""
        if self.kind not in (None, kind):
            raise InputError(f"{self.path} holds another kind of results; choose another folder.")
        if identity is not None and self._manifest() and self._held().get("run") != identity:
            raise InputError(
                f"{self.path} holds a comparison of other draws; choose another folder, or pass "
                "overwrite=True."
                if kind == DRAWS
                else f"{self.path} already holds a different run; choose another folder, or "
                "replace it with --overwrite."
            )

    def require_free(self, methods: Iterable[str]) -> None:
        """Refuse before any fitting, if the user's files are in the way of a run's."""
        names = [SUMMARY, ROWS, REPORT, TABLE, *(f"{method}.nc" for method in methods)]
        names += () if self.kind else FIGURE_FILES
        self._refuse_foreign({name: [] for name in names})

    @contextmanager
    def replacing(self, *, keep_fits: bool = False) -> Iterator["Folder"]:
        """An empty folder, whose files replace ours, all or none. The caller holds this one.

        `keep_fits` replaces only the report, and leaves the summary and the netCDF files.
        """
        staged = self.path / STAGED
        shutil.rmtree(staged, ignore_errors=True)
        try:
            yield Folder(staged)
            manifest = {name: [_hash(staged / name)] for name in _files_under(staged)}
            self._refuse_foreign(manifest)
            for name, hashes in self._manifest().items() if keep_fits else ():
                if name == SUMMARY or name.endswith(".nc"):
                    manifest[name] = hashes
            files.write_bytes(staged / MANIFEST, json.dumps(manifest).encode())
            with interrupts_deferred():
                try:
                    staged.rename(self.path / INCOMING)
                except OSError as error:
                    raise files.unwritable(self.path, error) from error
                self._move_up()
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Files by their paths, into the empty folder that `replacing` gives."""
        for name, content in contents.items():
            files.write_bytes(self.path / name, content)

    def _find(self, name: str) -> Path:
        return path if (path := self.path / INCOMING / name).exists() else self.path / name

    def _move_up(self) -> None:
        """The manifest goes last, so that this can be taken up again wherever it stopped."""
        if not (incoming := self.path / INCOMING).exists():
            return
        try:
            old, new = self._manifest(), Folder(incoming)._manifest()
            for name in old.keys() - new.keys() if new else ():
                path = self.path / name
                if path.resolve().is_relative_to(self.path.resolve()) and _is(path, old[name]):
                    path.unlink()
            for name in sorted(_files_under(incoming), key=MANIFEST.__eq__):
                (self.path / name).parent.mkdir(exist_ok=True)
                (incoming / name).replace(self.path / name)
            shutil.rmtree(incoming)
        except OSError as error:
            raise InputError(
                f"The new run in {self.path} is whole, but part of it is still in {INCOMING}: "
                f"{error.strerror}. Close its files, and run `ppl-compare report` on the folder."
            ) from error

    def _refuse_foreign(self, new: Mapping[str, list[str]]) -> None:
        """A file that already equals its replacement loses nothing."""
        old = self._manifest()
        for name, hashes in new.items():
            if (path := self.path / name).exists() and not _is(path, [*hashes, *old.get(name, ())]):
                raise InputError(
                    f"{path} was not written by ppl-compare, or has been edited, and is never "
                    "replaced; move it, or choose another folder."
                )

    def _held(self) -> dict[str, Any]:
        """The summary, of whatever kind; empty if there is none of ours."""
        with suppress(*files.DAMAGE):
            summary = json.loads((self.path / SUMMARY).read_bytes())
            if summary.keys() >= {"format", "run", "methods"}:
                return summary
        return {}

    def _manifest(self) -> dict[str, list[str]]:
        with suppress(*files.DAMAGE):
            return dict(json.loads((self.path / MANIFEST).read_bytes()))
        return {path.relative_to(self.path).as_posix(): [_hash(path)] for path in self._unlisted()}

    def _unlisted(self) -> list[Path]:
        """Formats 1 and 2 had no manifest. The summary names the fits; the page has the figures."""
        if not (held := self._held()):
            return []
        report, names = self.path / REPORT, [SUMMARY, REPORT]
        page = report.read_bytes() if report.is_file() else b""
        if self.kind == RUN:
            names += [TABLE, ROWS, *(f"{method}.nc" for method in held["methods"])]
        named = [path for name in names if (path := self.path / name).is_file()]
        figures = [path for name in FIGURE_FILES if (path := self.path / name).is_file()]
        return [
            *(path for path in named if path.suffix != ".nc" or netcdf.is_ours(path)),
            *(path for path in figures if base64.b64encode(path.read_bytes()) in page),
        ]


def _files_under(folder: Path) -> list[str]:
    return sorted(
        each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()
    )


def _is(path: Path, hashes: Iterable[str]) -> bool:
    return path.is_file() and _hash(path) in hashes


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
