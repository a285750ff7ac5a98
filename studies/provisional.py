"""How often does a provisional reference convict a method that a certified one would not?

On problems that do certify, one pool of chains is stopped at several lengths, and each time judges
the same methods as the certified reference. Most are the draws of that reference, spoilt by just
less than the tolerance, for those are the ones at risk. Narrow networks have several modes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from faults import Draws, moved
from harness import Study, main
from internals import (
    TOLERANCE,
    generator,
    judging,
    make_probes,
    pools,
    sharing_the_machine,
    tabulated,
)

import ppl_compare as pc

# The data, the model, and how many seeds to try. Those that are not certified are left out.
PROBLEMS: list[tuple[str, Any, int]] = [
    ("gap", "mlp-50", 1),
    ("gap", "mlp-50-learned", 1),
    ("diabetes", "mlp-50", 1),
    ("boston", "mlp-50", 1),
    ("concrete", "mlp-50", 1),
    ("wine", "mlp-50", 1),
    ("gap", "mlp-50-tanh", 1),
    ("moons", "mlp-50", 1),
    ("iris", "mlp-10", 1),
    ("diabetes", 2, 1),
    ("gap", 3, 2),
    ("gap", 5, 2),
    ("moons", 3, 2),
]
NARROW_DRAWS = 6_000  # a chain; by then a narrow network's chains have mixed, or never will
STOPS = (
    128,
    192,
    256,
    320,
    384,
)  # draws, from the fewest that have a grade; each doubles the steps
SPOILT = {
    "true": (0.0, 1.0),
    "narrow by 0.18": (0.0, 0.82),
    "wide by 0.18": (0.0, 1.18),
    "shifted by 0.18": (0.18, 1.0),
    "narrow by 0.8": (0.0, 0.2),
    "shifted by 2": (2.0, 1.0),
}
MOST_DRAWS = 2_000
FIRST_SEED = 100  # one on which nothing was tuned


def controls(reference: pc.Posterior, probes: dict, seed: int) -> dict[str, pc.Posterior]:
    x = np.concatenate([*probes.values()])
    region = np.repeat([*probes], [len(points) for points in probes.values()])
    parameters = {key: values[:, 0] for key, values in reference.likelihood_parameters().items()}
    source = Draws(np.concatenate(reference.judged_at(x)), parameters, region, generator(seed))
    source = source.take(np.arange(0, len(source.f), -(-len(source.f) // MOST_DRAWS)))
    mirrored, found = source.f.shape[-1] < reference.likelihood.outputs, {}  # two classes' logits
    for name, (shift, ratio) in SPOILT.items():
        f = moved(source, shift, ratio).f
        found[name] = tabulated(
            np.dstack([f, -f]) if mirrored else f, x, reference, source.parameters
        )
    return found


def trial(labels: dict[str, Any], path: Path, stops: tuple[int, ...]) -> list[dict]:
    train, test = pc.published_split(pc.load_data(labels["dataset"]), 0)
    seed, rows = labels["seed"], []
    with sharing_the_machine():
        reference = pc.load_posterior(path, train=train)
        test = reference.encoding.align(test)
        probes = make_probes(reference.encoding, train.x, test.x, seed)
        methods = controls(reference, probes, seed)
        check = judging(reference, test, probes, seed)
        truth = {name: check.entry(each, only_fidelity=True) for name, each in methods.items()}
        for pool in pools(reference, probes, seed, stops):
            check = judging(pool, test, probes, seed)
            assert check.setting.fidelity is not None
            drift = check.setting.fidelity.functions.drift
            for name, each in methods.items():
                entry = check.entry(each, only_fidelity=True)
                excess = (
                    (low - TOLERANCE) / (entry["floor"][region] + drift[region])
                    for region, (low, _) in entry["distance_interval"].items()
                )
                settings = pool.record.settings
                rows.append(
                    labels
                    | {"steps": settings["warm_up"] + settings["draws"], "method": name}
                    | {key: entry[key] for key in ("verdict", "predictive_verdict")}
                    | {
                        f"certified_{key}": truth[name][key]
                        for key in ("verdict", "predictive_verdict")
                    }
                    | {
                        "distance": max(entry["distance"].values()),
                        "certified_distance": max(truth[name]["distance"].values()),
                        "floor": max(entry["floor"].values()),
                        "drift": max(drift.values()),
                        "margin_to_convict": max(excess),
                    }
                )
    return rows


def run(study: Study, first_seed: int = FIRST_SEED) -> None:
    jobs = []
    for data, model, seeds in [("diabetes", 2, 1)] if study.quick else PROBLEMS:
        narrow = isinstance(model, int)
        name, options = (f"{model} units", {"draws": NARROW_DRAWS}) if narrow else (model, {})
        models = {name: pc.Model([model]) if narrow else pc.Model.load(str(name))}
        fits = study.grid(
            [data], models, {"hmc": options}, seeds=range(first_seed, first_seed + seeds)
        )
        for row in fits[fits["certified"].astype(bool) | study.quick].itertuples():
            labels = {"dataset": data, "model": name, "seed": row.seed}
            jobs.append((labels, study.path(row), STOPS[: 1 if study.quick else None]))
    found = study.each(trial, jobs)
    study.write("provisional", pd.DataFrame([row for rows in found for row in rows]))


if __name__ == "__main__":
    main(run)
