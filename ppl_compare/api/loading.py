"""Opening a folder, whatever wrote it."""

from pathlib import Path

from ppl_compare.api.grids.result import GridResult
from ppl_compare.api.grids.table import read_table
from ppl_compare.api.result import Result
from ppl_compare.errors import InputError
from ppl_compare.store.folder import Folder
from ppl_compare.store.grid_folder import GridFolder
from ppl_compare.store.run import read_run


def load(folder: str | Path) -> Result | GridResult:
    """The result that `Result.save`, `ppl-compare run` or a grid wrote to `folder`."""
    run, grid = Folder(Path(folder)), GridFolder(Path(folder))
    if grid.table.is_file() and not run.summary.exists():
        return GridResult(read_table(grid.table), grid.folder)
    return Result(**vars(read_run(run)))
