"""Uncertainty between two clusters, with and without dropped inputs.

The design follows Foong, Burt, Li and Turner (2020): two tight clusters in the plane, and the
line through both.
"""

import numpy as np
import pandas as pd
from harness import Study, at_rates, labels, main, with_test_rows

import ppl_compare as pc

METHODS = {
    "hmc": {},
    "meanfield": {},
    "dropout": {},
    "dropout with inputs": {"method": "dropout", "drop_inputs": True},
    **at_rates([0.05]),
    **at_rates([0.05], drop_inputs=True),
}
POSITIONS = np.linspace(-2, 2, 41)  # the clusters lie at ±1


def clusters(seed: int) -> pc.Dataset:
    rng, rows = np.random.default_rng(seed), with_test_rows(100)
    x = np.where(np.arange(rows) % 2, 1, -1)[:, None] + 0.1 * rng.normal(size=(rows, 2))
    return pc.Dataset(x, np.sin(x.sum(axis=1) / 2) + 0.1 * rng.normal(size=rows))


def run(study: Study) -> None:
    model = pc.Model([4 if study.quick else 50], standardize=False, likelihood={"noise_sd": 0.1})
    line, tables = np.column_stack([POSITIONS, POSITIONS]), []
    for seed in study.seeds:
        for row in study.grid(
            {"clusters": clusters(seed)}, model, METHODS, seeds=[seed]
        ).itertuples():
            sd = study.fit(row).functions(line).std(("chain", "draw")).squeeze()
            found = {"drop_rate": row.drop_rate, "position": POSITIONS, "sd": sd}
            tables.append(pd.DataFrame({**labels(row), **found}))
    study.write("between", pd.concat(tables).drop(columns=["dataset", "model"]))


if __name__ == "__main__":
    main(run)
