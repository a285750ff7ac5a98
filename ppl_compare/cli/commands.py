"""Each command, from its options to its output."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.cli import options as o
from ppl_compare.data import inspection, roles
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import InputError, require_fraction, unknown
from ppl_compare.methods import REFERENCE
from ppl_compare.model.spec import Model
from ppl_compare.report.terminal import print_inspection, print_summary, printable
from ppl_compare.runs import files
from ppl_compare.runs.cache import Cache
from ppl_compare.runs.comparison import DEFAULT_METHODS, Comparison, method_names
from ppl_compare.runs.compilation import configure_jax
from ppl_compare.runs.folder import Folder
from ppl_compare.runs.grids import cell, runner
from ppl_compare.runs.result import load, store
from ppl_compare.version import __version__

UNFAITHFUL, BAD_INPUT, INCONCLUSIVE, INTERNAL_FAULT, INTERRUPTED = 1, 2, 3, 4, 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
ALL_METHODS = ",".join(DEFAULT_METHODS)


@app.callback(invoke_without_command=True)
def about(
    context: Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Can MC dropout, or mean-field VI, be trusted on this network and this data?

    One Bayesian network is fitted three ways, and each approximation is judged against HMC.
    """
    if version or context.invoked_subcommand is None:
        print(f"ppl-compare {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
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
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="A named model or a TOML file.")
    ] = "mlp-50",
    methods: o.Methods = ALL_METHODS,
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
    require: Annotated[
        list[str] | None,
        Option(
            metavar="METHOD[:predictive]",
            help="Exit with 1 if it is unfaithful, 3 if that is inconclusive.",
        ),
    ] = None,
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
    required = [_requirement(text, names) for text in require or ()]
    if test is not None and test_fraction is not None:
        raise InputError("--test and --test-fraction exclude each other; give one.")
    options = _dropout_options(names, drop_rate, drop_inputs)
    configure_jax()
    with progress.shown():
        reading = o.reading_options(context)
        network, rows = Model.load(model), load_data(data, target, task=task, **reading)
        comparison = Comparison.prepare(
            network,
            rows,
            test=None if test is None else _test_rows(test, rows, Reading.of(**reading)),
            test_fraction=0.1 if test_fraction is None else test_fraction,
            methods=names,
            budget=budget,
            seed=seed,
            options=options,
            device=device,
        )
        identity, former = comparison.identity, comparison.format_1_identity
        folder, earlier = (
            Folder(out or Path("runs", f"{rows.name}-{each[:8]}")) for each in (identity, former)
        )
        with folder.claimed():
            folder.require_room(names, None if overwrite else identity, former)
            progress.notice(comparison.describe())
            cache = Cache(folder.unfinished, elsewhere=list(dict.fromkeys([folder, earlier])))
            result = comparison.run(cache)
            store(result, folder)
            cache.forget(result.posteriors.values())
    print_summary(result.summary)
    print(f"Report: {folder.report}")
    verdicts = {result.summary["methods"][method][field] for method, field in required}
    raise typer.Exit(
        UNFAITHFUL
        if "unfaithful" in verdicts
        else INCONCLUSIVE
        if "inconclusive" in verdicts
        else 0
    )


@app.command()
def predict(
    context: Context,
    folder: o.RunFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="A table with the input columns.")],
    method: Annotated[str, Option(metavar="NAME", help="Whose posterior to use.")] = "hmc",
    level: Annotated[
        float, Option(metavar="P", help="The probability between lower and upper.")
    ] = 0.95,
    number: o.Number = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    dates: o.Dates = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
) -> None:
    """Predict from a stored run: CSV on standard output, one row for each row of FILE."""
    posterior = Folder(folder).read_posterior(method)
    require_fraction("level", level)
    rows = read_table(file, replace(Reading.of(**o.reading_options(context)), every_row=True))
    with progress.shown(), naming(file):
        table = posterior.predict(rows, level)
    to_csv(table, sys.stdout)


@app.command()
def inspect(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="A table.")],
    target: o.Target = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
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
    """Show how a file is read: its rows, its task, and the kind and role of each column."""
    table = read_table(file, Reading.of(**o.reading_options(context)))
    with naming(file):
        found = inspection.inspect(table, target or (), task)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_inspection(found)


@app.command()
def report(folder: o.RunFolder) -> None:
    """Redraw a stored run's page and figures, without fitting."""
    from ppl_compare.report.page import write_report

    result, target = load(folder), Folder(folder)
    with target.claimed(), files.reading(target.summary, (LookupError, TypeError)):
        with target.replacing(whole=False) as new:
            write_report(result, new)
        print_summary(result.summary)
    print(f"Report: {target.report}")


@app.command()
def grid(
    context: Context,
    data: Annotated[list[str], Argument(metavar="DATA...", help="Files or named data sets.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where fits and grid.csv are kept.")],
    target: o.Target = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE", help="A model; repeat for several.  [default: mlp-50]"),
    ] = None,
    methods: o.Methods = ALL_METHODS,
    splits: Annotated[int, Option(metavar="N", help="How many 90/10 splits.")] = 1,
    seeds: Annotated[int, Option(metavar="N", help="How many seeds, from 0.")] = 1,
    drop_rate: o.DropRate = None,
    drop_inputs: o.DropInputs = False,
    budget: o.Budget = 600,
    device: o.Device = "cpu",
    workers: Annotated[
        int | None, Option(metavar="N", help="Local processes.  [default: one a core]")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
    ] = None,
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
    """Fit data sets × splits × models × methods × seeds: CSV on standard output."""
    names, reading = method_names(methods), o.reading_options(context)
    table = runner.grid(
        [
            load_data(name) if name in CATALOGUE else load_data(name, target, task=task, **reading)
            for name in data
        ],
        folder=out,
        models=model or "mlp-50",
        methods=names,
        splits=splits,
        seeds=seeds,
        budget=budget,
        options=_dropout_options(names, drop_rate, drop_inputs),
        device=device,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    to_csv(table, sys.stdout)
    if causes := table["error"].dropna().tolist():
        say(f"{len(causes)} of {len(table)} cells failed; the same command tries them again.")
        internal = any(cause.startswith(cell.INTERNAL_FAULT) for cause in causes)
        raise typer.Exit(INTERNAL_FAULT if internal else BAD_INPUT)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _dropout_options(methods: Sequence[str], rate: float | None, inputs: bool) -> dict[str, Any]:
    dropping = [name for name in methods if name in ("dropout", "mixture")]
    if not dropping and (rate is not None or inputs):
        raise InputError(
            "--drop-rate and --drop-inputs need dropout among the --methods, or mixture."
        )
    return {name: {"drop_rate": rate, "drop_inputs": inputs} for name in dropping}


def _requirement(text: str, methods: Sequence[str]) -> tuple[str, str]:
    """The method, and the field of its summary that must be `faithful`."""
    fields = {"": "verdict", ":predictive": "predictive_verdict"}
    valid = {
        method + suffix: (method, field) for method in methods for suffix, field in fields.items()
    }
    if text not in valid:
        raise unknown("--require", text, valid)
    if REFERENCE not in methods:
        raise InputError("--require needs a reference; add hmc to the --methods.")
    return valid[text]


def _test_rows(name_or_path: str, train: Dataset, reading: Reading) -> Dataset:
    if name_or_path in CATALOGUE:
        return load_data(name_or_path)
    table = read_table(path := Path(name_or_path), reading)
    with naming(path):
        return roles.dataset(table, train.targets, path.stem, None, like=train)
