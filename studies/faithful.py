"""A search for a case where dropout is faithful.

Dropout's f is near a Gaussian only if many units contribute alike and the rate is high. So the
cases have weak signals, few rows, wide layers or many inputs, and dropout is given every rate, with
and without dropped inputs. The best of those is chosen in hindsight, which no user could do.
"""

import numpy as np
import pandas as pd
from harness import Study, at_rates, main, verdict_columns, with_test_rows

import ppl_compare as pc

RATES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85)


def linear(rows: int, inputs: int, signal: float) -> pc.Dataset:
    """Equal weights, a signal of this sd, and noise of sd 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(with_test_rows(rows), inputs))
    return pc.Dataset(x, signal * x.sum(axis=1) / np.sqrt(inputs) + rng.normal(size=len(x)))


def cases() -> dict[str, tuple[pc.Dataset, pc.Model]]:
    known = {"standardize": False, "likelihood": {"noise_sd": 1.0}}
    regression = pc.Model([], bias=False, prior={"weight_sd": 1.0}, **known)  # type: ignore[arg-type]
    wide = pc.Model([200], activation="tanh", prior={"weight_sd": 1.0}, **known)  # type: ignore[arg-type]
    return {
        "linear, 50 inputs, 500 rows": (linear(500, 50, 1.0), regression),
        "linear, 50 inputs, 100 rows": (linear(100, 50, 1.0), regression),
        "linear, 50 inputs, 5,000 rows": (linear(5_000, 50, 1.0), regression),
        "200 tanh, 20 inputs, 200 rows": (linear(200, 20, 1.0), wide),
        "200 ReLU, diabetes": (pc.load_data("diabetes"), pc.Model([200])),
        "50 tanh, diabetes": (pc.load_data("diabetes"), pc.Model(activation="tanh")),
        "50 ReLU, iris": (pc.load_data("iris"), pc.Model()),
    }


def run(study: Study) -> None:
    tables, rates = [], RATES[:1] if study.quick else RATES
    for name, (data, model) in list(cases().items())[: 1 if study.quick else None]:
        methods = {"hmc": {}, "dropout with inputs": {"method": "dropout", "drop_inputs": True}}
        methods |= at_rates(rates if model.hidden else (0.02, *rates), drop_inputs=True)
        if model.hidden:
            methods |= {"dropout": {}, **at_rates(rates)}
        tables.append(verdict_columns(study.grid({name: data}, model, methods)))
        study.write("faithful", pd.concat(tables).drop(columns="model"))


if __name__ == "__main__":
    main(run)
