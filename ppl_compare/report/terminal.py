"""The answers, a short table, and on request each reason."""

import io
from typing import TextIO

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ppl_compare.posterior.record import AUDITED, REFERENCE
from ppl_compare.report import findings, tables
from ppl_compare.report.answers import answers
from ppl_compare.report.tables import Summary

STYLES = {
    **dict.fromkeys(("faithful", "certified", "calibrated", "helps"), "green"),
    **dict.fromkeys(("inconclusive", "uncertified", "provisional"), "yellow"),
    **dict.fromkeys(("unfaithful", "miscalibrated", "hurts"), "red"),
}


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
    headings = ("column", "role", "kind", "missing", "values")
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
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


def first_screen(summary: Summary) -> str:
    print_summary(summary, file=(text := io.StringIO()))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_summary(summary: Summary, verbose: bool = False, file: TextIO | None = None) -> None:
    """The first screen. A run of several methods has their table; `verbose` adds the reasons."""
    console, table = _console(file), Table.grid(padding=(0, 1))
    table.add_column(style="bold", no_wrap=True)
    for question, verdict, text in answers(summary):
        word = f"{verdict}. " * bool(verdict), STYLES.get(verdict, "")
        table.add_row(question, Text.assemble(word, printable(text)))
    console.print(table)
    if verbose or "audit" not in summary or summary["methods"].keys() - {*AUDITED, REFERENCE}:
        _print_table(summary, int(console.width >= 90), file)
    if verbose:
        _print_reasons(summary, console)


def _print_table(summary: Summary, gap: int, file: TextIO | None) -> None:
    overview = tables.overview(summary).drop(columns="seconds")
    table = Table(
        "method", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, gap, 0, 0), show_edge=False
    )
    for heading in overview:
        table.add_column(heading, justify="left" if heading in tables.VERDICTS else "right")
    for method, *cells in overview.itertuples():
        table.add_row(method, *(Text(cell, STYLES.get(cell, "")) for cell in cells))
    _console(file, 200).print("", table)  # a verdict is never cut short to fit


def _print_reasons(summary: Summary, console: Console) -> None:
    small = [tables.KEY * (REFERENCE in summary["methods"]), findings.ONE_FIT]
    console.print(f"\n{' '.join([*small, findings.repeats(summary)]).strip()}\n", style="dim")
    for method in tables.ranked(summary):
        console.print(findings.in_plain_words(method, summary), style="bold")
        for subject, _, reason in findings.verdicts(method, summary):
            console.print(Padding(printable(f"{subject}: {reason}"), (0, 0, 0, 2), expand=False))
        console.print()
    for line in (*findings.of_uses(summary), *findings.of_audit(summary)):
        console.print(f"{printable(line)}\n")
    if verdict := (test := summary["mixture_test"])["verdict"]:
        console.print(f"Dropout's assumption about the weights: {verdict}.", style="bold")
        console.print(Padding(test["reason"], (0, 0, 1, 2), expand=False))
    for index, line in enumerate(findings.what_to_use(summary)):
        console.print(f"{printable(line)}\n", style="dim" if index else "bold")


def _console(file: TextIO | None = None, least: int = 80) -> Console:
    plain: dict = {"force_terminal": False, "force_jupyter": False} if file else {}
    console = Console(file=file, markup=False, highlight=False, emoji=False, **plain)
    console.width = max(min(console.width, 100), least)
    return console
