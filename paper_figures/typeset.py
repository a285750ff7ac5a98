"""Tables of text, as Markdown and as booktabs LaTeX."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from internals import escaped

SYMBOLS = str.maketrans({"±": r"$\pm$", "−": "$-$", "ε": r"$\varepsilon$", "°": r"$^\circ$"})
PAGE_ROWS = 45  # a longer table needs the package longtable
WRAPPED_FROM = 36  # characters


def write(path: Path, title: str, tables: Mapping[str, pd.DataFrame]) -> None:
    """PATH.md and PATH.tex, from tables by their captions."""
    captioned = [(_signed(frame), " ".join(text.split())) for text, frame in tables.items()]
    # A float would be placed between the pages of a long table, so its neighbours do not float.
    long = any(len(frame) > PAGE_ROWS for frame in tables.values())
    pages = {
        ".md": [f"# {title}\n", *(markdown(*each) for each in captioned)],
        ".tex": [latex(*each, long=long) for each in captioned],
    }
    for suffix, parts in pages.items():
        path.with_suffix(suffix).write_text("\n".join(parts), encoding="utf-8")


def with_margin(value: float, margin: float) -> str:
    """To the digit that the margin leaves in doubt."""
    if not margin > 0:
        return f"{value:.3g}"
    digits = max(0, -math.floor(math.log10(margin / 2)))
    return f"{value:.{digits}f} ± {margin:.{digits}f}"


def markdown(table: pd.DataFrame, caption: str) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return f"{caption}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: pd.DataFrame, caption: str, *, long: bool = False) -> str:
    columns = "".join(_alignment(table[name]) for name in table)
    text = (
        table.map(_tex)
        .rename(columns=_tex)
        .style.hide(axis="index")
        .to_latex(
            hrules=True,
            caption=_tex(caption),
            column_format=columns,
            environment="longtable" if long else "table*",
        )
    )
    small = r"\scriptsize\setlength{\tabcolsep}{4pt}"
    if long:
        return f"{{{small}\\setlength{{\\LTcapwidth}}{{\\textwidth}}\n{text}}}\n"
    return text.replace(r"\begin{tabular}", f"\\centering{small}\n\\begin{{tabular}}")


def _alignment(cells: pd.Series) -> str:
    if cells.str.len().max() > WRAPPED_FROM:
        return r"p{0.3\textwidth}"
    return "r" if cells.str.fullmatch(r"[−\d.,± ]*").all() else "l"


def _signed(table: pd.DataFrame) -> pd.DataFrame:
    return table.fillna("").map(lambda cell: re.sub(r"(?<!\w)-(?=\d)", "−", str(cell)))


def _tex(text: str) -> str:
    return escaped(text).translate(SYMBOLS)
