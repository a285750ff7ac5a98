"""Fits stored under a hash of all that determines them, so that no work is done twice."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

import filelock
import numpy as np

from ppl_compare import progress
from ppl_compare.data.dataset import fingerprint
from ppl_compare.data.download import cache_folder
from ppl_compare.errors import InputError
from ppl_compare.methods import REFERENCE, Plan
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs.files import NewerFormatError, read_posterior, unwritable, write_posterior

# These say how far a fit goes, not which fit it is.
NOT_IN_KEY = ("budget", "resume")


def digest(*parts: object) -> str:
    def describe(value: object) -> str:
        names = [*map(str, getattr(value, "columns", ()))]  # data frames are matched by these
        return fingerprint(np.asarray(value), *map(np.array, names))

    return hashlib.sha256(json.dumps(parts, default=describe).encode()).hexdigest()[:32]


def key_of(plan: Plan) -> str:
    names = [field.name for field in fields(plan.options) if field.name not in NOT_IN_KEY]
    options = {name: getattr(plan.options, name) for name in names}
    return digest(plan.problem.fingerprint, plan.method, plan.revision, plan.seed, options)


@dataclass(frozen=True)
class Cache:
    """With no folder, nothing is stored."""

    folder: Path | None = None
    elsewhere: Sequence[Path] = ()  # finished runs, whose METHOD.nc may serve too

    def path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{key}.nc"

    def fit(self, plan: Plan) -> Posterior:
        """The stored fit; or a new one; or a stored reference, sampled further."""
        key = key_of(plan)
        with self._holding(key):
            return replace(self._fit(plan, key), train=plan.problem.data)

    def _fit(self, plan: Plan, key: str) -> Posterior:
        options = plan.options
        stored = self._find(plan.method, key)
        if stored and not (plan.method == REFERENCE and _can_go_on(stored, options)):
            progress.notice(f"{plan.method}: using the stored fit.")
            return stored

        began = time.process_time() - (stored.record.cpu_seconds if stored else 0)

        def keep(posterior: Posterior) -> Posterior:
            spent = time.process_time() - began
            posterior = replace(
                posterior, record=replace(posterior.record, key=key, cpu_seconds=spent)
            )
            if self.folder:
                write_posterior(self.path(key), posterior)
            return posterior

        if plan.method != REFERENCE:
            return keep(plan.run(plan.problem, plan.seed, options))
        if stored:
            progress.notice(
                f"{plan.method}: going on from {stored.record.seconds:.0f} s of stored sampling."
            )
            options = replace(options, resume=stored)
        return keep(plan.run(plan.problem, plan.seed, options, keep if self.folder else None))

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

    def _find(self, method: str, key: str) -> Posterior | None:
        own = [self.path(key)] if self.folder else []
        for path in (*own, *(folder / f"{method}.nc" for folder in self.elsewhere)):
            try:
                if (posterior := read_posterior(path)).record.key == key:
                    return posterior
            except InputError as error:  # missing or damaged: it is simply fitted again
                if isinstance(error, NewerFormatError) and path in own:
                    raise
        return None


def configure_jax() -> None:
    """JAX's settings are global, so only a process that the package owns may call this."""
    # JAX would otherwise take most of a GPU's memory, which torch and other workers need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    folder = cache_folder() / "compiled"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _can_go_on(reference: Posterior, options: object) -> bool:
    record = reference.record
    if record.certificate is None:  # a checkpoint
        return True
    finished = record.converged or record.settings["draws"] == getattr(options, "draws", None)
    return not finished and record.seconds < getattr(options, "budget", 0)
