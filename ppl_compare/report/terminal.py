"""A short table, and the verdict in plain words."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ppl_compare.methods import REFERENCE
from ppl_compare.report import tables
from ppl_compare.report.tables import Summary, number

STYLES = {"faithful": "green", "certified": "green", "unfaithful": "red"}
COLUMNS = {"log_likelihood": "log-lik", "rmse": "RMSE", "accuracy": "accuracy"}


def print_summary(summary: Summary) -> None:
    console = Console(markup=False, highlight=False)
    console.width = min(max(console.width, 80), 100)
    scores = [key for key in COLUMNS if key in tables.scores_present(summary)]
    table = Table(
        "method",
        "functions",
        "predictions",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        padding=(0, 1, 0, 0),
    )
    for heading in ("distance", *(COLUMNS[key] for key in scores), "seconds"):
        table.add_column(heading, justify="right")
    for method, entry in summary["methods"].items():
        words = [entry["verdict"], entry["predictive_verdict"]]
        if method == REFERENCE:
            words = ["certified" if summary["reference"]["certified"] else "uncertified", ""]
        table.add_row(
            method,
            *(Text(word, STYLES.get(word, "yellow")) for word in words),
            number(max(entry["distance"].values(), default=None), 2),
            *(number(entry[key]) for key in scores),
            f"{entry['seconds']:.0f}",
        )
    console.print(table)
    if REFERENCE in summary["methods"]:
        console.print(
            "Distance is from HMC, in its sds, in the worst region; HMC's own is the floor.\n",
            style="dim",
        )
        if not summary["reference"]["certified"]:
            console.print(f"HMC: {summary['reference']['status']}\n")
    for method, entry in tables.approximations(summary).items():
        console.print(tables.in_plain_words(method, entry), style="bold")
        for reason in dict.fromkeys((entry["reason"], entry["predictive_reason"])):
            console.print(Padding(reason, (0, 0, 0, 2), expand=False))
        console.print()
    if verdict := (test := summary["mixture_test"])["verdict"]:
        console.print(f"Dropout's assumption about the weights: {verdict}.", style="bold")
        console.print(Padding(test["reason"], (0, 0, 1, 2), expand=False))
