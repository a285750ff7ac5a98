"""Worker processes. In a run, one fits the approximations while the first samples the reference.

Its fits reach the first process through the cache, whose locks keep the two from doing one twice.
So whatever it fails at, or has not begun, is simply done there.
"""

import importlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ppl_compare import progress
from ppl_compare.errors import notify, noting
from ppl_compare.methods import deadline
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import TRAINED
from ppl_compare.parallel import collect_seldom, cores, one_blas_thread, sharing_the_machine
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.cache import Cache
from ppl_compare.store.compilation import configure_jax


class Worker:
    """With no process, it does nothing."""

    def __init__(self, process: Any = None) -> None:
        self.process, self.fits = process, dict[str, Future]()

    def begin(self, plans: Sequence[Plan], cache: Cache) -> None:
        for plan in plans:
            if self.process and plan.name in TRAINED and plan.options.device == "cpu":
                with suppress(RuntimeError):  # the process has died
                    self.fits[plan.name] = self.process.submit(_fit, plan, cache)

    def is_at_work_on(self, name: str) -> bool:
        return name in self.fits and not self.fits[name].done()

    def has_made(self, name: str) -> bool:
        """Wait for the fit, and pass on its warnings. False for one that was already stored."""
        if (future := self.fits.get(name)) is None:
            return False
        with progress.bar(name) as bar:
            bar.update(0, 1, "in a second process")
            if not future.done():
                _load("ppl_compare.report.page")  # rather than wait
            wait([future])
        made, said = (False, []) if future.exception() else future.result()
        for message in said:
            notify(message)
        return made


@contextmanager
def second_process(methods: Sequence[str]) -> Iterator[Worker]:
    """Begin it early, so that it loads torch while the data are read."""
    wanted = [TRAINED[name] for name in methods if name in TRAINED]
    if not (wanted and REFERENCE in methods and cores() > 1):
        yield Worker()
        return
    process = processes()
    try:
        process.submit(_load, wanted[0])
        with one_blas_thread():  # its threads would spin, waiting for the other process's core
            yield Worker(process)
    finally:
        process.shutdown(kill_workers=True)


def _load(module: str) -> None:
    importlib.import_module(module)


@one_blas_thread()
def _fit(plan: Plan, cache: Cache) -> tuple[bool, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        made = cache.make(plan)
    return made, [str(each.message) for each in caught if each.category is UserWarning]


def fit_all(jobs: Sequence[tuple[Plan, float]], cache: Cache) -> list[Posterior]:
    """Each plan within its seconds, in a process for each core."""
    on_cpu = all(getattr(plan.options, "device", "cpu") == "cpu" for plan, _ in jobs)
    count = min(cores(), sum(not cache.holds(plan) for plan, _ in jobs)) * on_cpu
    with ExitStack() as scope:
        each: Callable[..., Iterator[Posterior]] = map
        if count > 1:
            scope.callback((pool := processes(count)).shutdown, kill_workers=True)
            each = pool.map
        bar, fits = scope.enter_context(progress.bar("folds")), []
        for fit in each(partial(_fit_within, cache), jobs):
            fits.append(fit)
            bar.update(len(fits), len(jobs), f"{len(fits)} of {len(jobs)} fits")
    return fits


def _fit_within(cache: Cache, job: tuple[Plan, float]) -> Posterior:
    with deadline.within(job[1]), sharing_the_machine(), noting(quietly=True):
        return cache.fit(job[0], quietly=True)


def processes(count: int = 1) -> Any:
    """An executor whose workers end with this process."""
    from loky import ProcessPoolExecutor

    # loky replaces a worker that has grown, as one does that loads both torch and JAX. That
    # frees memory and costs no work, but it warns of a leak, from a thread of its own.
    warnings.filterwarnings("ignore", "A worker .* memory leak", module=r"loky\.")
    return ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))


def _start_worker(parent: int) -> None:
    def leave_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    configure_jax()
    collect_seldom()
    if os.name == "posix":
        threading.Thread(target=leave_with_the_parent, daemon=True).start()
