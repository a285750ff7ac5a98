"""ppl-compare predict"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ppl_compare import progress
from ppl_compare.cli import options as o
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import require_fraction
from ppl_compare.store.folder import Folder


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
