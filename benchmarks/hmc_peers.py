"""HMC beside other samplers: the time to a least bulk ESS of 400 over the test predictions.

    python benchmarks/hmc_peers.py [DATA:MODEL[:SEED] ...]

Each sampler runs in a process of its own, until it has that ESS or has sampled for `LONGEST`
seconds. Its sampling time is then scaled to an ESS of exactly 400, and its warm-up is added. The
clock covers tracing and warm-up, but no diagnosis; compilation is timed apart. nutpie runs if it
is installed. A process is stopped after `LIMIT` seconds, and its row is left blank. The least ESS
varies much with the seed, so ppl-compare and NumPyro take five; the other peers take the first.
Run nothing else meanwhile.
"""

import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from common import in_a_new_process, posed, record
from peer_samplers import CHAINS, CHUNK, PEERS
from scipy.stats import gmean

from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.exact import ExactRun
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.reference import diagnostics

CASES = ("two-clusters:mlp-50", "boston:mlp-50", "wine:mlp-50", "diabetes:mlp-50x2")
OURS, GOAL, LONGEST, LIMIT, SEEDS = "ppl-compare", 400, 20, 150, range(5)


def by_product(problem: Problem, seed: int) -> Iterator[Any]:
    run = ExactRun(Density.of(problem, jax.devices("cpu")[0]), seed, CHAINS, None, None, 1)
    while not run.state.adaptation.warm:
        run.advance(CHUNK)
    yield None
    while True:
        done = len(run.state.pieces)
        run.advance(CHUNK)
        yield from run.state.pieces[done if done > 1 else 0 :]


def measure(sampler: str, data: str, model: str, seed: str) -> dict[str, Any]:
    problem, test = posed(data, model)
    x, compiling = problem.encoding.encode_x(test), [0.0]
    diagnostics.bulk_ess(np.ones((2, 8, 1)))
    importlib.import_module("sklearn.metrics")

    def note(event: str, duration_secs: float, **_: Any) -> None:
        compiling[0] += duration_secs * event.endswith("backend_compile_duration")

    def timed(stream: Iterator[Any]) -> tuple[Any, float]:
        began = time.perf_counter() - compiling[0]
        return next(stream, None), time.perf_counter() - compiling[0] - began

    jax.monitoring.register_event_duration_secs_listener(note)
    stream = (PEERS | {OURS: by_product})[sampler](problem, int(seed))
    sampling, warm_up = timed(stream)
    sampling, warm_up = sampling or 0.0, warm_up - (sampling or 0.0)
    parts, ess, checked = list[np.ndarray](), np.zeros(1), 0.0
    while ess.min() < GOAL and (sampling < LONGEST or not parts):
        chunk, seconds = timed(stream)
        if chunk is None:
            break
        named = chunk if sampler == OURS else problem.bound.parameters(NUMPY, chunk)
        parts.append(Evaluator.of(problem.bound, named)(x).reshape(*named["w0"].shape[:2], -1))
        if (sampling := sampling + seconds) >= min(1.15 * checked, LONGEST):
            checked, f = sampling, np.hstack(parts)
            ess = np.nan_to_num(diagnostics.bulk_ess(f))
    return {
        "seconds": warm_up + sampling * GOAL / max(ess.min(), 1),
        "warm_up": warm_up,
        "compiling": compiling[0],
        "ess_min": ess.min(),
        "ess_median": np.median(ess),
        "rhat_max": diagnostics.rank_rhat(f).max(),
        "mean_sd": f.std(axis=(0, 1)).mean(),  # equal for all, if they sample one posterior
    }


def main(cases: list[str]) -> None:
    peers = [name for name in PEERS if name != "nutpie" or importlib.util.find_spec(name)]
    for case in cases:
        (data, model, seed), rows = [*case.split(":"), "0"][:3], []
        for sampler in (OURS, *(peers if seed == "0" else ["numpyro"])):
            # A device for each chain, so that the peers' chains run in parallel too.
            env = {} if sampler in (OURS, "nutpie") else {"JAX_NUM_CPU_DEVICES": str(CHAINS)}
            try:
                found = in_a_new_process(
                    __file__, sampler, data, model, seed, env=env, timeout=LIMIT
                )
            except subprocess.TimeoutExpired:
                found = {}
            rows.append({"case": f"{data}:{model}:{seed}", "sampler": sampler, **found})
            print(rows[-1], flush=True)
        table = record("hmc_peers", rows, by="case")
    table["case"] = table["case"].str.rsplit(":", n=1).str[0]
    seconds = table.pivot_table("seconds", "case", "sampler", aggfunc=gmean)
    print(
        seconds.round(1).to_string(),
        seconds.div(seconds[OURS], axis=0).round(1).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(*sys.argv[2:]), default=float))
    else:
        main(sys.argv[1:] or [f"{case}:{seed}" for seed in SEEDS for case in CASES])
