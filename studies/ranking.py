"""Which method should be used? All of them on eight real data sets, by fidelity, score and cost.

Each takes its defaults, with 50 ReLUs on split 0. Sets in the table are not run again.
"""

from typing import Annotated

import pandas as pd
import typer
from harness import Study, main

DATA = ("diabetes", "breast-cancer", "iris", "boston", "wine", "concrete", "energy", "digits")
METHODS = (
    "hmc", "dropout", "meanfield", "lowrank", "mixture", "map", "ensemble", "laplace", "langevin",
    "gp",
)  # fmt: skip
TOO_LARGE = {("digits", "gp")}
BUDGET = 300  # seconds
COLUMNS = (
    "dataset", "method", "grade", "converged", "verdict", "predictive_verdict",
    "calibration_verdict", "distance", "mass_covered", "log_likelihood", "rmse", "accuracy",
    "cpu_seconds",
)  # fmt: skip


def run(
    study: Study,
    again: Annotated[bool, typer.Option("--again", help="Start the table afresh.")] = False,
) -> None:
    path = study.results / "ranking.csv"
    pieces = [pd.read_csv(path)] if path.exists() and not again else []
    done = {name for piece in pieces for name in piece["dataset"]}
    methods = ("hmc", "dropout", "laplace", "langevin") if study.quick else METHODS
    for name in (name for name in DATA[: 1 if study.quick else None] if name not in done):
        own: dict[str, dict] = {each: {} for each in methods if (name, each) not in TOO_LARGE}
        table = study.grid(name, "mlp-10" if study.quick else "mlp-50", own, seeds=1, budget=BUDGET)
        pieces.append(table.reindex(columns=COLUMNS))
        study.write("ranking", pd.concat(pieces))


if __name__ == "__main__":
    main(run)
