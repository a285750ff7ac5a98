"""Simulation-based calibration of HMC through each of its paths, and under each likelihood.

The truth is drawn by the model's own NumPyro program. Every replicate counts, certified or not. The
last path fits a prior that is too narrow, to show that the test can fail.
"""

import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from harness import Study, main
from internals import after_warm_up, generator, log_likelihoods, of_weights, sharing_the_machine
from scipy.stats import chisquare

import ppl_compare as pc

ROWS, REPLICATES, DRAWS = 20, 100, 100  # the last in each of four chains
RANKED, BINS, ALPHA = 19, 5, 0.01  # the level is shared among a path's quantities
POINTS = {"f at the data": 1.0, "f between": 0.0, "f beyond": 3.0}
NOISE = {"noise_sd": 0.3}
CONTROL = "control: a wrong prior"
PATHS: dict[str, dict[str, Any]] = {
    "one fused call, damped": {},
    "learned scales": {"prior": {"weight_sd": "learned"}, "likelihood": NOISE},
    "two layers, no kernels": {"hidden": [4, 4], "likelihood": NOISE},
    "whitened regression": {"hidden": []},
    "halved steps": {},
    "a restarted chain": {},
    "categorical": {"likelihood": {"kind": "categorical"}},
    **{
        kind: {"likelihood": {"kind": kind}, "prior": {"weight_sd": 0.7, "bias_sd": 0.7}}
        for kind in (
            "heteroscedastic",
            "student-t",
            "log-normal",
            "poisson",
            "negative-binomial",
            "bernoulli",
        )
    },
    CONTROL: {},
}


def too_long_a_step(state: Any) -> Any:
    return replace(state, adaptation=replace(state.adaptation, step=2.5 * state.adaptation.step))


def with_a_frozen_chain(state: Any) -> Any:
    sunk = state.chains[0]._replace(energy=state.chains[0].energy - np.float32(100))
    return replace(state, chains=(sunk, *state.chains[1:]))


FORCED = {"halved steps": too_long_a_step, "a restarted chain": with_a_frozen_chain}


def simulated(model: pc.Model, rng: np.random.Generator) -> tuple[dict, pc.Dataset]:
    """Rows that cannot be fitted, as with one class only, are drawn again; ranks stay even."""
    from numpyro import handlers

    x = rng.uniform(0.5, 1.5, (ROWS, 1)) * rng.choice([-1, 1], (ROWS, 1))
    kind = model.likelihood.kind
    stand_in = np.arange(ROWS) % 2 + (0.5 if kind == "log-normal" else 0)
    task = "classification" if kind in ("categorical", "bernoulli") else "regression"
    program = pc.Joint(model, pc.Dataset(x, stand_in, task=task)).numpyro_model
    while True:
        sites = handlers.trace(handlers.seed(program, int(rng.integers(2**31)))).get_trace(x)
        truth = {name: np.asarray(site["value"]) for name, site in sites.items()}
        if np.ptp(y := truth["y"].ravel()) > 0:
            with suppress(pc.InputError):
                pc.Joint(model, data := pc.Dataset(x, y, task=task))
                return truth, data


def replicate(path: str, seed: int, draws: int) -> dict[str, Any]:
    model = pc.Model(**{"hidden": [16], "standardize": False, **PATHS[path]})
    forced = after_warm_up(FORCED[path]) if path in FORCED else nullcontext()
    with sharing_the_machine(), forced, warnings.catch_warnings(action="ignore"):
        truth, data = simulated(model, generator(seed, path))
        if path == CONTROL:
            model = pc.Model([16], standardize=False, prior={"weight_sd": 0.5, "bias_sd": 0.5})
        points = np.array([*POINTS.values()])[:, None]
        fit = pc.fit(model, data, "hmc", seed=seed, draws=draws, probes=points)
    both = {
        name: np.concatenate([truth[name][None], *values])[None]
        for name, values in fit.draws.items()
    }
    f = of_weights(model, data, both).judged_at(points)[0, :, :, 0]
    values = dict(zip(POINTS, f.T, strict=True)) | {"log-likelihood": log_likelihoods(fit, both)[0]}
    values |= {name: both[name][0, :, 0] for name in fit.likelihood.priors}
    values |= {name: both[name][0] for name in fit.network.scales[:1]}
    picks = 1 + np.arange(RANKED) * (len(f) - 1) // RANKED
    stats = fit.groups["sample_stats"]
    return {
        "ranks": {name: int((each[picks] < each[0]).sum()) for name, each in values.items()},
        "halved": float((stats["halvings"] > 0).mean()),
        "restarts": fit.record.settings["restarts"],
    }


def replicates(path: str, count: int, draws: int) -> list[dict[str, Any]]:
    found = [replicate(path, seed, draws) for seed in range(count)]
    ranks, rows = pd.DataFrame([each["ranks"] for each in found]), []
    for name in ranks:
        counts = np.bincount(ranks[name] * BINS // (RANKED + 1), minlength=BINS)
        p_value = chisquare(counts).pvalue
        rows.append(
            {"path": path, "quantity": name, "replicates": count}
            | {key: np.mean([each[key] for each in found]) for key in ("halved", "restarts")}
            | {"central_60": counts[1:-1].sum() / count, "p_value": p_value}
            | {"passes": p_value > ALPHA / ranks.shape[1]}
        )
    return rows


def run(study: Study) -> None:
    sizes = (2, 20) if study.quick else (REPLICATES, DRAWS)
    paths = FORCED if study.quick else PATHS  # those lean most on the package's internals
    found = study.each(replicates, ((path, *sizes) for path in paths))
    study.write("calibration_paths", [row for rows in found for row in rows])


if __name__ == "__main__":
    main(run)
