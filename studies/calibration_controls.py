"""How often is the calibration verdict wrong?

Each posterior is fitted once. A truth is one further draw from it, perhaps with a fault in how its
rows are simulated; a few fits are instead to data that do not suit them. The fit's true error under
each truth is measured on a very large sample, and its verdicts on small ones are held against that.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import Study, main
from internals import calibration_of, generator, parts, true_calibration
from scipy import special, stats

import ppl_compare as pc

SITES, SHARES = ("north", "south", "east"), (0.4, 0.4, 0.2)
TEST_ROWS = (60, 150, 300, 500, 1_000)
FAULT_ROWS = (100, 1_000)
TRUE_TRUTHS, FAULTY_TRUTHS, CASES = 8, 2, 3  # the last for each truth and number of rows
MANY_ROWS = 30_000
GROUP_ROWS = 10  # of a held-out group, which share half the variance of their noise
DRAWS = 200  # in each of 4 chains; half are judged, and the truths come from the rest
COMMON_FAULTS = ("narrowed", "widened", "shifted", "one group", "one region")
NORMAL_FAULTS = (*COMMON_FAULTS, "heavy tails", "skewed", "just past the margin", "drifted")
NORMAL = ("gaussian", "heteroscedastic", "log-normal")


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
    Design("student-t", (), 500),
    Design("log-normal", (), 500),
    Design("negative-binomial", (), 500),
    Design("gaussian", (10,), 300),
    Design("heteroscedastic", (10,), 300),
    Design("categorical", (10,), 300),
    Design("gaussian", (), 540, misfit="two sites"),
    Design("gaussian", (10,), 540, misfit="counts"),
    Design("poisson", (), 540, misfit="overdispersed counts"),
    Design("gaussian", (20,), 300, "dropout", "little noise, dropout 0.5"),
    Design("categorical", (32,), 300, "dropout", "separable classes, dropout 0.5"),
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
    likelihood: str, f: np.ndarray, own: Any, fault: str, x: pd.DataFrame, rng: np.random.Generator
) -> np.ndarray:
    """`own` are the likelihood's parameters.

    `size` is the true spread over the stated one, or the temperature of the logits.
    """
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
        chances = special.softmax(f / size**2 + 4 * shift * np.eye(f.shape[1])[0], axis=1)
        return (rng.random((len(f), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    if likelihood == "bernoulli":
        return (rng.random(f.shape) < special.expit(f / size**2 + 4 * shift)).astype(int)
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
    if fault == "none, in groups":
        noise = (noise + rng.normal(size=f.shape)[np.arange(len(f)) // GROUP_ROWS]) / np.sqrt(2)
    noise = size * noise + shift
    ranks = special.ndtr(noise).clip(1e-12, 1 - 1e-12)
    if likelihood == "negative-binomial":
        alpha = own["dispersion"]
        return stats.nbinom.ppf(ranks, 1 / alpha, 1 / (1 + alpha * np.exp(f)))
    if likelihood == "student-t":
        noise = stats.t.ppf(ranks, 2 + own["excess_df"])
    y = f + own["noise_sd"] * noise
    return np.exp(y) if likelihood == "log-normal" else y


def unsuitable(misfit: str, x: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    dose = x["dose"].to_numpy()
    if misfit.startswith("little noise"):
        return 3 + 0.5 * dose + 0.05 * rng.normal(size=len(x))
    if misfit.startswith("separable"):
        return x[["dose", "age", "mass", "heat"]].to_numpy().argmax(axis=1)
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
        "negative-binomial": 1.5 + 0.4 * signal[:, :1],
    }.get(kind, signal[:, :1])
    sd = np.exp(0.4 * x[["mass"]].to_numpy()) if kind == "heteroscedastic" else 1.0
    own = {"noise_sd": sd, "excess_df": 2, "dispersion": 0.5}
    y = unsuitable(design.misfit, x, rng) if design.misfit else simulate(kind, f, own, "", x, rng)
    noise = {"noise_sd": 1.0} if design.method == "exact" else {}
    activation, options = (
        ("relu", {"drop_rate": 0.5}) if design.method == "dropout" else ("tanh", {})
    )
    model = pc.Model([*design.hidden], activation=activation, likelihood={"kind": kind, **noise})
    pc.register_method("exact", exact)
    return pc.fit(model, pc.Dataset(x, y), design.method, seed=seed, draws=draws, **options)


def truths(design: Design) -> Iterator[tuple[str, int, tuple[int, ...], int]]:
    """Each one's fault, its number, the sizes of its test sets, and how many there are of each."""
    if design.misfit:
        yield design.misfit, 0, TEST_ROWS, TRUE_TRUTHS * CASES
        return
    normal, large = design.likelihood in NORMAL, (10_000,) * (design.train_rows == 2_000)
    true = {"none": TEST_ROWS + large, "none, far away": (300,)}
    true |= {"none, in groups": FAULT_ROWS} if normal else {}
    yield from ((name, k, rows, CASES) for name, rows in true.items() for k in range(TRUE_TRUTHS))
    for fault in (NORMAL_FAULTS if normal else COMMON_FAULTS) if design.train_rows >= 200 else ():
        yield from ((fault, k, FAULT_ROWS, CASES) for k in range(FAULTY_TRUTHS))


