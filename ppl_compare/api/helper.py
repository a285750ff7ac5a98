"""A second process, which fits the approximations while the first samples the reference.

Its fits reach the first process through the cache, whose locks keep the two from doing one twice.
So whatever it fails at, or has not begun, is simply done there.
"""

import importlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppl_compare import progress
from ppl_compare.api.process import one_process
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes
from ppl_compare.errors import notify
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import TRAINED
from ppl_compare.parallel import cores, one_blas_thread
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.cache import Cache
from ppl_compare.store.keys import key_of
from ppl_compare.store.posteriors import read_posterior
from ppl_compare.store.run import Run

REPORT = "ppl_compare.report.page"
EARLY_FIGURES = ("functions", "chains", "training")  # they need the fits, and no verdict
LATE_FIGURES = ("spread",)  # about half the work that is then left
MOST_SENT = 5e7  # values of the draws; more would take longer to copy than to draw from


class Helper:
    """With no process, it does nothing."""

    def __init__(self, process: Any = None) -> None:
        self.process, self.fits = process, dict[str, Future]()
        self.ready: Future | None = None  # to draw
        self.early: Future | None = None  # the images of `EARLY_FIGURES`

    def begin(self, plans: Sequence[Plan], cache: Cache) -> None:
        for plan in plans:
            if self.process and plan.name in TRAINED and plan.options.device == "cpu":
                with suppress(RuntimeError):  # the process has died
                    self.fits[plan.name] = self.process.submit(_fit, plan, cache)
        if self.fits:
            with suppress(RuntimeError):
                self.ready = self.process.submit(_load, REPORT)

    def is_at_work_on(self, name: str) -> bool:
        return name in self.fits and not self.fits[name].done()

    def has_made(self, name: str) -> bool:
        """Wait for the fit, and pass on its warnings. False for one that was already stored."""
        if (future := self.fits.get(name)) is None:
            return False
        with progress.bar(name) as bar:
            bar.update(0, 1, "in a second process")
            if not future.done():
                _load(REPORT)  # rather than wait
            wait([future])
        made, said = (False, []) if future.exception() else future.result()
        for message in said:
            notify(message)
        return made

    def draw_early(self, plans: Mapping[str, Plan], cache: Cache, probes: Probes) -> None:
        """Once the reference is stored, if the second process has been given every other fit."""
        if self.ready and cache.folder and {*plans} == {*self.fits, REFERENCE}:
            paths = {name: cache.path(key_of(plan)) for name, plan in plans.items()}
            train = plans[REFERENCE].problem.data
            with suppress(RuntimeError):
                self.early = self.process.submit(_draw_stored, paths, train, probes)

    @contextmanager
    def drawing(self, run: Run) -> Iterator[dict[str, Any]]:
        """The report's images, once the block is over. The second process draws some meanwhile."""
        from ppl_compare.report.page import FIGURES, draw_images

        jobs, images = dict[Sequence[str], Future](), dict[str, Any]()
        if self.early:
            jobs[EARLY_FIGURES] = self.early
        small = sum(map(_values, run.posteriors.values())) < MOST_SENT
        if self.ready and small and (not self.early or self.early.done()):
            names = LATE_FIGURES if self.early else EARLY_FIGURES
            with suppress(RuntimeError):
                jobs[names] = self.process.submit(_draw, run, names)
        yield images
        images |= draw_images(run, {*FIGURES}.difference(*jobs))
        for some, job in jobs.items():
            images |= draw_images(run, some) if job.exception() else job.result()


@contextmanager
def helping(methods: Sequence[str]) -> Iterator[Helper]:
    """Begin it early, so that it loads torch while the data are read."""
    wanted = [TRAINED[name] for name in methods if name in TRAINED]
    if not (wanted and REFERENCE in methods and cores() > 1):
        yield Helper()
        return
    process = one_process()
    try:
        process.submit(_load, wanted[0])
        with one_blas_thread():  # its threads would spin, waiting for the other process's core
            yield Helper(process)
    finally:
        process.shutdown(kill_workers=True)


def _values(posterior: Posterior) -> int:
    return sum(values.size for values in posterior.draws.values())


def _load(module: str) -> None:
    importlib.import_module(module)


@one_blas_thread()
def _draw(run: Run, names: Sequence[str]) -> dict[str, Any]:
    from ppl_compare.report.page import draw_images

    return draw_images(run, names)


def _draw_stored(paths: Mapping[str, Path], train: Dataset, probes: Probes) -> dict[str, Any]:
    posteriors = {name: replace(read_posterior(path), train=train) for name, path in paths.items()}
    return _draw(Run({}, posteriors, train, None, probes), EARLY_FIGURES)


@one_blas_thread()
def _fit(plan: Plan, cache: Cache) -> tuple[bool, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        made = cache.make(plan)
    return made, [str(each.message) for each in caught if each.category is UserWarning]
