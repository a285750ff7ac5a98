"""Does the spread of f shrink as the rows grow from 10 to 10,000?"""

import numpy as np
from harness import Study, at_rates, labels, main, with_test_rows

import ppl_compare as pc

ROWS = (10, 30, 100, 300, 1_000, 3_000, 10_000)
METHODS = {"hmc": {}, "meanfield": {}, "mixture": {}, "dropout": {}, **at_rates([0.1])}
# Not standardised, so that the prior is the same for every number of rows.
MODEL = pc.Model([20], standardize=False, likelihood={"noise_sd": 0.5})
POINTS = np.linspace(-1.8, 1.8, 37)


def wave(rows: int, seed: int) -> pc.Dataset:
    rng = np.random.default_rng([seed, rows])
    x = rng.uniform(-2, 2, with_test_rows(rows))
    return pc.Dataset(x, np.sin(1.5 * x) + 0.5 * rng.normal(size=len(x)))


def run(study: Study) -> None:
    rows = []
    for seed in study.seeds:
        data = {str(count): wave(count, seed) for count in (ROWS[:1] if study.quick else ROWS)}
        for row in study.grid(data, MODEL, METHODS, seeds=[seed], budget=900).itertuples():
            f = study.fit(row).functions(POINTS)
            error = f.mean(("chain", "draw")).squeeze() - np.sin(1.5 * POINTS)
            found = {
                "rows": int(row.dataset),
                "spread": float(f.std(("chain", "draw")).mean()),
                "error": float(np.sqrt((error**2).mean())),
                "drop_rate": row.drop_rate,
                "distance": row.distance,
            }
            rows.append({**labels(row), **found})
        study.write("contraction", rows)


if __name__ == "__main__":
    main(run)
