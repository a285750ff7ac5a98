"""The methods to use instead of dropout, beside dropout, HMC and other people's libraries.

    python -m venv peers && peers/bin/pip install -e . -r benchmarks/peers.txt
    peers/bin/python benchmarks/alternatives.py [langevin sghmc laplace ensemble mile lenet]

Rows go to benchmarks/results/alternatives.csv. Run nothing else meanwhile. Linux only.
"""

import json
import math
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from alternative_peers import laplace_torch, mile_score, posteriors_sghmc, torch_ensemble
from common import SEEDS, in_a_new_process, posed, record

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods import laplace as our_laplace
from ppl_compare.methods.training.modes import modes
from ppl_compare.methods.training.options import ModeOptions
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import cores
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior

Rows = list[dict[str, Any]]
SGHMC_STEPS = (0.0003, 0.001, 0.003)  # the best in hindsight is reported
SGHMC_CHAINS, DIVERGED = 8, 50  # the second in prior sds
ENSEMBLE = {"members": 10, "max_steps": 1_200, "batch_size": 228}
MILE_STEPS = 30_000  # of langevin, for about half of MILE's time


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    value = work()
    return time.perf_counter() - began, value


def judged(seed: int, entries: dict[str, dict]) -> Rows:
    return [
        {"seed": seed, "method": method, "distance": max(entry["distance"].values())}
        | {key: entry[key] for key in ("seconds", "verdict", "log_likelihood")}
        for method, entry in entries.items()
    ]


def langevin(name: str) -> Rows:
    """Only the first fit compiles."""
    model, (train, test) = pc.Model.load("mlp-50"), pc.published_split(pc.load_data(name), 0)
    cold, rows = pc.fit(model, train, "langevin").record.seconds, []
    pc.fit(model, train, "hmc", draws=1)
    for seed in SEEDS:
        result = pc.compare(model, train, test=test, methods="langevin,dropout,hmc", seed=seed)
        rows += judged(seed, result.summary["methods"])
    return [*rows, {"seed": 0, "method": "langevin, compiling", "seconds": cold}]


def sghmc(name: str) -> Rows:
    """It gets as long as langevin's first fit, which compiles, and its starts for nothing."""
    model, (train, test) = pc.Model.load("mlp-50"), pc.published_split(pc.load_data(name), 0)
    ours, problem = [pc.fit(model, train, "langevin", seed=s) for s in SEEDS], posed(name)[0]
    seconds, rows = ours[0].record.seconds, []
    judge = pc.Judge(pc.fit(model, train, "hmc"), test)
    short = ModeOptions(max_steps=400).checked(problem).training(SGHMC_CHAINS)
    for seed, own in zip(SEEDS, ours, strict=True):
        entries, starts = {"langevin": judge(own)}, modes(problem, seed, short, "starts")[0]
        for step in SGHMC_STEPS:
            z = posteriors_sghmc(pc.Joint(model, train), starts, step, seconds, seed)
            if np.abs(z).max() < DIVERGED:
                draws = problem.bound.parameters(NUMPY, z)
                facts = Record("sghmc", seed, True, "", {}, seconds)
                fit = WeightPosterior(problem.bound, problem.encoding, draws, facts, train=train)
                entries[f"sghmc at {step}"] = judge(fit)
        rows += judged(seed, entries)
    return rows


def laplace(name: str) -> Rows:
    """From one mode to 4,000 draws of f at the test rows, with the full Gauss–Newton matrix."""
    (problem, test), rows = posed(name), []
    options = our_laplace.Options().checked(problem)

    def ours(z: np.ndarray, seed: int) -> np.ndarray:
        return our_laplace.around(problem, z, options, Record("laplace", seed, True, "", {})).at(
            test
        )[0]

    for seed in (SEEDS[0], *SEEDS):  # the first time loads both libraries
        z = modes(problem, seed, options.training(1), "map")[0][0]
        seconds, f = timed(partial(ours, z, seed))
        theirs, (mean, sd) = laplace_torch(problem, z, test, options.draws)
        errors = {
            "sd_error": np.abs(f.std(axis=0) / sd - 1).max(),
            "mean_error": (np.abs(f.mean(axis=0) - mean) / sd).max(),
        }
        rows.append({"seed": seed, "method": "laplace", "seconds": seconds, **errors})
        rows.append({"seed": seed, "method": "laplace-torch", "seconds": theirs})
    return rows[2:]


