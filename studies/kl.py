"""The true KL from one unit's mixture to its prior, beside the approximation for large K.

σ and the size of each entry of M are in sds of the prior. The truth is by quadrature, and again by
Monte Carlo in all K dimensions.
"""

import itertools

import numpy as np
from derivation import kl, sampled_kl
from harness import Study, main
from internals import NUMPY, generator
from scipy.special import logit

KS = (1, 10, 100, 1_000)
SIGMAS = np.logspace(-4, 1, 31)
KEEPS = (0.5, 0.9, 0.99)
SIZES = (0.1, 1.0)
DRAWS, STEP = 20_000, 1e-4


def compared(k: int, sigma: float, keep: float, size: float, draws: int) -> dict[str, float]:
    norm = size * np.sqrt(k)
    norms = norm * np.array([1 - STEP, 1, 1 + STEP])
    true, approximate = (
        kl(NUMPY, norms**2, sigma, logit(np.array(keep)), k, form) for form in ("exact", "large-k")
    )
    rng = generator(0, "kl", k, sigma, keep, size)
    sampled, error = sampled_kl(np.full(k, size), sigma, keep, draws, rng)
    return {
        **{"k": k, "sigma": sigma, "keep": keep, "size": size, "separation": norm / sigma},
        "true": true[1],
        "approximate": approximate[1],
        "error": round(true[1] - approximate[1], 9),
        "sampled": sampled,
        "sampled_se": error,
        "sampled_z": (sampled - true[1]) / error,
        "gradient_over_decay": (true[2] - true[0]) / (2 * STEP * norm) / (keep * norm),
    }


def run(study: Study) -> None:
    sigmas, draws = (SIGMAS[::15], 100) if study.quick else (SIGMAS, DRAWS)
    cells = itertools.product(KS, sigmas, KEEPS, SIZES)
    study.write("kl", [compared(*cell, draws) for cell in cells])


if __name__ == "__main__":
    main(run)
