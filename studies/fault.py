"""Where does dropout's distance from HMC come from: its tuning, its objective, or its family?

Tuned dropout is set beside the best rate in hindsight, the whole family on its true ELBO, and the
family's best case, which is fitted straight to the functions of half of HMC's chains and judged
by the other half.
"""

from pathlib import Path

import pandas as pd
from best_case import best_cases
from harness import RATES, Study, at_rates, labels, main, verdict_columns
from internals import generator, halves, judging, make_probes

import ppl_compare as pc

DATA = ("gap", "diabetes", "boston")
METHODS: dict[str, dict] = {
    "hmc": {},
    "dropout": {},
    "mixture": {},
}
MOVED = 0.25  # sds of each input, to points that the best case was not fitted at


def best_case(path: Path, row: dict, seconds: float, drop_inputs: bool, steps: int) -> list[dict]:
    """`seconds` tells a reference from its continuation."""
    train, test = pc.published_split(pc.load_data(row["dataset"]), 0)
    reference, seed = pc.load_posterior(path, train), row["seed"]
    half, other = halves(reference)
    probes = make_probes(reference.encoding, train.x, test.x, seed)
    usual = judging(other, test, probes, seed).entry
    step, rng = MOVED * train.x.std(axis=0), generator(seed, "moved")
    moved = {name: x + step * rng.normal(size=x.shape) for name, x in probes.items()}
    at_moved_points = judging(other, None, moved, seed).entry
    rows = []
    members = best_cases(half, probes, seed=seed, drop_inputs=drop_inputs, steps=steps)
    for restart, member in enumerate(members):
        found, elsewhere = usual(member), at_moved_points(member)
        rows.append(
            {
                **row,
                "method": "best case with inputs" if drop_inputs else "best case",
                "converged": None,
                "restart": restart,
                "verdict": found["verdict"],
                "predictive_verdict": found["predictive_verdict"],
                "distance": max(found["distance"].values()),
                "distance_elsewhere": max(elsewhere["distance"].values()),
                "drop_rate": member.record.settings["drop_rate"][-1],
                **{f"distance_{region}": value for region, value in found["distance"].items()},
            }
        )
    return rows


def run(study: Study) -> None:
    data, model, rates = (
        (DATA[:1], pc.Model([5]), RATES[4:5]) if study.quick else (DATA, "mlp-50", RATES)
    )
    table = study.grid(data, model, METHODS | at_rates(rates))
    jobs = [
        (study.path(row), labels(row), row.seconds, drop_inputs, 5 if study.quick else 3_000)
        for row in table.query("method == 'hmc'").itertuples()
        for drop_inputs in ([False] if study.quick else [False, True])
    ]
    best = [row for rows in study.each(best_case, jobs) for row in rows]
    study.write("fault", pd.concat([verdict_columns(table), pd.DataFrame(best)]))


if __name__ == "__main__":
    main(run)
