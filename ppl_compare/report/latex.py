"""The verdicts and scores as a booktabs table."""

import pandas as pd

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import tables
from ppl_compare.report.tables import Summary

COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"\\{command}{{}}" for mark, command in COMMANDS.items()}
)


def escaped(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)


def table(summary: Summary) -> str:
    headings, rows = tables.overview(summary)
    frame = pd.DataFrame(rows, columns=headings).map(escaped)
    frame["method"] = [escaped(tables.title(name)) for name in summary["methods"]]
    data = summary["data"]
    caption = f"{data['task'].capitalize()} of {', '.join(data['targets'])} in {data['name']}."
    if REFERENCE in summary["methods"]:
        caption += " Distance is from HMC, in its sds, in the worst region."
    columns = "lll" + "r" * (len(headings) - 3)
    styler = frame.style.hide(axis="index")
    return styler.to_latex(hrules=True, column_format=columns, caption=escaped(caption))
