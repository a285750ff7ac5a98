"""Simulation-based calibration (Talts and others, 2018) of the three methods, on a small net.

Weights are drawn from the prior and data from them. Among draws of the true posterior, the rank
of the truth is uniform: for f at any point, and for the log-likelihood. Every replicate counts,
certified or not.
"""

import numpy as np
import pandas as pd
from harness import QUICK, Study, main
from internals import NUMPY, layers_of
from scipy.stats import chisquare

import ppl_compare as pc

NOISE, ROWS, REPLICATES = 0.3, 20, 210
MODEL = pc.Model([8], standardize=False, likelihood={"noise_sd": NOISE})
NETWORK = layers_of(MODEL, inputs=1, outputs=1)
METHODS = ("hmc", "dropout", "meanfield")
POINTS = {"f at the data": 1.0, "f between": 0.0, "f beyond": 3.0}
DRAWS, BINS, ALPHA = 49, 10, 0.01  # the level is shared among a method's quantities


def simulated(seed: int) -> tuple[dict, pc.Dataset]:
    rng = np.random.default_rng(seed)
    truth = NETWORK.weights(NUMPY, rng.normal(size=NETWORK.size))
    x = rng.uniform(0.5, 1.5, (ROWS, 1)) * rng.choice([-1, 1], (ROWS, 1))
    y = NETWORK.apply(NUMPY, truth, x) + NOISE * rng.normal(size=(ROWS, 1))
    return truth, pc.Dataset(x, y)


def quantities(weights: dict, data: pc.Dataset) -> np.ndarray:
    """f at the points, then the log-likelihood up to its constants."""
    f = NETWORK.apply(NUMPY, weights, np.array([*POINTS.values()])[:, None])[..., 0]
    squares = ((NETWORK.apply(NUMPY, weights, data.x) - data.y) ** 2).sum(axis=-2)
    return np.concatenate([f, -squares], axis=-1)


def ranks(draws: dict, truth: dict, data: pc.Dataset) -> dict[str, int]:
    values = quantities(draws, data).reshape(-1, len(POINTS) + 1)
    thinned = values[np.arange(DRAWS) * len(values) // DRAWS]
    below = (thinned < quantities(truth, data)).sum(axis=0)
    return dict(zip([*POINTS, "log-likelihood"], below.tolist(), strict=True))


def uniformity(rank: pd.Series) -> dict[str, float]:
    counts = np.bincount(rank * BINS // (DRAWS + 1), minlength=BINS)
    p_value = chisquare(counts).pvalue
    return {
        "replicates": len(rank),
        "central_80": counts[1:-1].sum() / len(rank),
        "p_value": p_value,
        "passes": p_value > ALPHA / (len(POINTS) + 1),
    }


def replicate(seed: int, method: str, quick: bool) -> dict:
    """Each has a seed of its own, for shared random numbers would tie their ranks together."""
    truth, data = simulated(seed)
    options = QUICK["hmc" if method == "hmc" else "other"] if quick else {}
    fit = pc.fit(MODEL, data, method, seed=seed, **options)
    found = ranks({name: w.to_numpy() for name, w in fit.weights().items()}, truth, data)
    return {"method": method, "seed": seed, "converged": fit.converged, **found}


def run(study: Study) -> None:
    seeds = range(1 if study.quick else REPLICATES)
    jobs = ((seed, method, study.quick) for seed in seeds for method in METHODS)
    study.write("calibration", table := pd.DataFrame(study.each(replicate, jobs)))
    tests = [
        {"method": method, "quantity": name, **uniformity(part[name])}
        for method, part in table.groupby("method", sort=False)
        for name in [*POINTS, "log-likelihood"]
    ]
    study.write("calibration_tests", tests)


if __name__ == "__main__":
    main(run)
