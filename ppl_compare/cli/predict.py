"""ppl-compare predict"""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

from ppl_compare import progress
from ppl_compare.api.result import Result, load_run
from ppl_compare.cli import options as o
from ppl_compare.cli.status import say
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading
from ppl_compare.data.tables.writing import to_csv
from ppl_compare.errors import InputError, require_fraction
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.digits import rounded
from ppl_compare.report.tables import Summary
from ppl_compare.store.folder import Folder

RECOMMENDED = "recommended"
CONFORMAL = (
    "Conformal prediction mends the coverage of new rows that are like the run's held-out rows, on "
    "average over them. It does not mend the uncertainty about the function."
)
DEPENDENT = (
    " Those rows were held out by time or by group, so they are not exchangeable with new ones, "
    "and the promise is approximate."
)
REFERRED = (
    "{share:.0%} of the rows are referred. With 95% confidence, at most {risk} of the rest are "
    "wrong, if they are like the run's {rows:,} held-out rows."
)
NO_THRESHOLD = (
    "No threshold can promise an error rate of {risk} from {rows:,} held-out rows, so every row is "
    "referred; allow a larger risk, or hold out more rows."
)


@o.reads_tables(without=("ignore", "category"))
def predict(
    folder: o.RunFolder,
    file: Annotated[Path, Argument(metavar="FILE", help="A table with the input columns.")],
    method: Annotated[
        str | None, Option(metavar="NAME", help="A method, or recommended.  [default: hmc]")
    ] = None,
    level: Annotated[
        float, Option(metavar="P", help="The probability between lower and upper.")
    ] = 0.95,
    conformal: Annotated[
        bool, Option("--conformal", help="Size intervals, or sets of classes, on the test rows.")
    ] = False,
    by: Annotated[
        str | None, Option(metavar="COL", help="With --conformal, cover each value of a column.")
    ] = None,
    by_class: Annotated[
        bool, Option("--by-class", help="With --conformal, cover each class.")
    ] = False,
    refer: Annotated[
        float | None,
        Option(metavar="RISK", help="Mark rows to refer, so the rest err at most so often."),
    ] = None,
    error: Annotated[
        float | None, Option(metavar="SIZE", help="With --refer, how far off a number is an error.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy a column, such as an id; may repeat.")
    ] = None,
    **reading: Any,
) -> None:
    """Predict from a stored run: CSV on standard output, one row for each row of FILE."""
    summary, held_out = Folder(folder).read_summary(), None
    if method is None:
        has_choice = REFERENCE not in summary["methods"] and summary.get("recommendation", {}).get(
            "method"
        )
        method = RECOMMENDED if has_choice else REFERENCE
    if error is not None and refer is None:
        raise InputError("--error says what --refer counts as an error; give that too.")
    if method == RECOMMENDED and method not in summary["methods"]:
        method = _recommended(summary)
    posterior = Folder(folder).read_posterior(method)
    if (posterior.module or {}).get("cut") is not None:
        raise InputError("This run knows only its backbone's features; use to_torch(net=net).")
    if conformal or refer is not None:
        posterior, held_out = _with_held_out_rows(load_run(folder), method)
    elif not posterior.encoding.least:  # format 1 has the training range only in its rows
        with suppress(InputError):
            posterior = load_run(folder).posteriors[method]
    require_fraction("level", level)
    rule = posterior.referral(held_out, refer, error) if held_out and refer is not None else None
    rows = read_table(file, replace(Reading.of(**reading), every_row=True, keep=keep or ()))
    with progress.shown(), naming(file):
        kept = rows.cells[[*dict.fromkeys(map(rows.require, rows.reading.keep))]]
        sets: Any = {"conformal": held_out if conformal else None, "by": by, "by_class": by_class}
        table = rounded(posterior.predict(rows, level, **sets, refer=rule), posterior)
    dependent = DEPENDENT * (":" in summary["data"].get("split", ""))
    if conformal:
        say(CONFORMAL + dependent)
    if rule and held_out:
        facts = {
            "risk": f"{100 * (refer or 0):g}%",
            "rows": len(held_out),
            "share": table["refer"].mean(),
        }
        say((REFERRED + dependent if rule.share < 1 else NO_THRESHOLD).format(**facts))
    # A spreadsheet holds every number as a float.
    kept = kept.map(
        lambda cell: f"{cell:.0f}" if isinstance(cell, float) and not cell % 1 else cell
    )
    for name in kept.columns.intersection(table.columns):
        free = name
        while free in table or free in kept:
            free = f"input_{free}"
        kept = kept.rename(columns={name: free})
    to_csv(pd.concat([kept.reset_index(drop=True), table], axis=1), sys.stdout)


def _recommended(summary: Summary) -> str:
    found = summary.get("recommendation", {"method": None, "reason": "It is too old to hold one."})
    if found["method"] is None:
        raise InputError(
            f"This run recommends no method. {found['reason']} Name one with --method, or run with "
            "--methods all."
        )
    return found["method"]


def _with_held_out_rows(run: Result, method: str) -> tuple[Posterior, Dataset]:
    if run.test is None or "calibration" not in run.summary["methods"][method]:
        raise InputError(
            f"--conformal and --refer need test rows that {method} has not seen, and this run "
            "has none; run it again with --test."
        )
    return run.posteriors[method], run.test
