"""A short table, and the verdict in plain words."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import tables
from ppl_compare.report.tables import Summary

STYLES = {"faithful": "green", "certified": "green", "unfaithful": "red"}


def printable(text: str) -> str:
    """On one line, and without the codes that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "�" for c in text)


def print_inspection(found: Summary) -> None:
    console = _console()
    facts = {**found["file"], "header_row": found["file"].get("header_row")}
    read = ", ".join(
        f"{key.replace('_', ' ')} {value!r}" for key, value in facts.items() if value is not None
    )
    console.print(f"{found['rows']:,} rows; {read}.")
    table = _table("column", "role", "kind", "missing", "values")
    for column in found["columns"]:
        cells = (column.get(key, "") for key in ("name", "role", "kind", "missing", "values"))
        table.add_row(*(Text(printable(str(cell))) for cell in cells))
    console.print(table)
    if found["task"] is None:
        console.print("Name the column to predict with --target, to see the task and the roles.")
        return
    detail = f"with the mean {tables.setting(found['target_mean'])}"
    if found["classes"]:
        detail = f"into {len(found['classes'])} classes"
    task = f"{found['task'].capitalize()} of {', '.join(found['targets'])}, {detail}"
    console.print(printable(f"{task}. The network has {found['network_inputs']:,} inputs."))


def print_summary(summary: Summary) -> None:
    console, (headings, rows) = _console(), tables.overview(summary)
    table = _table(*headings[:3])
    for heading in headings[3:]:
        table.add_column(heading, justify="right")
    for method, *cells in rows:
        words = (Text(word, STYLES.get(word, "yellow")) for word in cells[:2])
        table.add_row(method, *words, *cells[2:])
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
    for note in tables.advice(summary):
        console.print(f"{printable(note)}\n")
    if verdict := (test := summary["mixture_test"])["verdict"]:
        console.print(f"Dropout's assumption about the weights: {verdict}.", style="bold")
        console.print(Padding(test["reason"], (0, 0, 1, 2), expand=False))


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(max(console.width, 80), 100)
    return console


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
