"""Data sets × splits × models × methods × seeds, into a tidy table."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_compare import progress as bars
from ppl_compare.api.grids import axes
from ppl_compare.api.grids.cell import EXTENT, LABELS, Cell, Row
from ppl_compare.api.grids.table import table_of
from ppl_compare.api.grids.workers import Cluster, Processes
from ppl_compare.api.selection import DEFAULT_METHODS
from ppl_compare.data.problem import reading_of
from ppl_compare.errors import InputError, notify, require_count, require_positive
from ppl_compare.methods.registered import RegisteredMethod
from ppl_compare.methods.registry import REGISTERED
from ppl_compare.numerics import default_errstate
from ppl_compare.parallel import cores
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.files import interrupts_deferred
from ppl_compare.store.grid_folder import GridFolder
from ppl_compare.store.keys import digest

KEY_VERSION = "0.1.0"  # in each row's key; while it stays, an outdated row is replaced in its file


@default_errstate
def grid(
    data: Any,
    *,
    folder: str | Path,
    models: Any = "mlp-50",
    methods: Sequence[str] = DEFAULT_METHODS,
    splits: int | Sequence[int] = 1,
    seeds: int | Sequence[int] = 1,
    tolerance: float = TOLERANCE,
    budget: float = 600,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    device: str = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Fit every combination, judge each against its HMC reference, and give a row for each.

    Finished cells are kept in `folder`, so the same call goes on where it stopped. A cell that
    fails has its cause in the column `error`, and is tried again by the next call.

    Args:
        data: names, paths or `Dataset`s; or a dict of them, by the names that the table shows.
        folder: where the fits, the rows and grid.csv are kept.
        models: as `data`, of `Model`s.
        methods, tolerance, budget, device, progress: as for `compare`.
        splits: how many of the published 90/10 splits, or their numbers from 0.
        seeds: how many, from 0, or the seeds themselves.
        options: for each method, its options as `fit` takes them. To fit a method in several
            ways, list labels of your own in `methods`, each with the option "method".
        workers: the number of local processes; by default one a core, or one for a GPU.
        scheduler: the address of a Dask scheduler, whose workers run the cells instead.
    """
    store = GridFolder(Path(folder).absolute())
    budget = require_positive("budget", budget, " of seconds")
    named_data, named_models = axes.datasets(data), axes.models(models)
    with bars.shown(progress):
        variants = axes.variants(methods, options or {}, budget, device)
    split_numbers, seed_numbers = axes.numbers(splits, "splits"), axes.numbers(seeds, "seeds")
    axes.require_few_cells(named_data, split_numbers, named_models, variants, seed_numbers)
    jobs = list(
        _jobs(
            named_data,
            split_numbers,
            named_models,
            variants,
            seed_numbers,
            require_positive("tolerance", tolerance),
            store.fits,
        )
    )
    for variant in variants.values():
        posed = itertools.product(named_data.values(), named_models.values())
        axes.check_options(variant, posed, runs_here=scheduler is None)
    return run(jobs, store, workers, scheduler, progress)


def run(
    jobs: list["Job"], store: GridFolder, workers: int | None, scheduler: str | None, progress: bool
) -> pd.DataFrame:
    """Those that are not yet stored; and the table of them all."""
    if workers is not None and scheduler is not None:
        raise InputError("workers and scheduler exclude each other; give one.")
    on_cpu = all(job.cell.options["device"] == "cpu" for job in jobs)
    count = require_count("workers", workers if workers is not None else cores() if on_cpu else 1)
    store.open()
    rows = {index: row for index, job in enumerate(jobs) if (row := store.read(job.key))}
    with bars.shown(progress):
        bars.notice(f"{len(jobs)} cells, of which {len(rows)} are stored in {store.folder}.")
        if _unfinished(jobs, rows):
            pool = Processes(count) if scheduler is None else Cluster(scheduler, store.folder)
            with closing(pool):
                _work(jobs, rows, pool, store)
    with interrupts_deferred():
        table = table_of(_labelled(jobs, rows))
        if not store.write_table(table):
            notify(
                f"{store.table} is open in another program, and is out of date; close it and run "
                "the same grid again, which fits nothing."
            )
    return table


@dataclass(frozen=True)
class Job:
    labels: Row
    cell: Cell
    key: str  # a hash of all that determines the row
    after: int | None  # the position of the job that fits its reference


