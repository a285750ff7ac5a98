"""Fits stored under their keys, so that no work is done twice."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from ppl_compare import progress
from ppl_compare.errors import InputError
from ppl_compare.methods import deadline
from ppl_compare.methods.plan import Plan
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import OUT_OF_TIME
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.store import former
from ppl_compare.store.files import NewerFormatError, unwritable
from ppl_compare.store.folder import Folder
from ppl_compare.store.keys import key_of, key_of_draws
from ppl_compare.store.netcdf import format_of
from ppl_compare.store.posteriors import read_posterior, write_posterior


@dataclass(frozen=True)
class Cache:
    """With no folder, nothing is stored."""

    folder: Path | None = None
    elsewhere: Sequence[Folder] = ()  # finished runs, whose METHOD.nc may serve too
    older: Sequence[Path] = ()  # fits of formats 1 and 2, among which may be a reference's chains

    def path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{key}.nc"

    def fit(self, plan: Plan, *, quietly: bool = False) -> Posterior:
        """The stored fit; or a new one; or a stored reference, sampled further."""
        key = key_of(plan)
        with self._holding(key):
            return self._fit(plan, key, quietly)

    def make(self, plan: Plan) -> bool:
        """See that the fit is stored, and say whether it was not yet."""
        key = key_of(plan)
        with self._holding(key):
            return self._find(plan, key) is None and bool(self._fit(plan, key, True))

    def earlier(self, method: str, key: str) -> Posterior | None:
        """What a finished run holds under this key, of a method that has no plan."""
        for folder in self.elsewhere:
            with suppress(InputError):
                if (stored := read_posterior(folder.posterior(method))).record.key == key:
                    return stored
        return None

    def holds(self, plan: Plan) -> bool:
        key = key_of(plan)
        with self._holding(key):
            return self._find(plan, key) is not None

    def _fit(self, plan: Plan, key: str, quietly: bool) -> Posterior:
        stored, can_go_on = self._find(plan, key), plan.method.can_go_on
        if stored and not (can_go_on and can_go_on(stored, plan.options)):
            if not quietly:
                progress.notice(f"{plan.name}: using the stored fit.")
            return plan.attached(stored)

        began = time.process_time() - (stored.record.cpu_seconds if stored else 0)

        def keep(posterior: Posterior) -> Posterior:
            return self._keep(posterior, key=key, cpu_seconds=time.process_time() - began)

        if stored:
            progress.notice(
                f"{plan.name}: going on from {stored.record.seconds:.0f} s of stored sampling."
            )
            plan = replace(plan, options=replace(plan.options, resume=stored))
        return keep(plan.run(keep if self.folder else None))

    def _keep(self, posterior: Posterior, **record: Any) -> Posterior:
        posterior = replace(posterior, record=replace(posterior.record, **record))
        if self.folder:
            write_posterior(self.path(posterior.record.key), posterior)
        return posterior

    def finished_reference(self, key: str, tolerance: float) -> Posterior:
        with self._holding(key):
            reference = read_posterior(self.path(key))
        certificate = reference.certificate if isinstance(reference, HMCPosterior) else None
        # A grid with a wider tolerance may share the folder.
        if certificate is None or (reference.converged and (certificate.floor or 0) >= tolerance):
            raise InputError("Another run left the reference unfinished; run this one again.")
        return reference

    def forget(self, posteriors: Iterable[Posterior]) -> None:
        """Remove fits that are now stored elsewhere, and the folder if that empties it."""
        if self.folder is None:
            return
        for posterior in posteriors:
            for suffix in (".nc", ".lock"):
                self.path(posterior.record.key).with_suffix(suffix).unlink(missing_ok=True)
        # A fit that ran out of time, or was refused, leaves only its lock.
        for lock in self.folder.glob("*.lock"):
            if not lock.with_suffix(".nc").exists():
                lock.unlink(missing_ok=True)
        with suppress(OSError):
            self.path("").parent.rmdir()

    def keep_only(self, posteriors: Iterable[Posterior]) -> None:
        keys = {each.record.key for each in posteriors}
        for path in self.folder.glob("*") if self.folder else ():
            if path.suffix == ".lock" or (path.suffix == ".nc" and path.stem not in keys):
                path.unlink(missing_ok=True)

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
        old_keys = (key_of_draws(plan), former.key_of(plan))
        own = [self.path(each) for each in dict.fromkeys((key, *old_keys))]
        runs = [folder.posterior(plan.name) for folder in self.elsewhere]
        chains = (path for path in self.older if former.holds_chains_of(path, plan))
        for path in itertools.chain(own, runs, chains):
            try:
                stored = read_posterior(path)
            except InputError as error:  # missing or damaged: it is simply fitted again
                if isinstance(error, NewerFormatError) and path in own:
                    raise
                continue
            if (
                OUT_OF_TIME in stored.record.settings
                and deadline.left() > 2 * stored.record.seconds
            ):
                continue
            is_old = stored.record.key != key and former.holds_chains_of(path, plan)
            if is_old or (format_of(path) == 1 and stored.record.key in old_keys):
                adopted = former.adopted(stored, plan)
            elif stored.record.key == key:  # the draws hold, however new rows are to be read
                adopted = replace(stored, encoding=plan.problem.encoding)
            else:
                continue
            if (
                isinstance(adopted, HMCPosterior)
                and adopted.certificate
                and (is_old or adopted.certificate.tolerance != plan.options.tolerance)
            ):
                adopted = adopted.recertified(plan.options.probes, plan.options.tolerance)
            elif (stored.record.key, stored.encoding) == (key, adopted.encoding):
                return stored
            return self._keep(plan.attached(adopted), key=key)
        return None
