"""Redraw every figure, and their index, from the tables in studies/results. Nothing is fitted.

Each draw_NAME.py has a CAPTION, and a function `draw` of the tables of studies/NAME.py. It may
also have `write`, which gives the text of further files by their names.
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
    tables = [pd.read_csv(path) for path in sorted(results.glob(f"{name}*.csv"))]
    written = module.write(*tables) if hasattr(module, "write") else {}
    for file, text in written.items():
        (folder / file).write_text(text, encoding="utf-8")
    links = ", ".join([f"[PDF]({name}.pdf)", *(f"[{file}]({file})" for file in written)])
    with look.styled():
        figure = module.draw(*tables)
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
        figure.savefig(folder / f"{name}.png")
    caption, title = " ".join(module.CAPTION.split()), (module.__doc__ or name).rstrip(".")
    return (
        f"## {title}\n\n![{title}]({name}.png)\n\n{caption}\n\n"
        f"{links}, from `python studies/{name}.py`.\n"
    )


def entries() -> Iterator[str]:
    for name in names():
        if (RESULTS / f"{name}.csv").exists():
            yield redraw(name, RESULTS, HERE)
        else:
            print(f"There is no table for {name}; run python studies/{name}.py.")


if __name__ == "__main__":
    (HERE / "README.md").write_text("\n".join([INTRODUCTION, *entries()]), encoding="utf-8")