def _jobs(
    datasets: Mapping[str, Any],
    splits: list[int],
    models: Mapping[str, Any],
    variants: Mapping[str, axes.Variant],
    seeds: list[int],
    tolerance: float,
    fits: Path,
) -> Iterator[Job]:
    contents = {
        name: digest(data.x, data.y, data.features, data.targets, data.categorical, *_more(data))
        for name, data in datasets.items()
    }
    reference = vars(variants[REFERENCE]) if REFERENCE in variants else None
    groups = itertools.product(datasets, splits, models, seeds)
    for group, (name, split, model, seed) in enumerate(groups):
        shared = (KEY_VERSION, contents[name], split, models[model].to_dict(), seed, tolerance)
        for label, variant in variants.items():
            judged = reference is not None and label != REFERENCE
            yield Job(
                dict(zip(LABELS, (name, split, model, label, seed), strict=True)),
                Cell(
                    datasets[name], split, models[model], variant.method, variant.options, seed,
                    tolerance, fits, registered=pinned(variant),
                ),
                digest(*shared, vars(variant), reference if judged else None),
                group * len(variants) + list(variants).index(REFERENCE) if judged else None,
            )  # fmt: skip


def pinned(variant: axes.Variant) -> RegisteredMethod | None:
    registered = REGISTERED.get(variant.method)
    return registered and replace(registered, pinned_revision=variant.revision)


def _more(data: Any) -> list[Any]:
    """What else decides a fit, for data that have any of it."""
    extras = [data.schema.levels, data.image, data.from_table]
    reading = reading_of(data.schema.of_use(range(len(data.features)), data.targets))
    return extras * any(extras) + [reading] * bool(reading)


def _unfinished(jobs: list[Job], rows: Mapping[int, Row]) -> set[int]:
    """With a cell goes its reference, whose fit may since have been deleted or sampled on."""
    todo = {i for i, job in enumerate(jobs) if not _stands(rows.get(i), _reference(job, rows))}
    return todo | {after for index in todo if (after := jobs[index].after) is not None}


def _reference(job: Job, rows: Mapping[int, Row]) -> Row | None:
    return None if job.after is None else rows.get(job.after, {})


def _stands(row: Row | None, reference: Row | None) -> bool:
    """Whether a stored row was judged against the reference as it now is."""
    return row is not None and (reference is None or row.get(EXTENT) == reference.get(EXTENT))


def _work(
    jobs: list[Job], rows: dict[int, Row], pool: Processes | Cluster, store: GridFolder
) -> None:
    """Fill `rows`. A cell waits for its reference, and then goes ahead of other references."""
    todo, judged_by = _unfinished(jobs, rows), defaultdict(list)
    for index, job in enumerate(jobs):
        judged_by[job.after].append(index)
    ready = deque(index for index in judged_by[None] if index in todo)
    done, older = 0, store.older_references()
    with bars.bar("grid") as bar:
        while todo:
            bar.update(done, done + len(todo), f"{len(jobs) - len(todo)} of {len(jobs)} cells")
            while ready and pool.room:
                job = jobs[index := ready.popleft()]
                reference = None if job.after is None else rows[job.after].get("key")
                # Under another budget the row has another key, so any of them may be its chains.
                fits = [older[job.key]] if job.key in older else [*older.values()]
                fits *= job.cell.method == REFERENCE
                pool.submit(index, replace(job.cell, reference=reference, older=fits))
            index, row = pool.finished()
            rows[index], job, done = row, jobs[index], done + 1
            following = [i for i in judged_by[index] if not _stands(rows.get(i), row)]
            todo = (todo - {index, *judged_by[index]}) | set(following)
            ready.extendleft(reversed(following))
            with interrupts_deferred():
                if "error" in row:
                    where = ", ".join(f"{name} {value}" for name, value in job.labels.items())
                    bars.notice(f"Failed ({where}): {row['error']}")
                elif job.after is None or "error" not in rows[job.after]:
                    store.write(job.key, row)
                store.write_table(table_of(_labelled(jobs, rows)))


def _labelled(jobs: list[Job], rows: Mapping[int, Row]) -> list[Row]:
    return [
        jobs[index].labels | rows[index] | {"tolerance": jobs[index].cell.tolerance}
        for index in sorted(rows)
    ]
