"""The options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from ppl_compare.api.selection import DEFAULT_METHODS
from ppl_compare.data.tables.reading import Reading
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
Device = Annotated[str, Option(metavar="cpu|gpu", help="Where the fits run.")]
Task = Annotated[
    str | None, Option(metavar="regression|classification", help="Overrides the guess.")
]
Likelihood = Annotated[
    str | None,
    Option(metavar="KIND", help=f"In place of the model's: one of {', '.join(LIKELIHOODS)}."),
]

Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A text file's encoding, such as cp1251 or shift_jis.")
]
Separator = Annotated[
    str | None, Option(metavar="C", help="Between a file's values: a character, tab or whitespace.")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="A file's decimal mark.")]
HeaderRow = Annotated[int | None, Option(metavar="N", help="The line of the header; 0 for none.")]
Dates = Annotated[
    str | None, Option(metavar="ORDER", help="day-first, month-first or year-first, for 01/02/24.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Missing = Annotated[
    list[str] | None, Option(metavar="TEXT", help="Another mark of a missing value; may repeat.")
]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out; may repeat.")]
Category = Annotated[
    list[str] | None, Option(metavar="COL", help="Read a column as categories; may repeat.")
]
Number = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Keep a column's numbers as they are, -999 too; may repeat."),
]


def reading_options(context: Context) -> dict[str, Any]:
    """Those of the command's options that say how a file is read."""
    return {name: value for name, value in context.params.items() if name in Reading.options()}


def dropout_options(methods: Sequence[str], rate: float | None, inputs: bool) -> dict[str, Any]:
    dropping = [name for name in methods if name in ("dropout", "mixture")]
    if not dropping and (rate is not None or inputs):
        raise InputError(
            "--drop-rate and --drop-inputs need dropout among the --methods, or mixture."
        )
    return {name: {"drop_rate": rate, "drop_inputs": inputs} for name in dropping}
