"""Opening a folder, whatever wrote it."""

from pathlib import Path

from ppl_compare.api.grids.result import GridResult
from ppl_compare.api.grids.table import read_table
from ppl_compare.api.result import Result, load_run
from ppl_compare.store.folder import Folder
from ppl_compare.store.grid_folder import GridFolder


def load(folder: str | Path) -> Result | GridResult:
    """The result that `Result.save`, `ppl-compare run` or a grid wrote to `folder`."""
    run, grid = Folder(Path(folder)), GridFolder(Path(folder))
    if grid.table.is_file() and not run.summary.exists():
        return GridResult(read_table(grid.table), grid.folder)
    return load_run(folder)
