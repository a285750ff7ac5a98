"""Models with known answers, and the statistical checks that the tests share."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import ppl_compare as pc
from ppl_compare.api.judging import Judging
from ppl_compare.checks.finding import Split
from ppl_compare.data.problem import Problem
from ppl_compare.posterior.draws import Points
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference import diagnostics
from ppl_compare.reference.certificate import Certificate
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.report.answers import answers

STANDARD_ERRORS = 4.5
ROOT = Path(__file__).parents[1]
STORED_RUNS = ROOT / "tests" / "stored"
RELEASED_DOCS = {
    release: json.loads((STORED_RUNS / f"{release}-docs.json").read_text(encoding="utf-8"))
    for release in ("first", "second")
}


def linear(inputs, noise_sd=1.0, **changes):
    """Bayesian linear regression with weights N(0, 1), no bias and no standardising."""
    settings = {
        "bias": False,
        "standardize": False,
        "prior": {"weight_sd": np.sqrt(inputs)},
        "likelihood": {"noise_sd": noise_sd},
    }
    return pc.Model([], **settings | changes)


def one_weight(rows):
    return linear(1), pc.Dataset(np.ones((rows, 1)), np.full(rows, 2.0))


def exact_linear(x, y, noise_sd=1.0):
    """The mean and precision of the posterior of `linear`."""
    precision = np.eye(x.shape[1]) + x.T @ x / noise_sd**2
    return np.linalg.solve(precision, x.T @ y / noise_sd**2), precision


def mcse(draws, of):
    """ArviZ's Monte Carlo standard error of each quantity's "mean" or "sd"."""
    return diagnostics._diagnose("mcse", draws, method=of)


def matches(draws, mean, sd, cap=0.06):
    """Whether draws (chain, draw, quantity) have these moments, within Monte Carlo error.

    The error must itself be under `cap` sds, or a poor sampler would pass by being noisy.
    """
    draws = np.asarray(draws, dtype=float)
    for of, found, wanted in (("mean", draws.mean((0, 1)), mean), ("sd", draws.std((0, 1)), sd)):
        error = mcse(draws, of)
        assert (error < cap * draws.std((0, 1))).all()
        if (np.abs(found - wanted) > STANDARD_ERRORS * error).any():
            return False
    return True


def agree(a, b):
    """Whether two samples have one mean, which they must pin down to 1%."""
    error = np.sqrt(np.var(a) / len(a) + np.var(b) / len(b))
    assert error < 0.01 * abs(np.mean(b))
    return abs(np.mean(a) - np.mean(b)) < STANDARD_ERRORS * error


def posterior_of(model, data, draws, converged=True, certified=False):
    """A posterior made by hand from arrays (chain, draw, ...)."""
    problem = Problem.pose(model, data)
    record = Record("by_hand", 0, converged, "Made by hand.", {}, key="by hand")
    parts = problem.bound, problem.encoding, draws, record
    if certified:
        return HMCPosterior(
            *parts, certificate=Certificate(True, {}, 4, 0, 0, 0, looked_wider=True)
        )
    return WeightPosterior(*parts)


def judging(reference, train, probes, test=None):
    """Under the grade that the reference has, which `pc.Judge` would test again."""
    found = Judging(reference, Split(train, None, 0), probes, 0.25)
    found.points = Points.of(probes, test)
    return found


def with_last_layer(posterior, change):
    """The posterior with `change` applied to its last weights and bias."""
    posterior = posterior.take()
    last = posterior.network.depth - 1
    names = {f"w{last}", f"b{last}"}
    return replace(
        posterior, draws={k: change(v) if k in names else v for k, v in posterior.draws.items()}
    )


def autoregressive(rng, shape, correlation):
    """Standard normal chains (chain, draw, ...) with this lag-one correlation."""
    values = rng.normal(size=shape)
    for draw in range(1, shape[1]):
        values[:, draw] = (
            correlation * values[:, draw - 1] + np.sqrt(1 - correlation**2) * values[:, draw]
        )
    return values


def random_problem(rng, model, outputs=1, classes=0, rows=23, inputs=3):
    y = (
        rng.permutation(np.arange(rows) % classes).astype(str)
        if classes
        else rng.normal(size=(rows, outputs))
    )
    if kind := model.likelihood.kind:
        y = y > 0 if kind == "bernoulli" else np.ceil(np.exp(y))
        y = np.where(np.arange(rows)[:, None] % 5 == np.arange(outputs) - 1, np.nan, y)
    return Problem.pose(model, pc.Dataset(rng.normal(size=(rows, inputs)), y))


# Between them, every activation, prior, likelihood and depth: (model, outputs, classes).
VARIANTS = {
    "relu": (pc.Model([7]), 1, 0),
    "tanh-deep-learned": (
        pc.Model([5, 4], activation="tanh", prior={"weight_sd": "learned"}),
        2,
        0,
    ),
    "sigmoid-classes": (
        pc.Model([6], activation="sigmoid", prior={"weight_sd": [1, 3], "bias_sd": 0.5}),
        1,
        3,
    ),
    "gelu-fixed-noise": (
        pc.Model([4], activation="gelu", bias=False, likelihood={"noise_sd": 0.7}),
        2,
        0,
    ),
    "relu-deep-classes": (pc.Model([5, 3]), 1, 2),
    "single-logit": (pc.Model([5], single_logit=True), 1, 2),
    "conv": (
        pc.Model(
            [4], conv=[{"channels": 2, "kernel": 2, "padding": 1, "pool": 2}], image=[1, 1, 3]
        ),
        1,
        3,
    ),
    "conv-deep-learned": (
        pc.Model(
            [],
            activation="gelu",
            prior={"weight_sd": "learned"},
            conv=[
                {"channels": 3, "kernel": 2, "padding": 2, "pool": 2, "pooling": "average"},
                {"channels": 2, "kernel": 1, "stride": 2, "activate": False},
            ],
            image=[3, 1, 1],
        ),
        1,
        0,
    ),
    "linear": (pc.Model([], likelihood={"noise_prior_sd": 2.5}), 2, 0),
}
# The other likelihoods. With two outputs, the second has blanks.
OTHER_LIKELIHOODS = {
    name: (pc.Model([5], likelihood=likelihood), outputs, 0)
    for name, likelihood, outputs in [
        ("blanks", "gaussian", 2),
        ("heteroscedastic", {"kind": "heteroscedastic", "scale": "sd"}, 2),
        ("log-normal", "log-normal", 1),
        ("student-t", "student-t", 2),
        ("poisson", "poisson", 1),
        ("negative-binomial", "negative-binomial", 2),
        ("bernoulli", "bernoulli", 2),
    ]
}


def first_screen(summary):
    return " ".join(each.text for each in answers(summary))
