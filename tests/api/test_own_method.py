"""Draws from another library, a registered method, and the check for a user's own tests."""

from importlib.metadata import EntryPoint, EntryPoints

import jax
import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm
from support import exact_linear, linear

import ppl_compare as pc
from ppl_compare.methods import hmc, registry
from ppl_compare.testing import assert_faithful

MODEL = linear(2)


def exact(data, widening=1.0):
    """The true posterior, as a function from a data frame to draws."""
    mean, precision = exact_linear(data.x, data.y[:, 0])
    w = multivariate_normal(mean, widening**2 * np.linalg.inv(precision)).rvs(4_000, 0)
    return lambda table: w @ table[["dose", "age"]].to_numpy().T


def laplace(joint, seed, widening=1.0):
    zero = torch.zeros(joint.size, dtype=torch.float64)
    covariance = -torch.func.hessian(joint.log_density)(zero).inverse()
    mean = covariance @ torch.func.grad(joint.log_density)(zero)
    return np.random.default_rng(seed).multivariate_normal(mean, widening**2 * covariance, 4_000)


@pytest.fixture(scope="module")
def result(line):
    return pc.compare(MODEL, line, methods=["hmc"])


@pytest.fixture(autouse=True)
def nothing_registered():
    yield
    registry.REGISTERED.clear()


def test_draws_get_the_same_verdicts_and_report(result, tmp_path):
    result.save(tmp_path / "reference")
    stored = pc.load(tmp_path / "reference")
    both = stored.judge(exact(result.train)(stored.points), "exact")
    both = both.judge(exact(result.train, 0.5), "narrow", noise_sd=0.2)
    good, bad = (both.summary["methods"][name] for name in ("exact", "narrow"))
    assert (good["verdict"], good["predictive_verdict"]) == ("faithful", "faithful")
    assert (bad["verdict"], bad["predictive_verdict"]) == ("unfaithful", "unfaithful")
    assert bad["distance"]["train"] == pytest.approx(0.5, abs=0.06)
    assert list(stored.posteriors) == ["hmc"]
    with pytest.raises(pc.InputError, match="different run"):
        both.save(tmp_path / "reference")
    assert "narrow" in both.save(tmp_path / "both").read_text("utf-8")
    again = pc.load(tmp_path / "both").posteriors["narrow"]
    assert again.predict(result.test.x).equals(both.posteriors["narrow"].predict(result.test.x))
    with pytest.raises(pc.InputError, match="known only at the points"):
        again.predict([[9.0, 9.0]])


def test_a_posterior_of_another_model_is_judged_in_the_users_units(result, line):
    with pytest.raises(pc.InputError, match="other rows"):
        result.judge(pc.fit(MODEL, line, "gp"))
    vague = pc.Model([], prior={"weight_sd": 5}, likelihood={"noise_sd": 1.0}, standardize=True)
    entry = result.judge(pc.fit(vague, result.train, "gp")).summary["methods"]["yours"]
    assert entry["predictive_distance"] < 0.5 < 2 * max(entry["distance"].values())


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        (lambda f: f.T, {}, "a column for each"),
        (lambda f: f[0], {}, "a column for each"),
        (lambda f: laplace, {}, "register_method"),
        (lambda f: f * np.nan, {}, "not finite"),
        (lambda f: f, {"noise_sd": -1}, "positive"),
        (lambda f: f, {"noise_sd": [1, 2, 3]}, "what its axes are"),
        (lambda f: f, {"name": "HMC"}, "taken"),
        (lambda f: f, {"name": "data"}, "taken"),
        (lambda f: f, {"name": "../x"}, "cannot name"),
    ],
)
def test_bad_draws_are_refused(change, more, message, result):
    with pytest.raises(pc.InputError, match=message):
        result.judge(change(exact(result.train)(result.points)), **more)


def test_a_noise_is_never_recycled_into_another_shape(line):
    data, quick = pc.Dataset(line.x, np.hstack([line.y, -line.y])), {"hmc": {"draws": 20}}
    result = pc.compare(MODEL, data, methods=["hmc"], options=quick)
    f, noise = np.zeros((500, len(result.points), 2)), np.tile([1.0, 9.0], (500, 1))
    np.testing.assert_array_equal(
        result.judge(f, noise_sd=noise).posteriors["yours"].noise()[:, 0], noise
    )
    with pytest.raises(pc.InputError, match=r"\(draw 500, .* in that order"):
        result.judge(f, noise_sd=noise.T)


def test_two_classes_take_log_odds_and_refuse_probabilities(line):
    result = pc.compare(pc.Model([]), pc.Dataset(line.x, line.y > 0), methods=["hmc"])
    logits = result.posteriors["hmc"].functions(result.points).to_numpy()
    entry = result.judge(logits[..., 1] - logits[..., 0]).summary["methods"]["yours"]
    assert max(entry["distance"].values()) < 1e-4
    shares = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    for given in (shares, shares[..., 1]):
        with pytest.raises(pc.InputError, match="give logits"):
            result.judge(given)


