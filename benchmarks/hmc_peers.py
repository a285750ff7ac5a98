"""HMC beside NumPyro's and BlackJAX's NUTS: the least bulk ESS over test predictions, a second.

    python benchmarks/hmc_peers.py [DATA ...]

Each sampler takes 4 chains of 500 draws in a process of its own. The clock starts after the
imports, and covers tracing, compiling and warm-up. Run nothing else meanwhile.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

import numpy as np
from common import SEEDS, in_a_new_process, posed, record
from scipy.stats import gmean

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.evaluation import Evaluator

DATA = ("two-clusters", "boston", "concrete", "wine")
CHAINS, WARM_UP, DRAWS = 4, 500, 500
PRIMING_SECONDS = 25  # a peer has compiled by then


def user_model(x: Any, y: Any, noise: Any) -> None:
    import jax
    import numpyro
    from numpyro.distributions import HalfNormal, Normal

    h = x
    for layer, shape in enumerate([(x.shape[1], 50), (50, 1)]):
        w = numpyro.sample(f"w{layer}", Normal(0, 1.4142 / shape[0] ** 0.5).expand(shape))
        b = numpyro.sample(f"b{layer}", Normal(0, 1).expand(shape[1:]))
        h = (jax.nn.relu(h) if layer else h) @ w + b
    sd = noise[0] if noise else numpyro.sample("noise_sd", HalfNormal(1))
    numpyro.sample("y", Normal(h, sd), obs=y)


def by_numpyro(problem: Problem, test: np.ndarray, seed: int) -> Any:
    import jax
    from numpyro.infer import MCMC, NUTS

    counts = {"num_warmup": WARM_UP, "num_samples": DRAWS, "num_chains": CHAINS}
    mcmc = MCMC(NUTS(user_model), **counts, progress_bar=False)
    mcmc.run(jax.random.key(seed), problem.x, problem.y, problem.likelihood.fixed.get("noise_sd"))
    return jax.device_get(mcmc.get_samples(group_by_chain=True))


def by_blackjax(problem: Problem, test: np.ndarray, seed: int) -> Any:
    import blackjax
    import jax
    from blackjax.adaptation.base import get_filter_adapt_info_fn
    from numpyro.infer.util import initialize_model

    start_key, run_key = jax.random.split(jax.random.key(seed))
    arguments = (problem.x, problem.y, problem.likelihood.fixed.get("noise_sd"))
    starts, energy, *_ = initialize_model(
        jax.random.split(start_key, CHAINS), user_model, model_args=arguments
    )

    def density(position: Any) -> Any:
        return -energy(position)

    def chain(key: Any, start: Any) -> Any:
        warm_key, key = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, density, adaptation_info_fn=get_filter_adapt_info_fn()
        )
        (state, tuned), _ = adaptation.run(warm_key, start, num_steps=WARM_UP)
        kernel = blackjax.nuts(density, **tuned).step

        def step(state: Any, key: Any) -> Any:
            state, _ = kernel(key, state)
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(key, DRAWS))[1]

    return jax.device_get(jax.pmap(chain)(jax.random.split(run_key, CHAINS), starts.z))


def by_product(problem: Problem, test: np.ndarray, seed: int) -> Any:
    """Its time includes its own diagnosis of the test predictions."""
    model = problem.bound.spec
    return pc.fit(model, problem.data, "hmc", seed=seed, draws=DRAWS, probes=test).draws


SAMPLERS = {"ppl-compare": by_product, "numpyro": by_numpyro, "blackjax": by_blackjax}


def measure(sampler: str, data: str, seed: int) -> dict[str, float]:
    import blackjax  # noqa: F401
    import sklearn.metrics  # noqa: F401

    import ppl_compare.methods.hmc  # noqa: F401

    arviz_api.bulk_ess(np.ones((2, 8, 1)))
    problem, test = posed(data)
    began = time.perf_counter()
    draws = SAMPLERS[sampler](problem, test, seed)
    seconds = time.perf_counter() - began
    f = Evaluator.of(problem.bound, draws)(problem.encoding.encode_x(test))
    f = f.reshape(CHAINS, DRAWS, -1)
    ess = arviz_api.bulk_ess(f)
    return {
        "seconds": seconds,
        "ess_min": ess.min(),
        "ess_median": np.median(ess),
        "rhat_max": arviz_api.rank_rhat(f).max(),
        "mean_sd": f.std(axis=(0, 1)).mean(),  # equal for all, if they sample one posterior
    }


def run(sampler: str, data: str, seed: int, cache: str, timeout: float | None = None) -> dict:
    env = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if sampler != "ppl-compare":
        env["JAX_NUM_CPU_DEVICES"] = str(CHAINS)  # so that their chains run in parallel too
    return in_a_new_process(__file__, sampler, data, seed, env=env, timeout=timeout)


def main(names: list[str]) -> None:
    for data in names:
        rows = []
        with tempfile.TemporaryDirectory() as warm:
            for sampler in SAMPLERS:
                with suppress(subprocess.TimeoutExpired):
                    run(sampler, data, 0, warm, PRIMING_SECONDS)
            for seed in SEEDS:
                with tempfile.TemporaryDirectory() as cold:
                    caches = {**dict.fromkeys(SAMPLERS, warm), "ppl-compare cold": cold}
                    for label, cache in caches.items():
                        found = run(label.split()[0], data, seed, cache)
                        rows.append({"data": data, "sampler": label, "seed": seed, **found})
                        print(rows[-1], flush=True)
        table = record("hmc_peers", rows, by="data")
    table["rate"] = table["ess_min"] / table["seconds"]
    rates = table.pivot_table("rate", "data", "sampler", aggfunc=gmean)
    rates.loc["geometric mean"] = gmean(rates)
    print(rates.round(2), rates.rdiv(rates["ppl-compare"], axis=0).round(1), sep="\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
    else:
        main(sys.argv[1:] or list(DATA))
