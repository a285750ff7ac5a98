"""The commands, under one program."""

from typing import Annotated

import typer
from typer import Context, Option

from ppl_compare.cli import audit, grid, inspect, predict, report, run
from ppl_compare.version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (audit.audit, run.run, predict.predict, inspect.inspect, report.report, grid.grid):
    app.command()(command)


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
