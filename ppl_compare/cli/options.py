"""The options that several commands share."""

from collections.abc import Callable, Container, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ppl_compare.api.selection import DEFAULT_METHODS
from ppl_compare.errors import InputError
from ppl_compare.methods.registry import METHODS
from ppl_compare.model.likelihoods.registry import LIKELIHOODS

USUAL_METHODS = ",".join(DEFAULT_METHODS)

RunFolder = Annotated[Path, Argument(metavar="DIR", help="The folder that a run wrote.")]
Target = Annotated[
    list[str] | None, Option(metavar="COL", help="The column to predict; repeat for several.")
]
Methods = Annotated[
    str,
    Option(
        metavar="LIST",
        help=f"Some of {', '.join(METHODS)} and FILE.py:NAME, with commas between; or all, for a "
        "recommendation.",
    ),
]
DropRate = Annotated[
    float | None, Option(metavar="R", help="Fix the drop rate instead of tuning it.")
]
DropInputs = Annotated[bool, Option("--drop-inputs", help="Drop the inputs too.")]
Budget = Annotated[
    float, Option(metavar="SECONDS", help="HMC's time; a larger one continues a stored run.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where to write.  [default: a folder under runs/]")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a different run in DIR.")]
Group = Annotated[
    list[str] | None, Option(metavar="COL", help="Test calibration within its values; may repeat.")
]
Require = Annotated[
    list[str] | None,
    Option(
        metavar="METHOD[:predictive|:calibration]",
        help="Exit with 1 if that verdict fails, and 3 if it is inconclusive.",
    ),
]
Probes = Annotated[
    list[str] | None,
    Option(metavar="NAME=DATA", help="Unlabelled inputs, such as novel ones; may repeat."),
]
Shifted = Annotated[
    list[str] | None, Option(metavar="NAME=DATA", help="Labelled rows from elsewhere; may repeat.")
]
Verbose = Annotated[bool, Option("--verbose", help="Print each verdict's reason too.")]
Device = Annotated[str, Option(metavar="cpu|gpu", help="Where the fits run.")]
Task = Annotated[
    str | None, Option(metavar="regression|classification", help="Overrides the guess.")
]
Seeds = Annotated[int, Option(metavar="N", help="How many seeds, from 0.")]
Workers = Annotated[int | None, Option(metavar="N", help="Local processes.  [default: one a core]")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
]
Likelihood = Annotated[
    str | None,
    Option(metavar="KIND", help=f"In place of the model's: one of {', '.join(LIKELIHOODS)}."),
]


# The fields of `Reading`, each with its type, its placeholder and its help.
READING: dict[str, tuple[Any, str, str]] = {
    "ignore": (list[str], "COL", "Leave a column out; may repeat."),
    "category": (list[str], "COL", "Read a column as categories; may repeat."),
    "number": (list[str], "COL", "Keep a column's numbers as they are, -999 too; may repeat."),
    "encoding": (str, "NAME", "A text file's encoding, such as cp1251 or shift_jis."),
    "separator": (str, "C", "Between a file's values: a character, tab or whitespace."),
    "decimal": (str, ".|,", "A file's decimal mark."),
    "header_row": (int, "N", "The line of the header; 0 for none."),
    "dates": (str, "ORDER", "day-first, month-first or year-first, for 01/02/24."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "missing": (list[str], "TEXT", "Another mark of a missing value; may repeat."),
}
Command = Callable[..., None]


def reads_tables(*, without: Container[str] = ()) -> Callable[[Command], Command]:
    """Give a command the reading options, which it takes as `**reading`."""

    def declare(command: Any) -> Command:
        *own, _ = signature(command).parameters.values()
        for name, (kind, metavar, text) in READING.items():
            if name not in without:
                hint: Any = Annotated[kind | None, Option(metavar=metavar, help=text)]
                own.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint))
        command.__signature__ = Signature(own)  # from which Typer makes the options
        return command

    return declare


def dropout_options(methods: Sequence[str], rate: float | None, inputs: bool) -> dict[str, Any]:
    dropping = [name for name in methods if name in ("dropout", "mixture")]
    if not dropping and (rate is not None or inputs):
        raise InputError(
            "--drop-rate and --drop-inputs need dropout among the --methods, or mixture."
        )
    return {name: {"drop_rate": rate, "drop_inputs": inputs} for name in dropping}
