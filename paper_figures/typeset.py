"""Tables of text, as Markdown and as booktabs LaTeX."""

import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from internals import booktabs, signed


def write(path: Path, title: str, tables: Mapping[str, pd.DataFrame]) -> None:
    """PATH.md and PATH.tex, from tables by their captions."""
    parts = [markdown(signed(frame), " ".join(text.split())) for text, frame in tables.items()]
    pages = {".md": "\n".join([f"# {title}\n", *parts]), ".tex": booktabs(tables)}
    for suffix, text in pages.items():
        path.with_suffix(suffix).write_text(text, encoding="utf-8")


def with_margin(value: float, margin: float) -> str:
    """To the digit that the margin leaves in doubt."""
    if not margin > 0:
        return f"{value:.3g}"
    digits = max(0, -math.floor(math.log10(margin / 2)))
    return f"{value:.{digits}f} ± {margin:.{digits}f}"


def markdown(table: pd.DataFrame, caption: str) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return f"{caption}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
