"""CO2 and solar irradiance by all three methods, on networks that HMC can sample."""

from itertools import product

import pandas as pd
from curves import SERIES, Series
from harness import BUDGET, QUICK, Study, diagnostics, main
from internals import sharing_the_machine

import ppl_compare as pc

ACTIVATIONS = ("relu", "tanh")
METHODS = ("hmc", "dropout", "meanfield")


def trial(name: str, activation: str, seed: int, quick: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    series, model = Series.named(name), pc.Model([3 if quick else 50], activation=activation)
    options = {m: QUICK["hmc" if m == "hmc" else "other"] for m in METHODS} if quick else None
    rows, curves = [], []
    with sharing_the_machine():
        result = pc.compare(
            model,
            series.train,
            test=series.test,
            methods=METHODS,
            budget=BUDGET,
            seed=seed,
            options=options,
        )
        for method, fit in result.posteriors.items():
            entry, f = result.summary["methods"][method], series.functions(fit)
            labels = {"dataset": name, "activation": activation, "method": method, "seed": seed}
            rows.append(
                labels
                | {"certified": result.summary["reference"]["certified"]}
                | {key: entry[key] for key in ("converged", "verdict", "predictive_verdict")}
                | {"distance": entry["distance"]["test"], "seconds": fit.record.seconds}
                | diagnostics(fit)
                | series.scores(f, fit.noise())
            )
            curves.append(series.curve(f).assign(**labels))
    return pd.DataFrame(rows), pd.concat(curves)


def run(study: Study) -> None:
    names, activations = (["gap"], ACTIVATIONS[:1]) if study.quick else (SERIES, ACTIVATIONS)
    jobs = product(names, activations, study.seeds, [study.quick])
    rows, curves = map(pd.concat, zip(*study.each(trial, jobs), strict=True))
    study.write("small_series", rows)
    study.write("small_series_curves", curves.query("seed == 0").drop(columns="seed"))


if __name__ == "__main__":
    main(run)
