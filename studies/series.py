"""CO2 extrapolation and solar interpolation by deep dropout networks, beside a Gaussian process.

The paper has `--width 1024 --steps 1000000`, and SGD where this has the package's Adam. A network
is trained with the paper's weight decay, and predicts with the noise of its training residuals.
"""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from claims import Claim, report
from curves import SERIES, Series, rms
from harness import Study, main
from internals import derive, redrawn, sharing_the_machine

import ppl_compare as pc

ACTIVATIONS, RATES = ("relu", "tanh"), (0.1, 0.2)
WEIGHT_DECAY, BATCH = 1e-6, 68
PRECISION = 100  # it only splits the weight decay into a prior and a noise
DRAWS, DRAWS_AT_ONCE = 1_000, 50
Found = list[tuple[dict, pd.DataFrame]]  # scores, and a curve


def network(
    name: str, activation: str, rate: float, seed: int, hidden: list[int], steps: int
) -> Found:
    series = Series.named(name)
    recipe = pc.Recipe(
        weight_decay=WEIGHT_DECAY,
        precision=PRECISION,
        drop_rate=rate,
        rows=len(series.train),
        masks="plain",
        loss="half-mse",
    )
    model = recipe.model(pc.Model(hidden, activation=activation), inputs=1)
    options = {"max_steps": steps, "batch_size": BATCH, "restarts": 1, "draws": DRAWS_AT_ONCE}
    with sharing_the_machine():
        fit = pc.fit(model, series.train, "dropout", seed=seed, drop_rate=rate, **options)
        parts = [series.functions(each) for each in in_parts(fit, seed)]
        functions = {
            "dropout": {region: np.concatenate([f[region] for f in parts]) for region in parts[0]},
            "weight-averaging": series.functions(fit.weight_average()),
        }
    found = []
    for method, f in functions.items():
        noise = np.array(rms(f["train"].mean(axis=0) - series.train.y))
        labels = {"dataset": name, "method": method, "activation": activation, "drop_rate": rate}
        found.append(described(series, fit, f, noise, labels))
    return found


def in_parts(fit: pc.Posterior, seed: int) -> Iterator[pc.Posterior]:
    """The draws, a few at a time, each part with masks from its own random stream."""
    for part in range(DRAWS // DRAWS_AT_ONCE):
        yield redrawn(fit, derive(seed, "masks", part))


def process(name: str, seed: int) -> Found:
    series, model = Series.named(name), pc.Model([1], prior={"weight_sd": "learned"})
    with sharing_the_machine():
        fit = pc.fit(model, series.train, "gp", seed=seed, kernel="squared-exponential")
        f, exact = series.functions(fit), fit.score(series.test)["log_likelihood"]
    row, curve = described(series, fit, f, fit.noise(), {"dataset": name, "method": "gp"})
    # Draws of f miss the tails in which the test rows lie, so the closed form is used.
    return [(row | {"log_likelihood": exact}, curve)]


def described(
    series: Series, fit: pc.Posterior, f: dict[str, np.ndarray], noise: np.ndarray, labels: dict
) -> tuple[dict, pd.DataFrame]:
    labels = labels | {"seed": fit.record.seed}
    training = {"converged": fit.converged, "steps": fit.record.settings.get("steps")}
    return labels | training | series.scores(f, noise), series.curve(f).assign(**labels)


def claims(table: pd.DataFrame, beyond: str, between: str) -> Iterator[Claim]:
    """`beyond` names the series that is extrapolated, and `between` the one with gaps."""

    def of(name: str, query: str) -> pd.DataFrame:
        return table[table["dataset"] == name].query(query).set_index("seed")

    def dropout(name: str, activation: str, rate: float = RATES[0]) -> pd.DataFrame:
        return of(
            name, f"method == 'dropout' and activation == '{activation}' and drop_rate == {rate}"
        )

    relu, tanh, gaps = dropout(beyond, "relu"), dropout(beyond, "tanh"), dropout(between, "relu")
    growth = "sd at the last later month over sd at the first"
    yield Claim(
        "With ReLU, uncertainty grows away from the data",
        growth,
        relu["sd_last"] / relu["sd_first"],
        low=2,
    )
    yield Claim("With tanh, it stays bounded", growth, tanh["sd_last"] / tanh["sd_first"], high=2)
    yield Claim(
        "With tanh, rates 0.1 and 0.2 end alike",
        "sd at the last month, 0.2 over 0.1",
        dropout(beyond, "tanh", RATES[1])["sd_last"] / tanh["sd_last"],
        low=0.8,
        high=1.25,
    )
    yield Claim(
        "Control: the ReLU network has learned the seasons",
        "share of the yearly cycle at the training rows",
        relu["season_train"],
        low=0.5,
    )
    yield Claim(
        "No model extrapolates the seasons",
        "largest share of the later yearly cycle",
        of(beyond, "seed >= 0").groupby("seed")["season_test"].max(),
        high=0.25,
    )
    yield Claim(
        "Uncertainty grows in the solar gaps",
        "ReLU's sd there over sd at the training rows",
        gaps["sd_test"] / gaps["sd_train"],
        low=1.1,
    )
    yield Claim(
        "In the gaps, dropout is surer than the GP",
        "ReLU's sd there over the GP's",
        gaps["sd_test"] / of(between, "method == 'gp'")["sd_test"],
        high=0.9,
    )


def run(
    study: Study,
    width: int = 256,
    depth: Annotated[int, typer.Option(help="Hidden layers.")] = 3,
    steps: Annotated[int, typer.Option(help="The most, for each network.")] = 25_200,
) -> None:
    names, hidden, steps = (["gap"], [4], 20) if study.quick else (SERIES, [width] * depth, steps)
    jobs = [(*job, hidden, steps) for job in product(names, ACTIVATIONS, RATES, study.seeds)]
    answers = [*study.each(network, jobs), *study.each(process, product(names, study.seeds))]
    rows, curves = zip(*(pair for found in answers for pair in found), strict=True)
    study.write("series", rows)
    study.write("series_curves", pd.concat(curves).query("seed == 0").drop(columns="seed"))
    report(study, "series", claims(pd.DataFrame(rows), names[0], names[-1]))


if __name__ == "__main__":
    main(run)
