"""ppl-compare inspect"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ppl_compare.cli import options as o
from ppl_compare.data import inspection
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.report.terminal import print_inspection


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
