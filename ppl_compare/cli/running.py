"""What `run` and `audit` share: their test rows, and their folder."""

import glob
import shlex
from pathlib import Path

from typer import Context

from ppl_compare import progress
from ppl_compare.api.audit import Audit
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.helper import Helper
from ppl_compare.api.result import Result, store
from ppl_compare.api.selection import ALL, DEFAULT_METHODS, asks_for_all, method_labels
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
from ppl_compare.store.folder import RUN, Folder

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
        folder.require_free(methods)
        folder.require_room(RUN, None if overwrite or folder in same else job.identity)
        progress.notice(first_line(comparison.problem))
        checkpoints = sorted(folder.unfinished.glob("*.nc"))
        cache = Cache(folder.unfinished, [*dict.fromkeys([folder, *same])], checkpoints)
        result = job.run(cache, helper)
        store(result, folder)
        cache.forget(result.posteriors.values())
    return result, folder


def finish(result: Result, folder: Folder, context: Context) -> None:
    print_summary(summary := result.summary)
    print(f"Report: {folder.report}")
    labels = method_labels(listed) if (listed := context.params["methods"]) else []
    own = summary["methods"].get(NETWORK) or summary["methods"].get("dropout", {})
    words = {own.get(key) for key in ("verdict", "predictive_verdict", "calibration_verdict")}
    known = asks_for_all(labels) or summary["recommendation"]["method"]
    if words & {"unfaithful", "miscalibrated"} and not known and own["prediction_cost"]:
        print(f"\nTo find what to use instead, run:\n{_with_all(context, labels, folder)}")


def _with_all(context: Context, labels: list[str], folder: Folder) -> str:
    """The same command, for more methods. In the same folder, so that its fits are reused."""
    kept = [
        label for label in labels if label not in DEFAULT_METHODS or context.info_name == "audit"
    ]
    given = context.params | {
        "methods": ",".join([*kept, ALL]),
        "out": folder.path,
        "overwrite": True,
    }
    words = context.command_path.split()
    for parameter in context.command.params:
        value, flag = given[str(parameter.name)], parameter.opts[0]
        if not flag.startswith("-"):
            words.append(str(value))
        elif value is True:
            words.append(flag)
        elif value is not None and value != parameter.default:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(each)]
    return shlex.join(words)
