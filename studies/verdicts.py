"""How often are the verdicts right, on draws whose answer is known?

A reference is exact draws of a linear posterior, or a certified HMC run. True draws
come from an independent run. Each fault spoils such draws, and its size is the distance from the
spoilt draws to the very draws that they were made from, so it holds almost no Monte Carlo error.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from faults import FAULTS, TRUE, Draws, applies
from harness import Study, main
from internals import (
    DIVERGENCE_LIMIT,
    EXTREME,
    NARROWER,
    RARITY_LIMIT,
    TOLERANCE,
    VARIATION_LIMITS,
    generator,
    judging,
    make_probes,
    of_weights,
    sharing_the_machine,
    tabulated,
    wasserstein,
)
from scipy import signal, special

import ppl_compare as pc

# A model, and HMC's options. The classifiers would otherwise run well past a certificate.
NETWORKS: dict[str, tuple[str, dict]] = {
    "gap": ("mlp-50", {}),
    "diabetes": ("mlp-50", {}),
    "moons": ("mlp-50", {"draws": 500}),
    "iris": ("mlp-10", {"draws": 500}),
}
# Each is fitted to simulated rows, with a few tanh units.
LIKELIHOODS = (
    "heteroscedastic", "student-t", "log-normal", "poisson", "negative-binomial", "bernoulli",
)  # fmt: skip
FIRST_SEED = 100  # not the seeds on which the limits were set
LINEAR_SEEDS, NETWORK_SEEDS, LIKELIHOOD_SEEDS, LINEAR_RUNS = 4, 4, 2, 6
ONCE = ("true, rounded", "true, slow chain")  # for each reference, rather than for each run
CHAINS, ROWS = 4, 100


@dataclass(frozen=True)
class Linear:
    """Weights N(0, 1) and noise sd 1. The chains are exact, with a lag-one correlation."""

    inputs: int
    outputs: int = 1
    draws: int = 500
    autocorrelation: float = 0.5
    lesser_mode: float = 0.0  # its mass, as under a prior that is a mixture
    mode_width: float = 1.0  # of each mode, when they are 4 apart
    baseline: float = 0.0  # the first input at the test rows, which is then 0 in training
    test_rows: int = 40

    def runs(self, rng: np.random.Generator, count: int) -> tuple[list[pc.Posterior], pc.Dataset]:
        rows = ROWS + self.test_rows
        x = rng.normal(size=(rows, self.inputs)) + rng.normal(size=(rows, 1))
        if self.baseline:
            x[:ROWS, 0], x[ROWS:, 0] = 1e-3 * x[:ROWS, 0], self.baseline
        y = x @ rng.normal(size=(self.inputs, self.outputs)) + rng.normal(size=(rows, self.outputs))
        train, test = pc.Dataset(x[:ROWS], y[:ROWS]), pc.Dataset(x[ROWS:], y[ROWS:])
        covariance = np.linalg.inv(np.eye(self.inputs) + train.x.T @ train.x)
        mean, root = covariance @ train.x.T @ train.y, np.linalg.cholesky(covariance)
        prior, noise = {"weight_sd": np.sqrt(self.inputs)}, {"noise_sd": 1.0}
        model = pc.Model([], bias=False, standardize=False, prior=prior, likelihood=noise)
        weights = (mean + root @ self._standard(rng) for _ in range(count))
        return [of_weights(model, train, {"w0": each}) for each in weights], test

    def _standard(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(size=(CHAINS, self.draws, self.inputs, self.outputs))
        noise[:, 1:] *= np.sqrt(1 - self.autocorrelation**2)
        values = signal.lfilter([1], [1, -self.autocorrelation], noise, axis=1)
        return self.mode_width * values + 4 * (
            rng.random((CHAINS, self.draws, 1, 1)) < self.lesser_mode
        )


LINEAR = {
    "3 inputs, least ESS": Linear(3, draws=300, autocorrelation=0.45, test_rows=200),
    "20 inputs": Linear(20),
    "2 targets": Linear(3, outputs=2),
    "2 modes": Linear(2, lesser_mode=0.2),
    "2 narrow modes": Linear(1, lesser_mode=0.5, mode_width=0.02, draws=1_000),
    "a shared baseline": Linear(6, baseline=3),
}


def distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(point, function), from draws (draw, point, function)."""
    flat = (each.reshape(len(each), -1).T for each in (ours, theirs))
    return wasserstein(*flat).reshape(theirs.shape[1:]) / theirs.std(axis=0)


def narrowing(ours: np.ndarray, theirs: np.ndarray) -> float:
    """By which a normal would miss as much of their mass, or they of ours, in tolerances."""
    found = 0.0
    for a, b in ((ours, theirs), (theirs, ours)):
        low, high = np.quantile(a, [0.025, 0.975], axis=0)
        missed = ((b < low) | (b > high)).mean(axis=0)
        for share, times in ((missed.mean(axis=0).max(), NARROWER), (missed.max(), EXTREME)):
            found = max(found, (1 - special.ndtri(share / 2) / special.ndtri(0.025)) / times)
    return found