def test_the_joint_is_the_model_in_every_library(line, rng):
    joint = pc.Joint(linear(2, noise_sd="learned"), line)
    z = rng.normal(size=(5, joint.size))
    noise = np.exp(z[:, 2:])
    prior = norm.logpdf(z[:, :2]).sum(axis=1) + (np.log(2 * noise) + norm.logpdf(noise))[:, 0]
    expected = prior + norm.logpdf(line.y[:, 0], z[:, :2] @ line.x.T, noise).sum(axis=1)
    for array in (z, torch.tensor(z), torch.tensor(z).float(), jax.numpy.asarray(z)):
        np.testing.assert_allclose(joint.log_density(array), expected, rtol=1e-5)
    assert np.isfinite(jax.jit(jax.grad(joint.log_density))(z[0])).all()


def test_the_joint_takes_positions_of_every_kind(line, rng):
    joint = pc.Joint(MODEL, line)
    z, rows = rng.normal(size=(5, joint.size)), np.array([4, 2, 0])
    expected = norm.logpdf(line.y[rows, 0], z @ line.x[rows].T)
    for library in (np.asarray, torch.tensor, jax.numpy.asarray):
        for positions in (rows, [4, 2, 0], range(4, -1, -2), slice(4, None, -2), library(rows)):
            found = joint.log_likelihood(library(z), positions)
            np.testing.assert_allclose(found, expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(joint.log_likelihood)(z, rows), expected, rtol=1e-5)


def test_a_registered_method_is_like_the_rest(line, tmp_path):
    pc.register_method("laplace", lambda joint, seed, widening=1: laplace(joint, seed, widening))
    with pytest.raises(pc.InputError, match="use one of: widening"):
        pc.fit(MODEL, line, "laplace", width=2)
    pc.register_method("laplace", lambda joint, seed, **options: laplace(joint, seed, **options))
    assert pc.fit(MODEL, line, "laplace", widening=2).record.settings == {"widening": 2}
    options = {"wide": {"method": "laplace", "widening": 2}}
    pc.register_method("laplace", laplace)
    labels = ["hmc", "laplace", "wide"]
    table = pc.grid(line, folder=tmp_path, models=MODEL, methods=labels, options=options, workers=1)
    assert table["verdict"].tolist() == ["faithful", "faithful", "unfaithful"]


@pytest.mark.parametrize(
    ("arrange", "converged"),
    [
        (lambda z: z.reshape(4, 1_000, 2), True),
        (lambda z: z.reshape(4, 1_000, 2) + 0.3 * np.arange(4)[:, None, None], False),
        (lambda z: z[None] + np.linspace(0, 1, 4_000)[:, None], False),
        (lambda z: np.zeros((4, 1_000, 2)), False),
        (lambda z: pc.Draws(z, converged=False, status="Out of steps."), False),
        (lambda z: pc.Draws(z, status="Exact."), True),
    ],
    ids=["mixed", "apart", "drifting", "frozen", "says not", "says so"],
)
def test_a_registered_method_that_has_not_converged_gets_no_verdict(arrange, converged, result):
    pc.register_method("sampler", lambda joint, seed: arrange(laplace(joint, seed)))
    entry = result.judge(pc.fit(MODEL, result.train, "sampler")).summary["methods"]["yours"]
    assert entry["converged"] == converged
    assert entry["verdict"] == ("faithful" if converged else "inconclusive")


def test_nor_do_draws_from_chains_that_disagree(result):
    chains = exact(result.train)(result.points).reshape(4, 1_000, -1)
    assert result.judge(chains).summary["methods"]["yours"]["verdict"] == "faithful"
    entry = result.judge(chains + np.arange(4)[:, None, None]).summary["methods"]["yours"]
    assert (entry["verdict"], "R-hat" in entry["status"]) == ("inconclusive", True)


def test_an_installed_package_may_bring_a_method(line, monkeypatch):
    point = EntryPoint("brought", f"{__name__}:laplace", registry.PLUGINS)
    monkeypatch.setattr(registry, "entry_points", lambda group: EntryPoints([point]))
    assert list(pc.compare(MODEL, line, methods="brought").posteriors) == ["brought"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda joint, seed: np.zeros((9, 3)), r"return \(draws, 2\)"),
        (lambda joint, seed: np.full((9, 2), np.inf), "diverged"),
        (lambda joint: None, "cannot be called"),
    ],
)
def test_a_faulty_method_is_told_how(function, message, line):
    pc.register_method("faulty", function)
    with pytest.raises(pc.InputError, match=message):
        pc.fit(MODEL, line, "faulty")


def test_assert_faithful_keeps_its_reference_and_says_where_and_by_how_much(line, monkeypatch):
    assert_faithful(MODEL, line, exact(line))
    assert_faithful(MODEL, line, "gp", predictive=True)
    monkeypatch.setattr(hmc, "fit", None)
    with pytest.raises(
        AssertionError, match=r"(?s)unfaithful.*beyond: distance 0\.[45].*0\.[45]\d times"
    ):
        assert_faithful(MODEL, line, exact(line, 0.5))
    with pytest.raises(AssertionError, match=r"(?s)meanfield is inconclusive.*raise max_steps"):
        assert_faithful(MODEL, line, "meanfield", max_steps=20)
