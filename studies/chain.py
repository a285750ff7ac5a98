"""From the Gaussian process to weight averaging, one approximation at a time, at each width.

The drop rate is the one that dropout tunes on validation rows, and every later step keeps it. All
distances are in the sds of that width's HMC, averaged over each region and then over the regions.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from harness import QUICK, Study, budget, main
from internals import by_quantity, sharing_the_machine, standardise, wasserstein

import ppl_compare as pc

WIDTHS = (5, 20, 50, 200, 1_000)
ONE_START_FROM = 1_000  # units; four restarts of each mixture would take hours there
FEW_DRAWS = 100
NOISE = 0.15  # the true one; left to learn it, the mixture calls all the data noise


def walk(reference: Path, tuned: Path, seconds: float, quick: bool) -> list[dict]:
    """`seconds` tells a reference from its continuation."""
    hmc, dropout = pc.load_posterior(reference), pc.load_posterior(tuned)
    model, seed, rate = hmc.model, hmc.record.seed, dropout.record.settings["drop_rate"]
    train, test = pc.published_split(pc.load_data("gap"), 0)
    options = {"drop_rate": rate, **(QUICK["other"] if quick else {})}
    if model.hidden[0] >= ONE_START_FROM:
        options["restarts"] = 1
    with sharing_the_machine():
        steps = {
            "process": pc.fit(model, train, "gp", seed=seed),
            "finite network": hmc,
            "mixture family": pc.fit(model, train, "mixture", seed=seed, **options),
            "approximate KL": pc.fit(model, train, "mixture", seed=seed, kl="large-k", **options),
            "σ = 0": dropout,
            "few draws": few(dropout, np.random.default_rng(seed)),
            "weight averaging": dropout.weight_average(),
        }
    regions = pc.Judge(hmc.with_rows(train), test).probes.values()
    values = {name: [fit.functions(x).to_numpy() for x in regions] for name, fit in steps.items()}

    def distance(first: str, second: str) -> float:
        return float(
            np.mean([*map(between, values[first], values[second], values["finite network"])])
        )

    return [
        {
            **{"width": model.hidden[0], "seed": seed, "step": name, "drop_rate": rate[-1]},
            **{"certified": hmc.converged, "converged": steps[name].converged},
            "added": distance(before, name) if before else np.nan,
            "from_hmc": distance("finite network", name),
            "from_process": distance("process", name),
            "floor": np.mean([between(f[:2], f[2:], f) for f in values["finite network"]]),
            "sigma": steps[name].record.settings.get("sigma", [np.nan])[-1],
        }
        for before, name in pairwise(["", *steps])
    ]


def few(dropout: pc.Posterior, rng: np.random.Generator) -> pc.Posterior:
    """Independent masks, as a user's T forward passes have."""
    return dropout.take(draws=rng.integers(dropout.shape[1], size=FEW_DRAWS))


def between(first: np.ndarray, second: np.ndarray, reference: np.ndarray) -> float:
    pair = (by_quantity(standardise(f, reference)[0]) for f in (first, second))
    return float(wasserstein(*pair).mean())


def run(study: Study) -> None:
    rows = []
    for width in WIDTHS[:1] if study.quick else WIDTHS:
        model = pc.Model([width], likelihood={"noise_sd": NOISE})
        table = study.grid("gap", model, {"hmc": {}, "dropout": {}}, budget=budget(model))
        jobs = [
            (study.path(hmc), study.path(dropout), hmc.seconds, study.quick)
            for hmc, dropout in (cells.itertuples() for _, cells in table.groupby("seed"))
        ]
        rows += [row for found in study.each(walk, jobs) for row in found]
        study.write("chain", pd.DataFrame(rows))


if __name__ == "__main__":
    main(run)
