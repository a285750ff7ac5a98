"""Fits stored under a hash of all that determines them, so that no work is done twice."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ppl_compare import progress
from ppl_compare.data.dataset import fingerprint
from ppl_compare.data.problem import reading_of
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.methods import REFERENCE, Plan, user_code
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs.files import (
    NewerFormatError,
    format_of,
    read_posterior,
    unwritable,
    write_posterior,
)
from ppl_compare.runs.folder import Folder

# These say how far a fit goes, not which fit it is.
NOT_IN_KEY = ("budget", "resume")


def digest(*parts: object) -> str:
    def describe(value: object) -> str:
        if not hasattr(type(value), "__array__"):  # such as an option that is a function
            return user_code.fingerprint(value)
        names = [*map(str, getattr(value, "columns", ()))]  # data frames are matched by these
        return fingerprint(as_array(value, "The options"), *map(np.array, names))

    return hashlib.sha256(json.dumps(parts, default=describe).encode()).hexdigest()[:32]


def key_of(plan: Plan) -> str:
    """A hash of all that shapes the fit or its predictions."""
    reading = reading_of(plan.problem.encoding)
    return digest(key_of_draws(plan), reading) if reading else key_of_draws(plan)


def key_of_draws(plan: Plan) -> str:
    """Without how new rows are read. Format 1 stored every fit under this."""
    names = [field.name for field in fields(plan.options) if field.name not in NOT_IN_KEY]
    options = {name: getattr(plan.options, name) for name in names}
    return digest(plan.problem.fingerprint, plan.method, plan.revision, plan.seed, options)


@dataclass(frozen=True)
class Cache:
    """With no folder, nothing is stored."""

    folder: Path | None = None
    elsewhere: Sequence[Folder] = ()  # finished runs, whose METHOD.nc may serve too

    def path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{key}.nc"

    def fit(self, plan: Plan) -> Posterior:
        """The stored fit; or a new one; or a stored reference, sampled further."""
        key = key_of(plan)
        with self._holding(key):
            return self._fit(plan, key)

    def _fit(self, plan: Plan, key: str) -> Posterior:
        stored = self._find(plan, key)
        if stored and not (plan.method == REFERENCE and _can_go_on(stored, plan.options)):
            progress.notice(f"{plan.method}: using the stored fit.")
            return plan.attached(stored)

        began = time.process_time() - (stored.record.cpu_seconds if stored else 0)

        def keep(posterior: Posterior) -> Posterior:
            return self._keep(posterior, key=key, cpu_seconds=time.process_time() - began)

        if stored:
            progress.notice(
                f"{plan.method}: going on from {stored.record.seconds:.0f} s of stored sampling."
            )
            plan = replace(plan, options=replace(plan.options, resume=stored))
        return keep(plan.run(keep) if plan.method == REFERENCE and self.folder else plan.run())

    def _keep(self, posterior: Posterior, **record: Any) -> Posterior:
        posterior = replace(posterior, record=replace(posterior.record, **record))
        if self.folder:
            write_posterior(self.path(posterior.record.key), posterior)
        return posterior

    def finished_reference(self, key: str) -> Posterior:
        with self._holding(key):
            reference = read_posterior(self.path(key))
        if reference.record.certificate is None:
            raise InputError("Another run left the reference unfinished; run this one again.")
        return reference

    def forget(self, posteriors: Iterable[Posterior]) -> None:
        """Remove fits that are now stored elsewhere, and the folder if that empties it."""
        for posterior in posteriors:
            for suffix in (".nc", ".lock"):
                self.path(posterior.record.key).with_suffix(suffix).unlink(missing_ok=True)
        with suppress(OSError):
            self.path("").parent.rmdir()

    @contextmanager
    def _holding(self, key: str) -> Iterator[None]:
        """Wait for any other process at work on this fit, and clear up after one that died."""
        if self.folder is None:
            yield
            return
        lock = filelock.FileLock(self.path(key).with_suffix(".lock"))
        try:
            lock.acquire()
        except OSError as error:
            raise unwritable(self.folder, error) from error
        try:
            for scratch in self.folder.glob(f".{key}.*.tmp"):
                scratch.unlink()
            yield
        finally:
            lock.release()

    def _find(self, plan: Plan, key: str) -> Posterior | None:
        if self.folder is None:
            return None
        former = key_of_draws(plan)
        own = [self.path(each) for each in dict.fromkeys((key, former))]
        for path in (*own, *(folder.posterior(plan.method) for folder in self.elsewhere)):
            try:
                stored = read_posterior(path)
            except InputError as error:  # missing or damaged: it is simply fitted again
                if isinstance(error, NewerFormatError) and path in own:
                    raise
                continue
            if stored.record.key == key and stored.encoding == plan.problem.encoding:
                return stored
            if stored.record.key == key or (stored.record.key == former and format_of(path) == 1):
                # The draws hold, and new rows are to be read as this problem's were.
                return self._keep(
                    plan.attached(replace(stored, encoding=plan.problem.encoding)), key=key
                )
        return None


def _can_go_on(reference: Posterior, options: object) -> bool:
    record = reference.record
    if record.certificate is None:  # a checkpoint
        return True
    finished = record.converged or record.settings["draws"] == getattr(options, "draws", None)
    return not finished and record.seconds < getattr(options, "budget", 0)
