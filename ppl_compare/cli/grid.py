"""ppl-compare grid"""

import sys
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from typer import Argument, Option

from ppl_compare.api.grids import axes, cell, runner
from ppl_compare.cli import options as o
from ppl_compare.cli import scripts
from ppl_compare.cli.status import BAD_INPUT, INTERNAL_FAULT, say
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.tables.writing import to_csv


@o.reads_tables()
def grid(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Files or named data sets.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where fits and grid.csv are kept.")],
    target: o.Target = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE", help="A model; repeat for several.  [default: mlp-50]"),
    ] = None,
    likelihood: o.Likelihood = None,
    methods: Annotated[
        str, Option(metavar="LIST", help="Names as for run, with commas between.")
    ] = o.USUAL_METHODS,
    splits: Annotated[int, Option(metavar="N", help="How many 90/10 splits.")] = 1,
    seeds: o.Seeds = 1,
    drop_rate: o.DropRate = None,
    drop_inputs: o.DropInputs = False,
    budget: o.Budget = 600,
    device: o.Device = "cpu",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Fit data sets × splits × models × methods × seeds: CSV on standard output."""
    names = scripts.methods(methods)
    models = axes.models(model or "mlp-50")
    table = runner.grid(
        [
            load_data(name) if name in CATALOGUE else load_data(name, target, task=task, **reading)
            for name in data
        ],
        folder=out,
        models={name: each.with_likelihood(likelihood) for name, each in models.items()},
        methods=names,
        splits=splits,
        seeds=seeds,
        budget=budget,
        options=o.dropout_options(names, drop_rate, drop_inputs),
        device=device,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    to_csv(table, sys.stdout)
    stop_if_any_failed(table)


def stop_if_any_failed(table: pd.DataFrame) -> None:
    if causes := table["error"].dropna().tolist():
        say(f"{len(causes)} of {len(table)} cells failed; the same command tries them again.")
        internal = any(cause.startswith(cell.INTERNAL_FAULT) for cause in causes)
        raise typer.Exit(INTERNAL_FAULT if internal else BAD_INPUT)
