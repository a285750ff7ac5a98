"""All three methods on MNIST, reduced until HMC can be certified, upright and rotated.

The reduction: 1,000 training images, drawn by the seed; pixels averaged to 7 × 7; and one dense
layer of 50 ReLUs in place of LeNet. Test images are rotated before they are averaged.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from harness import QUICK, Study, diagnostics, main
from images import digit_sets, pooled, rotated
from internals import generator, judging, sharing_the_machine

import ppl_compare as pc

TRAINING_ROWS, TEST_ROWS, PROBES, POOL = 1_000, 500, 100, 4
ANGLES = (0, 30, 60, 90)
BUDGET = 1_500  # seconds
METHODS: dict[str, dict] = {
    "hmc": {},
    "meanfield": {},
    "dropout": {},
    "dropout at 0.5": {"drop_rate": 0.5},  # the paper's rate
}
FIGURES = (
    "verdict", "predictive_verdict", "converged", "accuracy", "log_likelihood", "agreement",
    "total_variation", "mutual_information", "mutual_information_error",
)  # fmt: skip


def trial(seed: int, quick: bool) -> pd.DataFrame:
    train, test = digit_sets(quick)
    train = train.take(generator(seed, "images").permutation(len(train))[:TRAINING_ROWS])
    test, pixels = test.take(np.arange(len(test))[:TEST_ROWS]), pooled(train.x, POOL)
    train, tests = reduced(train, 0, pixels), {a: reduced(test, a, pixels) for a in ANGLES}
    model = pc.Model([3 if quick else 50], standardize=False)
    probes = {f"at {angle}": own.x[:PROBES] for angle, own in tests.items()}
    fits = {}
    with sharing_the_machine():
        for label, options in METHODS.items():
            options = options | ({"budget": BUDGET, "probes": probes} if label == "hmc" else {})
            options |= QUICK["hmc" if label == "hmc" else "other"] if quick else {}
            fits[label] = pc.fit(model, train, label.split()[0], seed=seed, **options)
        rows = [row | {"angle": a} for a, own in tests.items() for row in judged(fits, own, seed)]
    return pd.DataFrame(rows).assign(seed=seed, certified=fits["hmc"].converged)


def reduced(images: pc.Dataset, angle: int, training_pixels: np.ndarray) -> pc.Dataset:
    """All pixels share one sd: their own would blow up the corners, which a rotation fills."""
    x = pooled(rotated(images.x, angle), POOL) - training_pixels.mean(axis=0)
    return pc.Dataset(
        x / training_pixels.var(axis=0).mean() ** 0.5, images.y, task="classification"
    )


def judged(fits: dict[str, pc.Posterior], test: pc.Dataset, seed: int) -> Iterator[dict]:
    """HMC's own row sets two of its chains against the other two."""
    hmc, probes = fits["hmc"], {"test": test.x[:PROBES]}
    check = judging(hmc, test, probes, seed)
    first, second = hmc.take(chains=slice(2)), hmc.take(chains=slice(2, None))
    floor = judging(first, test, probes, seed).entry(second, only_fidelity=True)
    for label, fit in fits.items():
        entry = {
            **floor,
            **check.entry(fit, only_fidelity=True),
            **fit.score(test),
            "converged": fit.converged,
        }
        yield {
            "method": label,
            "drop_rate": max(fit.record.settings.get("drop_rate", [np.nan])),
            "distance": entry["distance"]["test"],
            **{name: entry[name] for name in FIGURES},
            "seconds": fit.record.seconds,
            **diagnostics(fit),
        }


def run(study: Study) -> None:
    study.write(
        "small_digits", pd.concat(study.each(trial, [(s, study.quick) for s in study.seeds]))
    )


if __name__ == "__main__":
    main(run)
