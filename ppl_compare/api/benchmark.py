"""One method on the published references, with no sampling."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_compare import progress as bars
from ppl_compare.adapters.external import is_module
from ppl_compare.api.grids import axes, runner
from ppl_compare.api.grids.cell import LABELS, Cell
from ppl_compare.api.grids.result import GridResult
from ppl_compare.api.grids.table import read_table
from ppl_compare.api.reference import Reference, located
from ppl_compare.errors import InputError, listed, unknown
from ppl_compare.methods.registered import name_of
from ppl_compare.methods.registry import METHODS, REGISTERED, register_method
from ppl_compare.numerics import default_errstate
from ppl_compare.reference import suite
from ppl_compare.report.leaderboard import is_benchmark
from ppl_compare.store.folder import GRID, Folder
from ppl_compare.store.grid_folder import GridFolder
from ppl_compare.store.keys import digest

HMC_BUDGET = 600  # seconds, where it is itself the method


@default_errstate
def benchmark(
    method: Any,
    problems: Any = None,
    folder: str | Path | None = None,
    *,
    seeds: int | Sequence[int] = 1,
    options: Mapping[str, Any] | None = None,
    device: str = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Fit a method to each problem, judge it against the stored reference, and give a row for each.

    The columns are a grid's, with the `problem` and the `version` of its reference.

    Args:
        method: a name as for `fit`, or a function as for `register_method`; or several, in
            a list or in a dict of functions by name.
        problems: names from `references()`, or files from `Reference.save`. By default, all the
            published ones. A data set's name stands for all its problems.
        folder: where finished rows are kept, so that the same call goes on where it stopped, and
            where report.html and table.tex show them beside the stored results of other methods.
        options: the method's, as `fit` takes them.
        seeds, device, workers, scheduler, progress: as for `grid`.
    """
    if options is not None and not isinstance(options, Mapping):
        raise InputError("options must be a dict of the method's options.")
    with bars.shown(progress), _registered(method) as names:
        variants = axes.variants(names, dict.fromkeys(names, options or {}), HMC_BUDGET, device)
        return _run(variants, problems, folder, seeds, workers, scheduler, progress)


def _run(
    variants: Mapping[str, axes.Variant],
    problems: Any,
    folder: str | Path | None,
    seeds: Any,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
) -> pd.DataFrame:
    numbers, references = axes.numbers(seeds, "seeds"), _references(problems)
    axes.require_few_cells(references, variants, numbers)
    posed = [(each.train, each.model) for _, each in references.values()]
    for variant in variants.values():
        axes.check_options(variant, posed, runs_here=scheduler is None)
    with ExitStack() as scope:
        if folder is None and scheduler is not None:
            raise InputError("A scheduler's workers need a folder that they all see; give one.")
        kept = scope.enter_context(tempfile.TemporaryDirectory()) if folder is None else folder
        store, jobs = GridFolder(Path(kept).absolute()), []
        Folder(store.folder).require_room(GRID, None)
        if store.table.is_file() and not is_benchmark(read_table(store.table)):
            raise InputError(f"{folder} holds a grid; choose another folder.")
        for seed, name, label in itertools.product(numbers, references, variants):
            (path, reference), variant = references[name], variants[label]
            data, _, model = name.rpartition("/")
            labels = dict(zip(LABELS, (data, 0, model, label, seed), strict=True))
            labels |= {"problem": name, "version": (version := reference.version)}
            own = variant.method, variant.options, seed, reference.tolerance, store.fits
            cell = Cell(
                reference.train, 0, reference.model, *own,
                registered=runner.pinned(variant), stored=(path, version),
            )  # fmt: skip
            key = digest(version, vars(variant), seed, reference.tolerance)
            jobs.append(runner.Job(labels, cell, key, None))
        table = runner.run(jobs, store, workers, scheduler, progress)
        if folder is not None:
            GridResult(table, store.folder).save()
    return table


@contextmanager
def _registered(method: Any) -> Iterator[list[str]]:
    """The names. Functions are registered only meanwhile, and displace no built-in method."""
    given = method if isinstance(method, list | tuple | Mapping) else [method]
    pairs = given.items() if isinstance(given, Mapping) else [(None, each) for each in given]
    before, names = {**REGISTERED}, []
    try:
        for label, each in pairs:
            if callable(each) and not is_module(each):
                name = name_of(each) if label is None else label
                register_method(name := "your_" * (name in METHODS) + str(name), each)
            elif not isinstance(name := each, str) or label is not None:
                raise InputError(
                    "A method is a name or a function, and a dict holds functions. For draws or a "
                    "network that you already have, use Reference.load(name).judge."
                )
            if name in names:
                raise InputError(f"Two methods are called {name!r}; give a dict of them by name.")
            names.append(name)
        yield names
    finally:
        REGISTERED.clear()
        REGISTERED.update(before)


def _references(problems: Any) -> dict[str, tuple[str, Reference]]:
    """By name, each with what a worker loads it by."""
    published, found = suite.published(), dict[str, tuple[str, Reference]]()
    if isinstance(problems, str):
        problems = [each.strip() for each in problems.split(",") if each.strip()]
    elif not isinstance(problems, Iterable):
        problems = published if problems is None else [problems]
    for given in problems:
        sources = [name for name in published if given in (name, name.partition("/")[0])]
        if not sources and isinstance(given, str) and not Path(given).exists():
            raise unknown("problem or file", given, published)
        for source in sources or [str(located(given).absolute())]:
            reference = Reference.load(source)
            name = source if sources else f"{Path(source).stem}/{reference.model.label}"
            if found.setdefault(name, (source, reference))[0] != source:
                raise InputError(f"Two of the problems are called {name}; rename one's file.")
    if not found:
        raise InputError(f"problems is empty; give some of: {listed(published)}.")
    return found