def sizes(spoilt: pc.Posterior, source: pc.Posterior, probes: dict[str, np.ndarray]) -> dict:
    """The worst error in the marginals and in the predictions, each in multiples of its limit."""
    pair, x = (spoilt, source), probes["test"]
    worst = 0.0
    for points in probes.values():
        each = distances(*(f := [np.concatenate(one.judged_at(points)) for one in pair]))
        worst = max(worst, each.mean(axis=0).max(), each.max() / EXTREME, narrowing(*f))
    ours: Any = spoilt.predictive_at(x)
    theirs: Any = source.predictive_at(x)
    if not source.encoding.labels:
        new = (each.comparable(np.random.default_rng(0), theirs) for each in (ours, theirs))
        predictive = distances(*new).mean(axis=0).max() / TOLERANCE
    else:
        variation = np.abs(ours.probabilities - theirs.probabilities).sum(axis=-1) / 2
        predictive = max(
            variation.mean(axis=0).max() / VARIATION_LIMITS["mean"],
            np.quantile(variation, 0.95, axis=0).max() / VARIATION_LIMITS["p95"],
        )
    if theirs.chances is not None:
        p, q = (each.chances.mean(axis=0) for each in (ours, theirs))
        rarest = 1 / len(source.train or ())
        predictive = max(
            predictive,
            special.rel_entr(q, p.clip(1e-16)).sum(axis=-1).mean(axis=0).max() / DIVERGENCE_LIMIT,
            (np.abs(p - q).mean(axis=0) / q.mean(axis=0).clip(rarest)).max() / RARITY_LIMIT,
        )
    return {"size": worst / TOLERANCE, "predictive_size": predictive}


def cases(
    runs: list[pc.Posterior], test: pc.Dataset, name: str, seed: int, quick: bool
) -> Iterator[dict]:
    """The first run is the reference."""
    reference, *others = runs
    assert reference.train is not None
    probes = make_probes(reference.encoding, reference.train.x, test.x, seed)
    check = judging(reference, test, probes, seed)
    x = np.concatenate([*probes.values()])
    region = np.repeat([*probes], [len(points) for points in probes.values()])
    for index, run in enumerate(others):
        parameters = {key: values[:, 0] for key, values in run.likelihood_parameters().items()}
        f = np.concatenate(run.judged_at(x))
        source = Draws(f, parameters, region, generator(seed, name, index), run.likelihood.one_hot)
        faults = [*TRUE.items(), *(FAULTS[:: 20 if quick else 1] if index == 0 else ())]
        for fault, spoil in faults:
            if not applies(fault, source) or (index and fault in ONCE):
                continue
            spoilt = spoil(source)
            mirrored = f.shape[-1] < reference.likelihood.outputs  # the logits of two classes
            given = np.dstack([spoilt.f, -spoilt.f]) if mirrored else spoilt.f
            entry = check.entry(
                control := tabulated(given, x, reference, spoilt.parameters), only_fidelity=True
            )
            yield {
                "posterior": name,
                "seed": seed,
                "fault": fault,
                **({} if fault in TRUE else sizes(control, run, probes)),
                "draws": len(spoilt.f),
                "verdict": entry["verdict"],
                "predictive_verdict": entry["predictive_verdict"],
                "distance": max(entry["distance"].values()),
                "joint_distance": max(entry["joint_distance"].values()),
            }


def linear_trial(name: str, seed: int, quick: bool) -> list[dict]:
    with sharing_the_machine():
        runs, test = LINEAR[name].runs(generator(seed, name), 2 if quick else 1 + LINEAR_RUNS)
        return [*cases(runs, test, f"linear, {name}", seed, quick)]


def network_trial(name: str, seed: int, paths: list[Path]) -> list[dict]:
    train, test = pc.published_split(pc.load_data(name), 0)
    with sharing_the_machine():
        runs = [pc.load_posterior(path, train=train) for path in paths]
        return [*cases(runs, runs[0].encoding.align(test), f"network, {name}", seed, False)]


def likelihood_trial(kind: str, first_seed: int) -> list[dict]:
    rng = generator(first_seed, kind)
    x = rng.normal(size=(ROWS + 40, 2))
    f = np.sin(x[:, 0]) + x[:, 1] / 2
    y = {
        "heteroscedastic": f + np.exp(x[:, 0] / 2 - 1) * rng.normal(size=len(f)),
        "student-t": f + 0.3 * rng.standard_t(4, len(f)),
        "log-normal": np.exp(f + 0.3 * rng.normal(size=len(f))),
        "poisson": rng.poisson(np.exp(f)),
        "negative-binomial": rng.poisson(rng.gamma(2, np.exp(1 + f) / 2)),
        "bernoulli": (rng.random(x.shape) < special.expit(2 * np.c_[f, x[:, 0] - 1])).astype(int),
    }[kind]
    train, test = pc.Dataset(x[:ROWS], y[:ROWS]), pc.Dataset(x[ROWS:], y[ROWS:])
    model, found = pc.Model([10], activation="tanh", likelihood=kind), list[dict]()
    with sharing_the_machine():
        seeds = range(first_seed, first_seed + LIKELIHOOD_SEEDS)
        runs = [fit for s in seeds if (fit := pc.fit(model, train, "hmc", seed=s)).converged]
        for i, each in enumerate(runs):
            own = runs[i:] + runs[:i], each.encoding.align(test)
            found += cases(*own, f"network, {kind}", each.record.seed, False)
    return found


def run(study: Study, first_seed: int = FIRST_SEED) -> None:
    seeds = range(first_seed, first_seed + (1 if study.quick else LINEAR_SEEDS))
    names = [*LINEAR][: 1 if study.quick else None]
    found = study.each(linear_trial, ((n, seed, study.quick) for n in names for seed in seeds))
    found += study.each(likelihood_trial, ((k, first_seed) for k in LIKELIHOODS if not study.quick))
    for name, (model, options) in {} if study.quick else NETWORKS.items():
        fits = study.grid([name], [model], {"hmc": options}, seeds=seeds[:NETWORK_SEEDS])
        rows = [*fits[fits["certified"].astype(bool)].itertuples()]
        paths = [study.path(row) for row in rows]
        jobs = ((name, row.seed, paths[i:] + paths[:i]) for i, row in enumerate(rows))
        found += study.each(network_trial, jobs)
    study.write("verdicts", [row for rows in found for row in rows])


if __name__ == "__main__":
    main(run)
