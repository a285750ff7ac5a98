"""ppl-compare predict"""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.api.result import load_run
from ppl_compare.cli import options as o
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import InputError, require_fraction
from ppl_compare.report.digits import rounded
from ppl_compare.store.folder import Folder


def predict(
    context: Context,
    folder: o.RunFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="A table with the input columns.")],
    method: Annotated[str, Option(metavar="NAME", help="Whose posterior to use.")] = "hmc",
    level: Annotated[
        float, Option(metavar="P", help="The probability between lower and upper.")
    ] = 0.95,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy a column, such as an id; may repeat.")
    ] = None,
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
    if not posterior.encoding.least:  # format 1 has the training range only in its rows
        with suppress(InputError):
            posterior = load_run(folder).posteriors[method]
    require_fraction("level", level)
    reading = Reading.of(**o.reading_options(context))
    rows = read_table(file, replace(reading, every_row=True, keep=keep or ()))
    with progress.shown(), naming(file):
        kept = rows.cells[[*dict.fromkeys(map(rows.require, rows.reading.keep))]]
        table = rounded(posterior.predict(rows, level), posterior)
    # A spreadsheet holds every number as a float.
    kept = kept.map(
        lambda cell: f"{cell:.0f}" if isinstance(cell, float) and not cell % 1 else cell
    )
    kept = kept.rename(columns=lambda name: f"input_{name}" if name in table else name)
    to_csv(pd.concat([kept.reset_index(drop=True), table], axis=1), sys.stdout)
