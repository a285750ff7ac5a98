"""Is the mixture feature selection? Three of ten inputs matter, and the rest are noise.

HMC's weights from each input are set beside a keep probability learned for each input on the
true ELBO, with σ learned, and with σ near dropout's zero. The noise is known: a learned one would
fall without end once nothing is dropped.
"""

import numpy as np
import pandas as pd
from harness import Study, labels, main, with_test_rows

import ppl_compare as pc

INPUTS, RELEVANT, NOISE = 10, 3, 0.3
PER_INPUT = {"method": "mixture", "drop_inputs": True, "rate_per_unit": True}
METHODS = {
    "hmc": {},
    "mixture, σ learned": PER_INPUT,
    "mixture, σ = 0.001": {**PER_INPUT, "sigma": 0.001},
}


def sparse(seed: int) -> pc.Dataset:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(with_test_rows(400), INPUTS))
    f = np.sin(1.5 * x[:, 0]) + 0.6 * np.abs(x[:, 1]) + 0.3 * x[:, 2]
    return pc.Dataset(x, f + NOISE * rng.normal(size=len(x)))


def by_input(posterior: pc.Posterior, x: np.ndarray) -> dict[str, np.ndarray]:
    prior_sd = np.asarray(posterior.model.prior.weight_sd) / np.sqrt(INPUTS)
    size = (posterior.weights()["w0"] ** 2).mean("units1") ** 0.5 / prior_sd
    f, effects = posterior.functions(x), []
    for column in range(INPUTS):
        changed = np.where(np.arange(INPUTS) == column, np.roll(x, 1, axis=0), x)
        effects.append(float(np.sqrt(((posterior.functions(changed) - f) ** 2).mean())))
    rates = posterior.groups.get("rates")
    return {
        "size": size.mean(("chain", "draw")).to_numpy(),  # RMS weight, over the prior's sd
        "silent": (size < 1 / 3).mean(("chain", "draw")).to_numpy(),
        "effect": np.array(effects),  # RMS change of f when the input is swapped between rows
        "keep": np.full(INPUTS, np.nan) if rates is None else 1 - rates["drop_rate0"].to_numpy(),
    }


def run(study: Study) -> None:
    model, tables = pc.Model([4 if study.quick else 50], likelihood={"noise_sd": NOISE}), []
    inputs = {"input": np.arange(INPUTS), "relevant": np.arange(INPUTS) < RELEVANT}
    for seed in study.seeds:
        data = sparse(seed)
        for row in study.grid({"sparse": data}, model, METHODS, seeds=[seed]).itertuples():
            found = by_input(study.fit(row), data.x[:100])
            tables.append(pd.DataFrame({**labels(row), **inputs, **found}))
    study.write("sparsity", pd.concat(tables).drop(columns=["dataset", "model"]))


if __name__ == "__main__":
    main(run)
