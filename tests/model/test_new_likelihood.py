"""A likelihood is one file and one line in a registry, and no tuned path takes it for another."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats
from support import linear, matches
from torch import nn

import ppl_compare as pc
from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.likelihoods.predictive import NumericPredictive
from ppl_compare.model.likelihoods.registry import LIKELIHOODS


@dataclass(frozen=True)
class Gumbel(Likelihood):
    """y − f has the standard Gumbel density. It is skewed, so a Gaussian finds another f."""

    kind = "gumbel"

    def log_densities(self, xp, f, y, parameters):
        return f - y - xp.exp(f - y)

    def predictive(self, f, parameters):
        return GumbelMixture(f)


@dataclass(frozen=True)
class GumbelMixture(NumericPredictive):
    @property
    def means(self):
        return self.f + np.euler_gamma

    @property
    def variances(self):
        return np.full_like(self.f, np.pi**2 / 6)

    def log_densities(self, y):
        return stats.gumbel_r.logpdf(y - self.f)

    def cdf(self, y):
        return stats.gumbel_r.cdf(y - self.f).mean(axis=0)

    def sample(self, rng):
        return rng.gumbel(self.f)


GUMBEL = {"likelihood": {"kind": "gumbel"}}
Y = stats.gumbel_r.ppf((np.arange(30) + 0.5) / 30) + 1
ONE_WEIGHT = pc.Dataset(np.ones((30, 1)), Y)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(LIKELIHOODS, "gumbel", Gumbel)


def log_joint(w):
    return stats.norm.logpdf(w) + stats.gumbel_r.logpdf(Y, np.asarray(w)[..., None]).sum(-1)


def test_hmc_finds_the_posterior_of_quadrature():
    w = np.linspace(-2, 4, 6_001)
    share = special.softmax(log_joint(w))
    mean, sd = share @ w, np.sqrt(share @ (w - share @ w) ** 2)
    f = pc.fit(linear(1, **GUMBEL), ONE_WEIGHT, "hmc").functions([[1.0]])[..., 0]
    assert matches(f, mean, sd)
    assert not matches(f, Y.sum() / 31, 31**-0.5)  # the Gaussian's


def test_dropout_with_nothing_dropped_finds_the_mode():
    f = pc.fit(linear(1, **GUMBEL), ONE_WEIGHT, "dropout", drop_rate=0).functions([[1.0]])
    mode = optimize.minimize_scalar(lambda w: -log_joint(w)).x
    assert f.mean().item() == pytest.approx(mode, abs=0.005)


@pytest.mark.parametrize("method", ["meanfield", "mixture"])
def test_vi_finds_the_best_gaussian(method):
    nodes, shares = np.polynomial.hermite_e.hermegauss(40)
    best = optimize.minimize(
        lambda v: -np.average(log_joint(v[0] + np.exp(v[1]) * nodes), weights=shares) - v[1], [0, 0]
    ).x
    f = pc.fit(linear(1, **GUMBEL), ONE_WEIGHT, method).functions([[1.0]])
    assert (f.mean().item(), f.std().item()) == pytest.approx((best[0], np.exp(best[1])), abs=0.02)


def test_a_network_under_it_is_judged_scored_stored_and_reported(rng, tmp_path):
    x = rng.normal(size=(120, 1))
    data, short = pc.Dataset(x, np.abs(x[:, 0]) + rng.gumbel(size=120)), {"max_steps": 1_200}
    options = {"dropout": {"drop_rate": 0.05, **short}, "meanfield": short}
    result = pc.compare(pc.Model([6], **GUMBEL), data, options=options)
    assert result.summary["reference"]["certified"]
    result.save(tmp_path)
    for name, posterior in pc.load(tmp_path).posteriors.items():
        f = posterior.functions(result.test.x).to_numpy().reshape(-1, 12)
        density = stats.gumbel_r.pdf(result.test.y[:, 0] - f).mean(axis=0)
        score = result.summary["methods"][name]["log_likelihood"]
        assert score == pytest.approx(np.log(density).mean())
        # A Gaussian would leave residuals of mean 0. The error of a location is 1/√rows.
        left = result.train.y[:, 0] - posterior.functions(result.train.x).mean(("chain", "draw")).T
        assert left.mean().item() == pytest.approx(np.euler_gamma, abs=3 / np.sqrt(108))


def test_an_audit_turns_a_weight_decay_into_its_prior():
    net = nn.Linear(1, 1, bias=False)
    result = pc.audit(net, ONE_WEIGHT, likelihood="gumbel", weight_decay=4 / len(Y))
    reference = result.posteriors["hmc"]
    # The loss is the mean negative log-likelihood, so the prior's precision is rows × decay.
    assert reference.model.prior.weight_sd == pytest.approx((0.5,))
    assert reference.likelihood.kind == "gumbel"


def test_gp_refuses_it_by_name():
    with pytest.raises(pc.InputError, match=r"gp.*gumbel"):
        pc.fit(linear(1, **GUMBEL), ONE_WEIGHT, "gp")
