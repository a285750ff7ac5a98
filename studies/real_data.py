"""Is the posterior a Bernoulli mixture, on real data?"""

from pathlib import Path

import pandas as pd
from harness import Study, labels, main, training_rows

import ppl_compare as pc

DATA = ("boston", "concrete", "wine", "diabetes", "breast-cancer", "iris")
MODELS = ("mlp-50", "mlp-50-tanh")


def tested(path: Path, row: dict, seconds: float) -> pd.DataFrame:
    """`seconds` tells a reference from its continuation."""
    reference, data = pc.load_posterior(path), training_rows(pc.load_data(row["dataset"]))
    found = pc.check_mixture(reference.model, data, reference.weights(), seed=row["seed"])
    table = found.measures.drop(columns=["least", "most"])
    table["part_verdict"] = table["part"].map(found.parts)
    overall = found.verdict if row["certified"] else "inconclusive"
    return pd.DataFrame([row] * len(table)).join(table).assign(mixture_verdict=overall)


def run(study: Study) -> None:
    data, models = (DATA[-1:], ["mlp-10"]) if study.quick else (DATA, MODELS)
    table = study.grid(data, models, {"hmc": {}})
    jobs = ((study.path(row), labels(row), row.seconds) for row in table.itertuples())
    study.write("real_data", pd.concat(study.each(tested, jobs)).drop(columns="converged"))


if __name__ == "__main__":
    main(run)
