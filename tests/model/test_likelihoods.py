"""Each likelihood's density and predictive distribution, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import STANDARD_ERRORS

import ppl_compare as pc
from ppl_compare.model.jax_namespace import JAX
from ppl_compare.model.likelihoods.base import Units
from ppl_compare.model.likelihoods.registry import LIKELIHOODS, remedies
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.torch_namespace import TORCH

OWN = {"noise_sd": 0.6, "excess_df": 1.5, "dispersion": 0.4}


def in_scipy(kind, f, noise_sd=None, excess_df=None, dispersion=None):
    """For heteroscedastic, f has the means and then the log sds."""
    half = f.shape[-1] // 2
    return {
        "gaussian": lambda: stats.norm(f, noise_sd),
        "heteroscedastic": lambda: stats.norm(f[..., :half], np.exp(f[..., half:])),
        "student-t": lambda: stats.t(2 + excess_df, f, noise_sd),
        "log-normal": lambda: stats.lognorm(noise_sd, scale=np.exp(f)),
        "poisson": lambda: stats.poisson(np.exp(f)),
        "negative-binomial": lambda: stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(f))),
        "bernoulli": lambda: stats.bernoulli(special.expit(f)),
    }[kind]()


def log_density(distribution, y):
    return (getattr(distribution, "logpdf", None) or distribution.logpmf)(y)


def bound(kind, outputs, **keys):
    spec = pc.Model(likelihood={"kind": kind, **keys}).likelihood
    return LIKELIHOODS[kind].bind(spec, Units((0.0,) * outputs, (1.0,) * outputs), False)


NUMERIC = [kind for kind, each in LIKELIHOODS.items() if not each.takes_labels]
LIBRARIES = pytest.mark.parametrize("xp", [NUMPY, TORCH, JAX], ids=["numpy", "torch", "jax"])


@LIBRARIES
@pytest.mark.parametrize("kind", [*NUMERIC, "bernoulli"])
def test_log_prob_is_scipys_without_the_blanks(kind, xp, rng):
    likelihood = bound(kind, 2)
    f = rng.normal(size=(3, 40, likelihood.functions))
    own = {name: OWN[name] * rng.uniform(0.5, 2, (3, 2)) for name in likelihood.priors}
    exact = in_scipy(kind, f, **{name: values[:, None] for name, values in own.items()})
    y = exact.rvs(random_state=rng)[0].astype(float)
    y[::3, 0] = y[1::3, 1] = np.nan
    encoded = likelihood.encode(y, Units((0.0, 0.0), (1.0, 1.0)))
    own = {name: xp.asarray(values) for name, values in own.items()}
    found = likelihood.log_prob(xp, xp.asarray(f), xp.asarray(encoded), own)
    np.testing.assert_allclose(found, np.nansum(log_density(exact, y), -1), rtol=2e-5, atol=2e-5)


@LIBRARIES
@pytest.mark.parametrize(
    ("kind", "log_mean", "own"),
    [
        ("poisson", 14.0, {}),
        ("poisson", -12.0, {}),
        ("negative-binomial", 14.0, {"dispersion": 0.5}),
        ("negative-binomial", 1.0, {"dispersion": 1e-7}),
        ("negative-binomial", 1.0, {"dispersion": 100.0}),
        ("student-t", 0.0, {"noise_sd": 1.0, "excess_df": 1e7}),
    ],
)
def test_single_precision_suffices_at_the_extremes(kind, log_mean, own, xp, rng):
    """There, differences of log Γ would be wrong by whole nats."""
    exact = in_scipy(kind, f := np.full((50, 1), log_mean), **own)
    y, own = exact.rvs(random_state=rng).astype(float), {n: xp.asarray([v]) for n, v in own.items()}
    found = bound(kind, 1).log_prob(xp, xp.asarray(f), xp.asarray(y), own)
    np.testing.assert_allclose(found, log_density(exact, y)[:, 0], atol=5e-3)


@LIBRARIES
@pytest.mark.parametrize("scale", ["log-variance", "log-sd", "variance", "sd"])
def test_each_scale_of_a_second_head(scale, xp):
    second, likelihood = np.array([-200.0, -1.0, 3.0]), bound("heteroscedastic", 1, scale=scale)
    given = second if "log" in scale else np.logaddexp(second, 0)
    log_sd = (given if "log" in scale else np.log(given)) / (2 if "variance" in scale else 1)
    f = likelihood.to_f(xp, xp.asarray(np.column_stack([np.ones(3), second])))
    np.testing.assert_allclose(f, np.column_stack([np.ones(3), log_sd]), rtol=1e-5)
    np.testing.assert_allclose(likelihood.read_draws(np.c_[np.ones(3), given]), f, rtol=1e-5)


@pytest.mark.parametrize("kind", ["student-t", "negative-binomial"])
def test_the_priors_of_a_shape(kind):
    likelihood = bound(kind, 1)
    exact = stats.gamma(2, scale=10) if kind == "student-t" else stats.expon()
    found = [*likelihood.priors.values()][-1].log_prob_of_log(NUMPY, np.log([0.7]))
    assert found == pytest.approx(exact.logpdf(0.7) + np.log(0.7))


def mixture(kind, rng, draws, centre=0.0, spread=1.0):
    likelihood = bound(kind, 2)
    f = spread * rng.normal(size=(draws, 5, likelihood.functions))
    f[..., :2] += centre
    own = {name: OWN[name] * rng.uniform(0.5, 2, (draws, 1, 2)) for name in likelihood.priors}
    return likelihood.predictive(f, own), in_scipy(kind, f, **own)


@pytest.mark.parametrize("kind", NUMERIC)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    draws=st.integers(1, 30),
    centre=st.floats(-8, 12),
    spread=st.floats(0, 3),
    probability=st.floats(1e-4, 1 - 1e-4),
)
def test_quantiles_are_the_true_mixtures(kind, draws, centre, spread, probability):
    predictive, exact = mixture(kind, np.random.default_rng(0), draws, centre, spread)
    with np.errstate(all="ignore"):
        found = predictive.quantile(probability)
    reached, slack = exact.cdf(found).mean(axis=0), 1e-3 * min(probability, 1 - probability)
    if hasattr(exact, "logpdf"):
        np.testing.assert_allclose(reached, probability, atol=slack)
    else:
        assert found.dtype.kind == "i"
        assert (reached >= probability - 1e-9).all()
        assert (exact.cdf(found - 1).mean(axis=0) < probability + 1e-9).all()


@pytest.mark.parametrize("kind", NUMERIC)
def test_moments_and_crps_are_the_true_mixtures(kind, rng):
    predictive, exact = mixture(kind, rng, 3, spread=0.5)
    np.testing.assert_allclose(predictive.mean, exact.mean().mean(axis=0))
    np.testing.assert_allclose(predictive.function_sd, exact.mean().std(axis=0))
    variance = exact.var().mean(axis=0) + exact.mean().var(axis=0)
    np.testing.assert_allclose(predictive.sd**2, variance)
    samples = np.array([predictive.sample(rng) for _ in range(1_000)]).reshape(-1, 5, 2)
    assert (
        abs(samples.mean(0) - predictive.mean) < STANDARD_ERRORS * (variance / 3e3) ** 0.5
    ).all()
    y, grid = np.full((5, 2), 2.0), np.arange(-40, 80, 0.02)[:, None, None, None] + 0.01
    crps = 0.02 * ((exact.cdf(grid).mean(axis=1) - (grid[:, 0] >= y)) ** 2).sum(axis=0)
    # A thousand pairs for each of ten values leave a standard error under 1% of their mean.
    assert predictive.crps(y).mean() == pytest.approx(crps.mean(), rel=0.04)


@pytest.mark.parametrize(("factor", "right"), [(1, True), (2, False)])
def test_small_counts_from_the_true_model_score_as_calibrated(factor, right, rng):
    predictive = bound("poisson", 1).predictive(np.full((1, 20_000, 1), np.log(0.7)), {})
    values = predictive.row_scores(y := rng.poisson(0.7 * factor, (20_000, 1)).astype(float))
    scores = predictive.scores(values)
    assert (scores["calibration_error"] < STANDARD_ERRORS * 0.5 / 20_000**0.5) == right
    with np.errstate(all="ignore"):
        lower, upper = predictive.interval(0.95)
    assert scores["coverage"] == ((lower <= y) & (y <= upper)).mean()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"kind": "poisson", "noise_sd": 1}, "leave noise_sd out"),
        ({"kind": "heteroscedastic", "noise_sd": 1}, "leave noise_sd out"),
        ({"kind": "heteroscedastic", "scale": "precision"}, "log-variance, log-sd"),
        ({"scale": "sd"}, 'needs kind = "heteroscedastic"'),
        ({"kind": "student-t", "df": 2}, "above 2"),
        ({"kind": "negative-binomial", "dispersion": [1]}, "positive number"),
        ({"noise_sd": [1, -1]}, "Each noise_sd"),
        ({"noise_sd": []}, "one for each target"),
        ({"kind": ["poisson"]}, "Unknown likelihood kind"),
        (3, "must be a kind"),
    ],
)
def test_a_bad_table_is_refused(table, words):
    with pytest.raises(pc.InputError, match=words):
        pc.Model(likelihood=table)


def test_a_remedy_takes_the_targets():
    assert remedies("negative", np.array([0.0, 3, np.nan]), "gaussian")[0] == "poisson"
    assert remedies("negative", np.array([0.5, 3]), "gaussian") == ["log-normal"]
    assert remedies("uneven", np.array([-0.5, 3]), "gaussian") == ["heteroscedastic"]
    assert remedies("narrow", np.array([0.0, 3]), "poisson") == ["negative-binomial"]
