"""How often is the calibration verdict wrong?

Each posterior is fitted once. A case takes one further draw from it as the truth, and simulates
test rows from that draw. Given the training rows, that is how the truth is distributed when the
model is right, so every `miscalibrated` is then false. A fault changes how the rows are simulated.
A few models are instead fitted to data that do not suit them, and judged on more such data.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import Study, main
from internals import generator
from scipy.special import expit, softmax

import ppl_compare as pc

SITES, SHARES = ("north", "south", "east"), (0.4, 0.4, 0.2)
TEST_ROWS = (60, 150, 300, 500, 1_000)
FAULT_ROWS = (100, 1_000)
TRUE_CASES, FAULT_CASES = 25, 6  # for each posterior, fault and number of rows
DRAWS = 200  # in each of 4 chains; half are judged, and the truths come from the rest
COMMON_FAULTS = ("narrowed", "widened", "shifted", "one group", "one region")
NORMAL_FAULTS = (*COMMON_FAULTS, "heavy tails", "skewed", "just past the margin", "drifted")


class Design(NamedTuple):
    likelihood: str
    hidden: tuple[int, ...]
    train_rows: int
    method: str = "hmc"
    misfit: str = ""  # the data, if they do not suit the likelihood


DESIGNS = (
    Design("gaussian", (), 20, "exact"),
    Design("gaussian", (), 200, "exact"),
    Design("gaussian", (), 2_000, "exact"),
    Design("poisson", (), 500),
    Design("bernoulli", (), 1_000),
    Design("gaussian", (10,), 300),
    Design("heteroscedastic", (10,), 300),
    Design("categorical", (10,), 300),
    Design("gaussian", (), 540, misfit="two sites"),
    Design("gaussian", (10,), 540, misfit="counts"),
    Design("poisson", (), 540, misfit="overdispersed counts"),
)


def exact(joint: pc.Joint, seed: int, draws: int) -> np.ndarray:
    """For a linear model with a fixed noise, whose log density is a quadratic."""
    unit = np.eye(joint.size)
    zero, each = joint.log_density(np.zeros(joint.size)), joint.log_density(unit)
    precision = each + each[:, None] - zero - joint.log_density(unit + unit[:, None])
    covariance = np.linalg.inv(precision)
    mean = covariance @ (each - zero + np.diag(precision) / 2)
    return np.random.default_rng(seed).multivariate_normal(mean, covariance, (4, draws))


def inputs(rows: int, rng: np.random.Generator, shift: float = 0) -> pd.DataFrame:
    x = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["dose", "age", "mass", "heat"])
    return x.assign(dose=x["dose"] + shift, site=rng.choice(SITES, rows, p=SHARES))


def simulate(
    likelihood: str, f: np.ndarray, sd: Any, fault: str, x: pd.DataFrame, rng: np.random.Generator
) -> np.ndarray:
    """`size` is the true spread over the stated one, or the temperature of the logits."""
    sizes: dict[str, Any] = {
        "narrowed": 1.5,
        "widened": 1 / 1.5,
        "just past the margin": 1.25,
        "drifted": 1.81,  # which leaves 72% in the 95% interval
        "one group": np.where(x[["site"]] == "east", 2.5, 1),
        "one region": np.where(x[["age"]] > 0.84, 2.5, 1),  # also a fifth of the rows
    }
    size = sizes.get(fault, 1.0) * np.ones((len(f), 1))
    shift = 0.5 * (fault == "shifted")
    if likelihood == "categorical":
        chances = softmax(f / size**2 + 4 * shift * np.eye(f.shape[1])[0], axis=1)
        return (rng.random((len(f), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    if likelihood == "bernoulli":
        return (rng.random(f.shape) < expit(f / size**2 + 4 * shift)).astype(int)
    if likelihood == "poisson":
        rate = np.exp(f) + shift * np.exp(f / 2)
        if fault == "widened":
            trials = np.ceil(rate / (1 - size**2)).astype(int)
            return rng.binomial(trials, rate / trials)
        excess = (size**2 - 1).clip(1e-9)
        return rng.poisson(rng.gamma(rate / excess, excess))
    noise = rng.normal(size=f.shape)
    if fault == "heavy tails":
        noise = rng.standard_t(3, f.shape) / np.sqrt(3)
    if fault == "skewed":
        noise = rng.exponential(size=f.shape) - 1
    return f + sd * (size * noise + shift)


def unsuitable(misfit: str, x: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    dose = x["dose"].to_numpy()
    if misfit == "two sites":
        return dose + rng.normal(size=len(x)) * np.where(x["site"] == "north", 2, 0.2)
    rate = np.exp(0.7 + 0.8 * dose)
    return rng.poisson(rate if misfit == "counts" else rng.gamma(2, 1.5 * rate))


def fitted(design: Design, draws: int, seed: int) -> pc.Posterior:
    rng, kind = generator(seed, "training", *design), design.likelihood
    x = inputs(design.train_rows, rng)
    signal = np.column_stack([x["dose"] + np.sin(x["age"]), x["mass"] - x["heat"], 0 * x["age"]])
    f = {
        "categorical": 2 * signal,
        "bernoulli": 1.5 * signal[:, :2] - [0, 5],  # the second label is rare
        "poisson": 1.5 + 0.4 * signal[:, :1],
    }.get(kind, signal[:, :1])
    sd = np.exp(0.4 * x[["mass"]].to_numpy()) if kind == "heteroscedastic" else 1.0
    y = unsuitable(design.misfit, x, rng) if design.misfit else simulate(kind, f, sd, "", x, rng)
    noise = {"noise_sd": 1.0} if design.method == "exact" else {}
    model = pc.Model(list(design.hidden), activation="tanh", likelihood={"kind": kind, **noise})
    pc.register_method("exact", exact)
    return pc.fit(model, pc.Dataset(x, y), design.method, seed=seed, draws=draws)


def cases(design: Design, quick: bool) -> Iterator[tuple[str, int, int]]:
    normal = design.likelihood in ("gaussian", "heteroscedastic")
    plan = [(design.misfit or "none", rows, TRUE_CASES) for rows in TEST_ROWS]
    if not design.misfit:
        plan.append(("none, far away", 300, TRUE_CASES))
    if design.train_rows >= 200 and not design.misfit:
        faults = NORMAL_FAULTS if normal else COMMON_FAULTS
        plan += [(fault, rows, FAULT_CASES) for fault in faults for rows in FAULT_ROWS]
    if design.train_rows == 2_000:
        plan += [("none", 10_000, FAULT_CASES), ("one group", 10_000, 2), ("one region", 10_000, 2)]
    for fault, rows, count in plan[:2] if quick else plan:
        yield from ((fault, rows, case) for case in range(1 if quick else count))


def verdicts(design: Design, quick: bool, seed: int) -> list[dict[str, Any]]:
    whole, found = fitted(design, DRAWS, seed), []
    chains, draws = whole.shape
    step = max(1, draws // DRAWS)
    judged = whole.take(draws=slice(0, None, 2 * step))
    for fault, rows, case in cases(design, quick):
        rng = generator(seed, "case", *design, fault, rows, case)
        other = step + 2 * step * int(rng.integers(draws // (2 * step)))
        truth = whole.take(chains=int(rng.integers(chains)), draws=other)
        x = inputs(rows, rng, shift=6 * (fault == "none, far away"))
        normal = design.likelihood in ("gaussian", "heteroscedastic")
        f, sd = truth.functions(x).to_numpy()[0, 0], truth.noise(x)[0] if normal else None
        if design.misfit:
            y = unsuitable(design.misfit, x, rng)
        else:
            y = simulate(design.likelihood, f, sd, fault, x, rng)
        entry = pc.Judge(judged, pc.Dataset(x, y), probes=x[:2], seed=case)(judged)
        found.append(
            {"likelihood": design.likelihood, "hidden": sum(design.hidden)}
            | {"train_rows": design.train_rows, "fault": fault, "test_rows": rows}
            | {"verdict": entry["calibration_verdict"]}
        )
    return found


def run(study: Study, seed: int = 1) -> None:
    jobs = [(design, study.quick, seed) for design in (DESIGNS[:1] if study.quick else DESIGNS)]
    table = pd.DataFrame([row for rows in study.each(verdicts, jobs) for row in rows])
    words = ["calibrated", "inconclusive", "miscalibrated"]
    counts = pd.get_dummies(table.pop("verdict")).reindex(columns=words, fill_value=False)
    counts = table.join(counts).groupby([*table.columns], sort=False).sum().reset_index()
    study.write("calibration_controls", counts)
    print(counts.groupby(["fault", "test_rows"])[words].sum())


if __name__ == "__main__":
    main(run)
