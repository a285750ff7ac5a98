"""ppl-compare report"""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ppl_compare.api.grids.result import GridResult
from ppl_compare.api.loading import load
from ppl_compare.api.result import Result
from ppl_compare.cli import options as o
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.errors import InputError
from ppl_compare.report.terminal import print_summary
from ppl_compare.store import files
from ppl_compare.store.folder import Folder


@o.reads_tables()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that a run or a grid wrote.")],
    cell: Annotated[
        str | None,
        Option(metavar="DATA", help="Report in full on a grid's fits to this name or file."),
    ] = None,
    split: Annotated[int, Option(metavar="N", help="The cell's split, from 0.")] = 0,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The cell's model, if there are several.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="The cell's seed, if there are several.")
    ] = None,
    verbose: o.Verbose = False,
    target: o.Target = None,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Draw the page, tables and figures of a stored run or grid, without fitting."""
    stored = load(folder)
    if cell is None and (split, model, seed) != (0, None, None):
        raise InputError("--split, --model and --seed choose a cell; name its data with --cell.")
    if isinstance(stored, Result):
        if cell is not None:
            raise InputError(f"{folder} holds a single run, and has no cells; leave --cell out.")
        path = _redraw(stored, Folder(folder), verbose)
    elif cell is None:
        path = stored.save()
        print(stored)
    else:
        given = cell if cell in CATALOGUE else load_data(cell, target, task=task, **reading)
        path = _save_cell(stored, stored.cell(given, split, model, seed), split, verbose)
    print(f"Report: {path}")


def _redraw(result: Result, target: Folder, verbose: bool) -> Path:
    from ppl_compare.report.page import contents

    with target.claimed(), files.reading(target.summary, (LookupError, TypeError)):
        with target.replacing(keep_fits=True) as new:
            new.write(contents(result))
        print_summary(result.summary, verbose)
    return target.report


def _save_cell(grid: GridResult, result: Result, split: int, verbose: bool) -> Path:
    name = re.sub(r"\W+", "-", result.train.name)[:40]
    print_summary(result.summary, verbose)
    return result.save(grid.folder / "reports" / f"{name}-split{split}-{result.summary['run'][:8]}")
