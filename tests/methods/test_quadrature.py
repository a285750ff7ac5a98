"""A whole comparison under each likelihood, on a model small enough to integrate on a grid."""

import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats
from support import linear, matches

import ppl_compare as pc
from ppl_compare.posterior.export import load_arviz

X = np.linspace(0.5, 1.5, 30)
SHARES = np.random.default_rng(0).permutation((np.arange(30) + 0.5) / 30)


def nbinom(mean, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


def of_log(prior):
    return lambda b: prior.logpdf(np.exp(b)) + b


# The likelihood; y given a weight a and a second number b; and b's log prior, if it is learned.
CASES = {
    "heteroscedastic": ({}, lambda a, b: stats.norm(a * X, np.exp(b * X / 2)), stats.norm.logpdf),
    "log-normal": (
        {},
        lambda a, b: stats.lognorm(np.exp(b), scale=np.exp(a * X)),
        of_log(stats.halfnorm),
    ),
    "student-t": (
        {"noise_sd": 0.5},
        lambda a, b: stats.t(2 + np.exp(b), a * X, 0.5),
        of_log(stats.gamma(2, scale=10)),
    ),
    "negative-binomial": ({}, lambda a, b: nbinom(np.exp(a * X), np.exp(b)), of_log(stats.expon)),
    "poisson": ({}, lambda a, b: stats.poisson(np.exp(a * X + 0 * b)), None),
    "bernoulli": ({}, lambda a, b: stats.bernoulli(special.expit(a * X + 0 * b)), None),
}


class Case:
    def __init__(self, kind):
        keys, self.given, self.second = CASES[kind]
        self.kind, self.y = kind, self.given(1.0, -0.7).ppf(SHARES)
        self.model = linear(1, likelihood={"kind": kind, **keys})
        self.data = pc.Dataset(X[:, None], self.y)
        self.grid = np.meshgrid(np.linspace(-2, 4, 151), np.linspace(-9, 6, 151))
        self.mass = special.softmax(self.log_joint(*self.grid))
        self.result = pc.compare(
            self.model,
            self.data,
            test=self.data,
            methods=["dropout", "meanfield", "mixture", "hmc"],
            options={"dropout": {"drop_rate": 0}},
        )

    def log_likelihood(self, a, b):
        given = self.given(np.asarray(a)[..., None], np.asarray(b)[..., None])
        return (getattr(given, "logpdf", None) or given.logpmf)(self.y)

    def log_joint(self, a, b):
        prior = stats.norm.logpdf(a) + (self.second or stats.norm.logpdf)(b)
        return prior + self.log_likelihood(a, b).sum(-1)

    def moments(self, values):
        mean = (self.mass * values).sum()
        return mean, np.sqrt((self.mass * (values - mean) ** 2).sum())

    def draws(self, method):
        """a, and b if it is learned: (chain, draw, 1 or 2)."""
        weights = self.result.posteriors[method].weights()
        own = [np.log(values) for name, values in weights.items() if name != "w0"]
        return np.concatenate([weights["w0"][:, :, 0], *own], axis=-1)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(request.param)


def test_hmc_finds_the_posterior(case):
    draws = case.draws("hmc")
    mean, sd = np.transpose([case.moments(values) for values in case.grid])[:, : draws.shape[-1]]
    assert case.result.summary["reference"]["certified"]
    assert matches(draws, mean, sd)
    assert not matches(draws, mean, 1.2 * sd)
    f = case.result.posteriors["hmc"].functions([[2.0]])
    np.testing.assert_allclose(f[..., 0, :], 2 * draws[..., :1], rtol=1e-6)


def test_dropout_with_nothing_dropped_finds_the_mode(case):
    mode = optimize.minimize(lambda z: -case.log_joint(*z), [1, 0]).x
    found = case.draws("dropout")[0, 0]
    np.testing.assert_allclose(found, mode[: len(found)], atol=0.02)


def test_vi_finds_the_best_independent_gaussians(case):
    nodes, shares = np.polynomial.hermite_e.hermegauss(12)

    def loss(v):
        each = case.log_joint(*np.meshgrid(*(v[:2, None] + np.exp(v[2:, None]) * nodes)))
        return -np.average(each, weights=np.outer(shares, shares)) - v[2:].sum()

    draws, best = case.draws("meanfield")[0], optimize.minimize(loss, [1, 0, -2, -2]).x
    mean, sd = best[: draws.shape[1]], np.exp(best[2:])[: draws.shape[1]]
    # Its optimiser is stochastic, and stops within about a fifth of an sd.
    fits = case.result.posteriors["meanfield"], pc.fit(case.model, case.data, "meanfield", seed=1)
    found = sum(fit.groups["guide"] for fit in fits) / 2
    assert (np.hypot(found["mean"] - mean, found["sd"] - sd) < 0.2 * sd).all()
    assert abs(case.draws("mixture")[..., 0].mean() - mean[0]) < 0.2 * sd[0]


def test_the_run_is_scored_judged_stored_and_exported(case, tmp_path):
    methods = case.result.summary["methods"]
    density = np.tensordot(case.mass, np.exp(case.log_likelihood(*case.grid)), 2)
    assert methods["hmc"]["log_likelihood"] == pytest.approx(np.log(density).mean(), abs=0.01)
    assert methods["dropout"]["verdict"] == "unfaithful"
    assert methods["meanfield"]["predictive_verdict"] == "faithful"
    assert case.kind in case.result.save(tmp_path).read_text(encoding="utf-8")
    stored, fitted = pc.load(tmp_path).posteriors["hmc"], case.result.posteriors["hmc"]
    assert stored.predict(X[:3]).equals(fitted.predict(X[:3]))
    with warnings.catch_warnings(action="ignore"):
        loo = load_arviz().loo(stored.to_arviz())
    each = np.tensordot(case.mass, np.exp(-case.log_likelihood(*case.grid).clip(-600)), 2)
    elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo
    assert elpd == pytest.approx(-np.log(each).sum(), abs=0.3)
