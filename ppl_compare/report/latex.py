"""The verdicts and scores as a booktabs table."""

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import tables
from ppl_compare.report.grid_tables import BEST, LABELS, is_best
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
SYMBOLS = str.maketrans({"±": r"$\pm$", "−": "$-$", "ε": r"$\varepsilon$", "°": r"$^\circ$"})
PAGE_ROWS = 45  # a longer table needs the package longtable
WRAPPED_FROM, PAGE_WIDTH, PADDING = 36, 128, 1.6  # characters; the page is 6.75 inches wide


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


def booktabs(captioned: Mapping[str, pd.DataFrame]) -> str:
    """Tables of text, by their captions."""
    # A float would be placed between the pages of a long table, so its neighbours do not float.
    long = any(len(frame) > PAGE_ROWS for frame in captioned.values())
    return "\n".join(
        _booktabs(part, "The same, continued." if index else caption, long)
        for caption, frame in captioned.items()
        for index, part in enumerate(_within_the_page(signed(frame)))
    )


def _within_the_page(table: pd.DataFrame) -> list[pd.DataFrame]:
    """In two halves if it is too wide, each with the columns that name the rows."""
    cells = (min(table[name].str.len().max(), WRAPPED_FROM) for name in table)
    widths = pd.Series(map(max, cells, map(len, table)), table.columns) + PADDING
    labels = [name for name in table if name in LABELS] or [table.columns[0]]
    if widths.sum() <= PAGE_WIDTH or len(rest := widths.drop(labels)) < 2:
        return [table]
    first = max(1, int((rest.cumsum() <= rest.sum() / 2).sum()))
    return [table[[*labels, *part]] for part in (rest.index[:first], rest.index[first:])]


def _booktabs(table: pd.DataFrame, caption: str, long: bool) -> str:
    columns = "".join(_alignment(table[name]) for name in table)
    text = (
        table.apply(lambda cells: cells.map(partial(_cell, cells.name)))
        .rename(columns=_tex)
        .style.hide(axis="index")
        .to_latex(
            hrules=True,
            caption=_tex(caption),
            column_format=columns,
            environment="longtable" if long else "table*",
        )
    )
    small = r"\scriptsize\setlength{\tabcolsep}{3pt}"
    if long:
        return f"{{{small}\\setlength{{\\LTcapwidth}}{{\\textwidth}}\n{text}}}\n"
    return text.replace(r"\begin{tabular}", f"\\centering{small}\n\\begin{{tabular}}")


def _cell(heading: str, text: str) -> str:
    bold = is_best(heading, text)
    return rf"\textbf{{\boldmath {_tex(text.removesuffix(BEST))}}}" if bold else _tex(text)


def _alignment(cells: pd.Series) -> str:
    if cells.str.len().max() > WRAPPED_FROM:
        return r"p{0.3\textwidth}"
    return "r" if cells.str.fullmatch(r"[−\d.,± ()*]*").all() else "l"


def signed(table: pd.DataFrame) -> pd.DataFrame:
    return table.fillna("").map(lambda cell: re.sub(r"(?<!\w)-(?=\d)", "−", str(cell)))


def _tex(text: str) -> str:
    # After the end of a row, LaTeX would read a leading bracket or star as an argument.
    return re.sub(r"^(?=[\[*])", "{}", escaped(text).translate(SYMBOLS))
