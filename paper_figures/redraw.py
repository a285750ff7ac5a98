"""Redraw every figure, and their index, from the tables in studies/results. Nothing is fitted.

Each draw_NAME.py has a CAPTION, and a function `draw` of the tables of studies/NAME.py.
"""

import importlib
from collections.abc import Iterator
from pathlib import Path

import look
import pandas as pd

HERE = Path(__file__).resolve().parent
RESULTS = HERE.parent / "studies" / "results"
INTRODUCTION = """# Figures

`make figures` redraws these, and this page, from the tables in `studies/results`.
"""


def names() -> list[str]:
    return sorted(path.stem.removeprefix("draw_") for path in HERE.glob("draw_*.py"))


def redraw(name: str, results: Path, folder: Path) -> str:
    """Write NAME.pdf and NAME.png, and give the entry for the index."""
    module = importlib.import_module(f"draw_{name}")
    tables = (pd.read_csv(path) for path in sorted(results.glob(f"{name}*.csv")))
    with look.styled():
        figure = module.draw(*tables)
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
        figure.savefig(folder / f"{name}.png")
    caption, title = " ".join(module.CAPTION.split()), (module.__doc__ or name).rstrip(".")
    return (
        f"## {title}\n\n![{title}]({name}.png)\n\n{caption}\n\n"
        f"[PDF]({name}.pdf), from `python studies/{name}.py`.\n"
    )


def entries() -> Iterator[str]:
    for name in names():
        if (RESULTS / f"{name}.csv").exists():
            yield redraw(name, RESULTS, HERE)
        else:
            print(f"There is no table for {name}; run python studies/{name}.py.")


if __name__ == "__main__":
    (HERE / "README.md").write_text("\n".join([INTRODUCTION, *entries()]), encoding="utf-8")
