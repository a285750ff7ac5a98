"""How often are the verdicts right, on draws whose answer is known?

A reference is exact draws of a linear posterior, or a certified HMC run on a network. True draws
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
    TOLERANCE,
    VARIATION_LIMITS,
    fidelity_at_every_row,
    generator,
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
FIRST_SEED = 100  # not the seeds on which the limits were set
LINEAR_SEEDS, NETWORK_SEEDS, LINEAR_RUNS = 4, 4, 6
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
    test_rows: int = 40

    def runs(self, rng: np.random.Generator, count: int) -> tuple[list[pc.Posterior], pc.Dataset]:
        rows = ROWS + self.test_rows
        x = rng.normal(size=(rows, self.inputs)) + rng.normal(size=(rows, 1))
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
        return values + 4 * (rng.random((CHAINS, self.draws, 1, 1)) < self.lesser_mode)


LINEAR = {
    "3 inputs, least ESS": Linear(3, draws=300, autocorrelation=0.45, test_rows=200),
    "20 inputs": Linear(20),
    "2 targets": Linear(3, outputs=2),
    "2 modes": Linear(2, lesser_mode=0.2),
}


def distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(point, function), from draws (draw, point, function)."""
    flat = (each.reshape(len(each), -1).T for each in (ours, theirs))
    return wasserstein(*flat).reshape(theirs.shape[1:]) / theirs.std(axis=0)


def sizes(spoilt: pc.Posterior, source: pc.Posterior, probes: dict[str, np.ndarray]) -> dict:
    """The worst error in the marginals and in the predictions, each in multiples of its limit."""
    pair, x = (spoilt, source), probes["test"]
    found = (
        distances(*(np.concatenate(each.judged_at(points)) for each in pair))
        for points in probes.values()
    )
    worst = max(max(each.mean(axis=0).max(), each.max() / EXTREME) for each in found)
    ours: Any = spoilt.predictive_at(x)
    theirs: Any = source.predictive_at(x)
    if theirs.chances is None:
        new = (each.sample(np.random.default_rng(0)) for each in (ours, theirs))
        predictive = distances(*new).mean(axis=0).max() / TOLERANCE
    else:
        p, q = ours.probabilities, theirs.probabilities
        predictive = max(
            np.abs(p - q).sum(axis=-1).mean() / 2 / VARIATION_LIMITS["mean"],
            special.rel_entr(q, p.clip(1e-16)).sum(axis=-1).mean() / DIVERGENCE_LIMIT,
        )
    return {"size": worst / TOLERANCE, "predictive_size": predictive}


def cases(
    runs: list[pc.Posterior], test: pc.Dataset, name: str, seed: int, quick: bool
) -> Iterator[dict]:
    """The first run is the reference."""
    reference, *others = runs
    assert reference.train is not None
    probes = make_probes(reference.encoding, reference.train.x, test.x, seed)
    check = fidelity_at_every_row(reference, test, probes, seed)
    x = np.concatenate([*probes.values()])
    region = np.repeat([*probes], [len(points) for points in probes.values()])
    for index, run in enumerate(others):
        parameters = {key: values[:, 0] for key, values in run.likelihood_parameters().items()}
        f = np.concatenate(run.judged_at(x))
        source = Draws(f, parameters, region, generator(seed, name, index))
        faults = [*TRUE.items(), *(FAULTS[:: 20 if quick else 1] if index == 0 else ())]
        for fault, spoil in faults:
            if not applies(fault, source) or (index and fault in ONCE):
                continue
            spoilt = spoil(source)
            mirrored = f.shape[-1] < reference.likelihood.outputs  # the logits of two classes
            given = np.dstack([spoilt.f, -spoilt.f]) if mirrored else spoilt.f
            entry = check.of_method(control := tabulated(given, x, reference, spoilt.parameters))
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


def run(study: Study, first_seed: int = FIRST_SEED) -> None:
    seeds = range(first_seed, first_seed + (1 if study.quick else LINEAR_SEEDS))
    names = [*LINEAR][: 1 if study.quick else None]
    found = study.each(linear_trial, ((n, seed, study.quick) for n in names for seed in seeds))
    for name, (model, options) in {} if study.quick else NETWORKS.items():
        fits = study.grid([name], [model], {"hmc": options}, seeds=seeds[:NETWORK_SEEDS])
        rows = [*fits[fits["certified"].astype(bool)].itertuples()]
        paths = [study.path(row) for row in rows]
        jobs = ((name, row.seed, paths[i:] + paths[:i]) for i, row in enumerate(rows))
        found += study.each(network_trial, jobs)
    study.write("verdicts", [row for rows in found for row in rows])


if __name__ == "__main__":
    main(run)
