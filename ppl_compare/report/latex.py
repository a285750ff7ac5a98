"""The verdicts and scores as a booktabs table."""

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
    overview = tables.overview(summary)
    frame = overview.rename(index=tables.title).reset_index().map(escaped)
    data = summary["data"]
    caption = f"{data['task'].capitalize()} of {', '.join(data['targets'])} in {data['name']}."
    if REFERENCE in summary["methods"]:
        caption += f" {tables.KEY}"
    columns = "l" + "".join("l" if name in tables.VERDICTS else "r" for name in overview)
    styler = frame.style.hide(axis="index")
    return styler.to_latex(hrules=True, column_format=columns, caption=escaped(caption))
