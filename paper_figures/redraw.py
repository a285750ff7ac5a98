"""Redraw every figure and table, and their index, from studies/results. Nothing is fitted.

Each draw_NAME.py has a CAPTION, and a function `draw` of the results of studies/NAME.py. It may
also have `tables` of the same results, which gives tables by their captions.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

# The figures draw with the studies' own code: their images, their series, their world.
sys.path.append(str(Path(__file__).resolve().parents[1] / "studies"))

import look
import pandas as pd
import typeset

from ppl_compare import InputError

HERE = Path(__file__).resolve().parent
RESULTS = HERE.parent / "studies" / "results"
INTRODUCTION = """# Figures

`make figures` redraws these, their tables and this page from `studies/results`, and fits nothing.
Those that show observations load them from the [named data](../docs/reference/data.md#public-sets).
The PDFs are 3.25 or 6.75 inches wide, with embedded fonts. The LaTeX needs booktabs and longtable.

The paper's claims, each as a number over seeds: [Markdown](claims.md), [LaTeX](claims.tex).
"""
CLAIMS = """The claims of Gal and Ghahramani (2016) as numbers: the mean over seeds with its 95%
interval, and the seeds for which each held. The paper read its claims from plots, so the bounds are
ours, as are the controls."""


def names() -> list[str]:
    return sorted(path.stem.removeprefix("draw_") for path in HERE.glob("draw_*.py"))


def redraw(name: str, results: Path, folder: Path) -> None:
    """Write NAME.pdf and NAME.png, and any NAME.md and NAME.tex."""
    module = _module(name)
    paths, others = sorted(results.glob(f"{name}*.csv")), {*names()} - {name}
    tables = [pd.read_csv(path) for path in paths if path.stem not in others]
    if hasattr(module, "tables"):
        typeset.write(folder / name, _title(module), module.tables(*tables))
    with look.paper():
        figure = module.draw(*tables)
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
        figure.savefig(folder / f"{name}.png")


def entry(name: str) -> str:
    module = _module(name)
    caption, title = " ".join(module.CAPTION.split()), _title(module)
    tables = f", [table]({name}.md), [LaTeX]({name}.tex)" * hasattr(module, "tables")
    return (
        f"## {title}\n\n![{title}]({name}.png)\n\n{caption}\n\n"
        f"[PDF]({name}.pdf){tables}, from `python studies/{name}.py`.\n"
    )


def write_claims(results: Path, folder: Path) -> None:
    found = [pd.read_csv(path) for path in sorted(results.glob("claims_*.csv"))]
    rows = [
        {
            **{name: row[name] for name in ("claim", "measure", "needs")},
            "found": typeset.with_margin(row["mean"], row["margin"]),
            "held": "{held} of {seeds}".format(**row),
        }
        for table in found
        for row in table.to_dict("records")
    ]
    if rows:
        typeset.write(folder / "claims", "The paper's claims", {CLAIMS: pd.DataFrame(rows)})


def main(results: Path = RESULTS, folder: Path = HERE) -> str | None:
    """Says what could not be redrawn, after doing the rest."""
    entries, faults = [], []
    for name in names():
        if not (results / f"{name}.csv").exists():
            print(f"There are no results for {name}; run python studies/{name}.py.")
            continue
        entries.append(entry(name))
        try:
            redraw(name, results, folder)
        except InputError as error:
            faults.append(f"The figure {name} is left as it was. {error}")
    write_claims(results, folder)
    (folder / "README.md").write_text("\n".join([INTRODUCTION, *entries]), encoding="utf-8")
    return "\n".join(faults) or None


def _module(name: str) -> Any:
    return importlib.import_module(f"draw_{name}")


def _title(module: Any) -> str:
    return module.__doc__.rstrip(".")


if __name__ == "__main__":
    sys.exit(main())
