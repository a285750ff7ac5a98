"""The command line. Results go to standard output; progress and messages to standard error."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Context, Option

from ppl_compare.cli import benchmark, grid, inspect, predict, report, run
from ppl_compare.cli.status import BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, say
from ppl_compare.errors import InputError
from ppl_compare.parallel import collect_seldom
from ppl_compare.version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    run.audit, run.run, predict.predict, inspect.inspect, report.report, grid.grid,
    benchmark.benchmark,
):  # fmt: skip
    app.command()(command)

# Typer exports no name for the base of its usage errors, whose home differs between releases.
UsageError: Any = typer.BadParameter.__base__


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


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the console cannot show must neither end the run nor be lost from a file.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    said = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        sys.exit(_status(arguments))


def _status(arguments: Sequence[str] | None) -> int:
    try:
        return app(arguments, prog_name="ppl-compare", standalone_mode=False) or 0
    except InputError as error:
        say(f"Error: {error}")
    except UsageError as error:
        say(f"Error: {error.format_message().rstrip('.')}; see --help.".replace("?;", "?"))
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("PPL_COMPARE_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        say(
            f"Internal fault: {type(error).__name__}: {error}. "
            "Set PPL_COMPARE_DEBUG=1 for the traceback."
        )
        return INTERNAL_FAULT
    return BAD_INPUT