def sample(
    design: Design, truth: pc.Posterior, fault: str, rows: int, rng: np.random.Generator
) -> pc.Dataset:
    x = inputs(rows, rng, shift=6 * (fault == "none, far away"))
    if design.misfit:
        return pc.Dataset(x, unsuitable(design.misfit, x, rng))
    own: dict[str, Any] = {
        name: each.item() for name, each in truth.likelihood_parameters().items()
    }
    own |= {"noise_sd": truth.noise(x)[0]} if design.likelihood == "heteroscedastic" else {}
    f = truth.functions(x).to_numpy()[0, 0]
    return pc.Dataset(x, simulate(design.likelihood, f, own, fault, x, rng))


def verdicts(index: int, quick: bool, seed: int) -> list[dict[str, Any]]:
    design = DESIGNS[index]  # a worker could not hash a class of this script
    judged, others = parts(fitted(design, DRAWS, seed), DRAWS // 2)
    found = []
    for fault, k, sizes, cases in [*truths(design)][: 1 if quick else None]:
        rng = generator(seed, "truth", *design, fault, k)
        chain, draw = map(int, rng.integers(others.shape))
        draw_rows = partial(sample, design, others.take(chains=chain, draws=draw), rng=rng)
        # Groups leave each row's own distribution as it is, and that is what a verdict is about.
        many = draw_rows(fault.removesuffix(", in groups"), MANY_ROWS // (30 if quick else 1))
        truth = true_calibration(judged, many)
        for rows, case in product(sizes, range(1 if quick else cases)):
            groups = np.arange(rows) // GROUP_ROWS if fault == "none, in groups" else None
            verdict = calibration_of(judged, draw_rows(fault, rows), groups, case)
            found.append(
                {"likelihood": design.likelihood, "hidden": sum(design.hidden)}
                | {"train_rows": design.train_rows, "fault": fault, "truth": truth}
                | {"test_rows": rows, "verdict": verdict}
            )
    return found


def run(study: Study, seed: int = 1) -> None:
    jobs = [(index, study.quick, seed) for index in range(1 if study.quick else len(DESIGNS))]
    table = pd.DataFrame([row for rows in study.each(verdicts, jobs) for row in rows])
    words = ["calibrated", "inconclusive", "miscalibrated"]
    counts = pd.get_dummies(table.pop("verdict")).reindex(columns=words, fill_value=False)
    counts = table.join(counts).groupby([*table.columns], sort=False).sum().reset_index()
    study.write("calibration_controls", counts)
    print(counts.groupby(["truth", "test_rows"])[words].sum())


if __name__ == "__main__":
    main(run)
