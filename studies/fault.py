"""Whose fault is dropout's distance from HMC: its tuning, its objective, or its family?

Tuned dropout is set beside the best rate in hindsight, the whole family on its true ELBO, and the
family's best case, which is fitted straight to the functions of half of HMC's chains and judged
by the other half.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Study, at_rates, labels, main, verdict_columns

import ppl_compare as pc
from ppl_compare.data.dataset import published_split
from ppl_compare.data.probes import make_probes
from ppl_compare.evidence.judge import Judge
from ppl_compare.evidence.verdict import TOLERANCE
from ppl_compare.methods.best_case import best_cases
from ppl_compare.methods.dropout import RATES
from ppl_compare.methods.enumeration import every_mask
from ppl_compare.seeds import generator

DATA = ("gap", "diabetes", "boston")
METHODS: dict[str, dict] = {
    "hmc": {},
    "dropout": {},
    "mixture": {},
}
MOVED = 0.25  # sds of each input, to points that the best case was not fitted at


def best_case(path: Path, row: dict, seconds: float, drop_inputs: bool, steps: int) -> list[dict]:
    """`seconds` tells a reference from its continuation."""
    reference, seed = pc.load_posterior(path), row["seed"]
    train, test = published_split(pc.load_data(row["dataset"]), 0)
    probes, rng = make_probes(reference.encoding, train.x, test.x, seed), generator(seed, "moved")
    step = MOVED * train.x.std(axis=0)
    moved = {name: x + step * rng.normal(size=x.shape) for name, x in probes.items()}
    half, other = (
        replace(reference, draws={name: v[chains] for name, v in reference.draws.items()})
        for chains in (slice(2), slice(2, None))
    )
    judges = [Judge(other, each, probes["test"], TOLERANCE, seed) for each in (probes, moved)]
    rows = []
    members = best_cases(half, probes, seed=seed, drop_inputs=drop_inputs, steps=steps)
    for restart, member in enumerate(members):
        found, elsewhere = (judge.judge(member).summary() for judge in judges)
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


def enumerated(dropout: pc.Posterior, x: np.ndarray) -> dict[str, float]:
    """The sampled mean and variance of f against the exact ones, in standard errors."""
    listed, chance = every_mask(dropout)
    exact, sampled = (each.functions(x).to_numpy()[0, ..., 0] for each in (listed, dropout))
    centre, found = chance @ exact, {"masks": float(len(chance))}
    for name, power in (("mean", 1), ("variance", 2)):
        each = (exact - centre) ** power
        error = np.sqrt(chance @ (each - chance @ each) ** 2 / len(sampled))
        gap = ((sampled - centre) ** power).mean(axis=0) - chance @ each
        found[f"{name}_largest_z"] = float(np.abs(gap / error)[error > 1e-12].max())
    return found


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

    small = study.grid("gap", pc.Model([6, 6]), at_rates([0.2] if study.quick else [0.02, 0.2]))
    x = np.linspace(-3, 3, 25)
    rows = [{**labels(row), **enumerated(study.fit(row), x)} for row in small.itertuples()]
    study.write("enumeration", pd.DataFrame(rows).drop(columns="certified"))


if __name__ == "__main__":
    main(run)
