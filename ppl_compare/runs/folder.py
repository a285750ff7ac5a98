"""A run's folder: what it holds, and who may write to it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from ppl_compare.errors import InputError, unknown
from ppl_compare.methods import METHODS
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs.files import check_format, read_posterior, reading


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def table(self) -> Path:
        return self.path / "table.tex"

    @property
    def rows(self) -> Path:
        return self.path / "data.nc"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def unfinished(self) -> Path:
        """Fits and checkpoints of a run that is still going, or that was interrupted."""
        return self.path / ".unfinished"

    def posterior(self, method: str) -> Path:
        return self.path / f"{method}.nc"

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
    def claimed(self, identity: str | None = None) -> Iterator[None]:
        """Hold the folder against other writers. With an `identity`, refuse another run's."""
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
            if identity is not None:
                self._refuse_another_run(identity)
            yield
        finally:
            lock.release()

    def _refuse_another_run(self, identity: str) -> None:
        with suppress(InputError):
            if self.read_summary()["run"] == identity:
                return
        ours = [
            self.summary,
            self.report,
            self.table,
            self.rows,
            *map(self.posterior, METHODS),
            *self.figures.glob("*.png"),
        ]
        if taken := [path.relative_to(self.path) for path in ours if path.exists()]:
            raise InputError(
                f"{self.path} already holds a different run or other files ({taken[0]}); "
                "choose another folder, or replace it with --overwrite."
            )
