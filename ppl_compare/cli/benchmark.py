"""ppl-compare benchmark"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ppl_compare.api import benchmark as api
from ppl_compare.api.grids.result import GridResult
from ppl_compare.cli import options as o
from ppl_compare.cli import scripts
from ppl_compare.cli.grid import stop_if_any_failed
from ppl_compare.store.folder import Folder


def benchmark(
    method: Annotated[
        str, Argument(metavar="METHOD|FILE.py:NAME", help="Or several, with commas between.")
    ],
    problems: Annotated[
        str | None,
        Option(metavar="LIST", help="Published names or saved references.  [default: all]"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="[default: runs/benchmark-METHOD]")
    ] = None,
    seeds: o.Seeds = 1,
    device: o.Device = "cpu",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Score a method against the published references, without sampling."""
    names = scripts.methods(method)
    folder = out or Path("runs", "-".join(["benchmark", *names]))
    table = api.benchmark(
        names,
        problems,
        folder,
        seeds=seeds,
        device=device,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    print(f"{GridResult(table, folder)}\n\nReport: {Folder(folder).report}")
    stop_if_any_failed(table)
