"""Why is HMC behind its published score on wine?

The benchmark's model and three others, on all its splits. Wine holds repeated rows, so the test
rows that repeat a training row are also scored apart. The benchmark takes no choice from here.

Splits whose rows are in the table are not run again.
"""

import math
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from harness import Study, diagnostics, main

import ppl_compare as pc

SPLITS = range(20)
BUDGET = 180  # seconds
KEPT = ("split", "certified", "rmse", "log_likelihood")


def models(inputs: int, width: int) -> dict[str, pc.Model]:
    learned = {"weight_sd": "learned"}
    unit_variance = {"weight_sd": [math.sqrt(inputs), math.sqrt(width)]}
    return {
        "learned scales": pc.Model([width], prior=learned),
        "tanh, learned scales": pc.Model([width], activation="tanh", prior=learned),
        "default prior": pc.Model([width]),
        "N(0, 1) weights": pc.Model([width], prior=unit_variance),
    }


def repeated(train: pc.Dataset, test: pc.Dataset) -> np.ndarray:
    """Whether each test row is also a training row, in its inputs and its target."""
    known, asked = (map(tuple, np.column_stack([rows.x, rows.y])) for rows in (train, test))
    seen = set(known)
    return np.array([row in seen for row in asked])


def scores(fit: pc.Posterior, train: pc.Dataset, test: pc.Dataset) -> dict[str, Any]:
    def log_likelihood(chosen: np.ndarray) -> float | None:
        return fit.score(test.take(chosen))["log_likelihood"] if chosen.any() else None

    repeats = repeated(train, test)
    return {
        "repeated_share": repeats.mean(),
        "log_likelihood_repeated": log_likelihood(repeats),
        "log_likelihood_new": log_likelihood(~repeats),
        "noise_sd": np.median(fit.noise()),
    }


def some_splits(study: Study, name: str, model: pc.Model, splits: list[int]) -> pd.DataFrame:
    data = pc.load_data(name)
    cells = study.grid(name, model, {"hmc": {}}, splits=splits, seeds=1, budget=BUDGET)
    rows = []
    for cell in cells.itertuples():
        fit = study.fit(cell)
        kept = {column: getattr(cell, column) for column in KEPT}
        rows.append(
            {**kept, **scores(fit, *pc.published_split(data, cell.split)), **diagnostics(fit)}
        )
    return pd.DataFrame(rows)


def run(
    study: Study,
    again: Annotated[bool, typer.Option("--again", help="Start the table afresh.")] = False,
) -> None:
    name, width, splits = ("diabetes", 2, [0]) if study.quick else ("wine", 50, SPLITS)
    path = study.results / "wine.csv"
    pieces = [pd.read_csv(path)] if path.exists() and not again else []
    done = {(row.model, row.split) for piece in pieces for row in piece.itertuples()}
    for label, model in models(pc.load_data(name).x.shape[1], width).items():
        for some in study.batches([split for split in splits if (label, split) not in done]):
            piece = some_splits(study, name, model, some)
            piece.insert(0, "model", label)
            pieces.append(piece)
            study.write("wine", pd.concat(pieces))


if __name__ == "__main__":
    main(run)
