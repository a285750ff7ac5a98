"""ppl-compare inspect"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ppl_compare.cli import options as o
from ppl_compare.data import roles
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.report.terminal import print_inspection


@o.reads_tables()
def inspect(
    file: Annotated[Path, Argument(metavar="FILE", help="A table.")],
    target: o.Target = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    task: o.Task = None,
    **reading: Any,
) -> None:
    """Show how a file is read: its rows, its task, and the kind and role of each column."""
    table = read_table(file, Reading.of(**reading))
    with naming(file):
        found = roles.inspect(table, target or (), task)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_inspection(found)