def ensemble(name: str) -> Rows:
    """For equal steps and batches, with a fixed noise."""
    data, rows = posed(name)[0].data, []
    model = pc.Model([50], likelihood={"noise_sd": 0.3 * float(data.y.std())})
    problem = Problem.pose(model, data)
    torch.set_num_threads(1)  # which is quicker for the loop
    for seed in (SEEDS[0], *SEEDS):
        seconds, fit = timed(partial(pc.fit, model, data, "ensemble", seed=seed, **ENSEMBLE))
        assert fit.record.settings["steps"] == ENSEMBLE["max_steps"]
        theirs = timed(partial(torch_ensemble, problem.x, problem.y, *ENSEMBLE.values()))[0]
        rows.append({"seed": seed, "method": "ensemble", "seconds": seconds})
        rows.append({"seed": seed, "method": "torch loop", "seconds": theirs})
    return rows[2:]


def one_of_mile(name: str, seed: str, steps: str) -> Rows:
    """Its network and its N(0, 1) prior. With no steps, MILE itself. Both include compiling."""
    train, test = pc.published_split(pc.load_data(name), int(seed))
    prior = {"weight_sd": [math.sqrt(len(train.features)), 4, 4]}
    model = pc.Model([16, 16], prior=prior, likelihood={"kind": "heteroscedastic", "scale": "sd"})
    if int(steps):
        fit = pc.fit(model, train, "langevin", seed=int(seed), max_steps=int(steps))
        seconds, score = fit.record.seconds, fit.score(test)["log_likelihood"]
    else:
        seconds, score = mile_score(Problem.pose(model, train), test, int(seed))
    method = f"langevin, {steps} steps" if int(steps) else "MILE"
    return [{"seed": int(seed), "method": method, "seconds": seconds, "log_likelihood": score}]


def mile(name: str) -> Rows:
    """Each seed takes the split of its number."""
    devices = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={cores()}"}
    return [
        row
        for seed in SEEDS
        for steps in (0, MILE_STEPS)
        for row in apart("one_of_mile", name, seed, steps, env={} if steps else devices)
    ]


def lenet(name: str) -> Rows:
    fit = pc.fit(pc.Model.load("lenet"), pc.load_data(name), "langevin")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    scores = fit.take(draws=slice(None, None, 4)).score(pc.load_data(f"{name}-test"))
    row = {"seed": 0, "method": "langevin", "seconds": fit.record.seconds, "peak_gb": peak}
    return [
        row | {"converged": fit.converged} | {k: scores[k] for k in ("accuracy", "log_likelihood")}
    ]


def apart(*arguments: object, env: dict[str, str]) -> Rows:
    return in_a_new_process(__file__, *arguments, env=env)["rows"]


PARTS = {
    "langevin": ("gap", "diabetes", "boston", "wine"),
    "sghmc": ("gap", "diabetes", "boston", "wine"),
    "laplace": ("boston", "wine"),
    "ensemble": ("boston",),
    "mile": ("concrete", "energy"),
    "lenet": ("mnist",),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        sys.exit(print(json.dumps({"rows": globals()[sys.argv[2]](*sys.argv[3:])}, default=float)))
    for part in sys.argv[1:] or PARTS:
        found = [
            {"part": part, "data": name, **row}
            for name in PARTS[part]
            for row in apart(part, name, env={})
        ]
        table = record("alternatives", found, by="part")
        means = table[table["part"] == part].groupby(["data", "method"]).mean(numeric_only=True)
        print(means.dropna(axis=1, how="all").round(3).to_string(), flush=True)
