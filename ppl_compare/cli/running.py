"""What `run` and `audit` share: their test rows, and their folder."""

import glob
from pathlib import Path

from ppl_compare import progress
from ppl_compare.api.audit import Audit
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.helper import Helper
from ppl_compare.api.result import Result, store
from ppl_compare.data import roles
from ppl_compare.data.catalogue import CATALOGUE, load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.errors import noting
from ppl_compare.posterior.record import NETWORK
from ppl_compare.report.terminal import print_summary
from ppl_compare.store import format_1
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import Folder

RUNS = Path("runs")


def rows_to_test(name_or_path: str | None, train: Dataset, reading: Reading) -> Dataset | None:
    if name_or_path is None or name_or_path in CATALOGUE:
        return None if name_or_path is None else load_data(name_or_path)
    with noting() as notes:
        table = read_table(path := Path(name_or_path), reading)
        with naming(path):
            test = roles.dataset(table, train.targets, path.stem, None, like=train)
    test.notes = tuple(notes)
    return test


def stored_run(
    job: Comparison | Audit,
    comparison: Comparison,
    out: Path | None,
    overwrite: bool,
    helper: Helper | None = None,
) -> tuple[Result, Folder]:
    """Fits that the folder already holds are reused."""
    name, methods = comparison.problem.data.name, [*comparison.plans]
    folder = Folder(out or RUNS / f"{name}-{job.identity[:8]}")
    with folder.claimed():
        same = [
            Folder(path)
            for path in ([out] if out else sorted(RUNS.glob(f"{glob.escape(name)}-*")))
            if job is comparison
            and format_1.holds_run(path, comparison.plans, comparison.test, comparison.tolerance)
        ]
        methods += [NETWORK] * (job is not comparison)
        folder.require_room(methods, None if overwrite or folder in same else job.identity)
        progress.notice(first_line(comparison.problem))
        checkpoints = sorted(folder.unfinished.glob("*.nc"))
        cache = Cache(folder.unfinished, [*dict.fromkeys([folder, *same])], checkpoints)
        result = job.run(cache, helper)
        store(result, folder, helper)
        cache.forget(result.posteriors.values())
    return result, folder


def finish(result: Result, folder: Folder) -> None:
    print_summary(result.summary)
    print(f"Report: {folder.report}")
