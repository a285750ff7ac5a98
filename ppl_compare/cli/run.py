"""ppl-compare run"""

import glob
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.api.comparison import Comparison, method_names
from ppl_compare.api.description import first_line
from ppl_compare.api.result import store
from ppl_compare.cli import options as o
from ppl_compare.cli.status import exit_status, requirement
from ppl_compare.data import roles
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import InputError, noting
from ppl_compare.model.spec import Model
from ppl_compare.report.terminal import print_summary
from ppl_compare.store import format_1
from ppl_compare.store.cache import Cache
from ppl_compare.store.compilation import configure_jax
from ppl_compare.store.folder import Folder


def run(
    context: Context,
    data: Annotated[
        str,
        Argument(metavar="[DATA]", help=f"A table in a file, or one of: {', '.join(CATALOGUE)}."),
    ] = "gap",
    target: o.Target = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Rows to score on: a file or a data set.")
    ] = None,
    test_fraction: Annotated[
        float | None,
        Option(metavar="F", help="Otherwise, the share of rows held out.  [default: 0.1]"),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="time:COL|group:COL", help="Hold out the latest rows, or whole groups."),
    ] = None,
    group: o.Group = None,
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="A named model or a TOML file.")
    ] = "mlp-50",
    likelihood: o.Likelihood = None,
    methods: o.Methods = o.ALL_METHODS,
    drop_rate: o.DropRate = None,
    drop_inputs: o.DropInputs = False,
    budget: o.Budget = 600,
    device: o.Device = "cpu",
    seed: Annotated[int, Option(metavar="N", help="Seeds the split and every fit.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write.  [default: a folder under runs/]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a different run in DIR.")
    ] = False,
    require: o.Require = None,
    task: o.Task = None,
    ignore: o.Ignore = None,
    category: o.Category = None,
    number: o.Number = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    dates: o.Dates = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
) -> None:
    """Fit the model by each method, judge each against HMC, and write a report."""
    names = method_names(methods)
    required = [requirement(text, names) for text in require or ()]
    if test is not None and test_fraction is not None:
        raise InputError("--test and --test-fraction exclude each other; give one.")
    options = o.dropout_options(names, drop_rate, drop_inputs)
    configure_jax()
    with progress.shown():
        reading = o.reading_options(context)
        network = Model.load(model).with_likelihood(likelihood)
        rows = load_data(data, target, task=task, **reading)
        comparison = Comparison.prepare(
            network,
            rows,
            test=None if test is None else _test_rows(test, rows, Reading.of(**reading)),
            test_fraction=0.1 if test_fraction is None else test_fraction,
            split=split,
            groups=group,
            methods=names,
            budget=budget,
            seed=seed,
            options=options,
            device=device,
        )
        identity, runs = comparison.identity, Path("runs")
        folder = Folder(out or runs / f"{rows.name}-{identity[:8]}")
        with folder.claimed():
            same = [
                Folder(path)
                for path in ([out] if out else sorted(runs.glob(f"{glob.escape(rows.name)}-*")))
                if format_1.holds_run(path, comparison.plans, comparison.test, comparison.tolerance)
            ]
            folder.require_room(names, None if overwrite or folder in same else identity)
            progress.notice(first_line(comparison.problem))
            checkpoints = sorted(folder.unfinished.glob("*.nc"))
            cache = Cache(folder.unfinished, [*dict.fromkeys([folder, *same])], checkpoints)
            result = comparison.run(cache)
            store(result, folder)
            cache.forget(result.posteriors.values())
    print_summary(result.summary)
    print(f"Report: {folder.report}")
    raise typer.Exit(exit_status(result.summary, required))


def _test_rows(name_or_path: str, train: Dataset, reading: Reading) -> Dataset:
    if name_or_path in CATALOGUE:
        return load_data(name_or_path)
    with noting() as notes:
        table = read_table(path := Path(name_or_path), reading)
        with naming(path):
            test = roles.dataset(table, train.targets, path.stem, None, like=train)
    test.notes = tuple(notes)
    return test
