"""Can HMC be certified on yacht, whose learned noise is very low?

    python benchmarks/hard_posteriors.py [DATA:MODEL[:SEED[:BUDGET]] ...]

Each run takes split 0 and by default up to 20 minutes. Run nothing else meanwhile.
"""

import sys

import numpy as np
from common import posed, record

import ppl_compare as pc
from ppl_compare.data.probes import make_probes

CASES = ["yacht:mlp-50-tanh", "yacht:mlp-50"]


def measure(data: str, model: str, seed: str = "0", budget: str = "1200") -> dict:
    problem, test = posed(data, model)
    probes = make_probes(problem.encoding, problem.data.x, test, int(seed))
    posterior = pc.fit(
        problem.bound.spec,
        problem.data,
        "hmc",
        seed=int(seed),
        budget=float(budget),
        probes=probes,
    )
    record, shown = posterior.record, ("grade", "rhat_max", "ess_bulk_min", "floor", "drift_max")
    print(record.status)
    return {
        "case": f"{data}:{model}:{seed}",
        "seconds": record.seconds,
        **{name: getattr(vars(posterior)["certificate"], name) for name in shown},
        "noise_sd": np.median(posterior.draws["noise_sd"]),  # in sds of the target
        **{name: record.settings[name] for name in ("step_size", "warm_up", "draws")},
    }


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        print(record("hard_posteriors", [measure(*case.split(":"))], by="case"), flush=True)
