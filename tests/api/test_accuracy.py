"""Dropout and VI against HMC on small networks, and the verdict on cases whose answer is known."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from support import judging, linear, with_last_layer

import ppl_compare as pc

MODEL = pc.Model([16])
APPROXIMATIONS = ["dropout", "meanfield"]


def two_clusters(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([-1, 1], rows) * rng.uniform(1, 2, rows)
    return pc.Dataset(x, np.sin(1.5 * x) + 0.2 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def regression():
    return pc.compare(MODEL, two_clusters(150, 0), test=two_clusters(400, 1))


@pytest.fixture(scope="module")
def classification():
    train, test = (
        pc.Dataset(*make_moons(rows, noise=0.3, random_state=rows)) for rows in (150, 400)
    )
    return pc.compare(MODEL, train, test=test)


def judged(result, posterior, reference=None):
    reference = reference or result.posteriors["hmc"]
    return judging(reference, result.train, result.probes, result.probes["test"]).entry(
        posterior, True
    )


def close_to_hmc(scores, hmc):
    """The stated bounds: RMSE within 25% or accuracy within 0.07, log-likelihood within 0.25."""
    if "rmse" in hmc:
        error_is_close = scores["rmse"] < 1.25 * hmc["rmse"]
    else:
        error_is_close = scores["accuracy"] > hmc["accuracy"] - 0.07
    return error_is_close and scores["log_likelihood"] > hmc["log_likelihood"] - 0.25


@pytest.mark.parametrize("method", APPROXIMATIONS)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_approximations_predict_nearly_as_well_as_hmc(task, method, request):
    result = request.getfixturevalue(task)
    methods = result.summary["methods"]
    assert result.summary["reference"]["certified"]
    assert methods[method]["converged"]
    assert close_to_hmc(methods[method], methods["hmc"])
    shrunk = with_last_layer(result.posteriors[method], lambda values: 0.1 * values)
    assert not close_to_hmc(shrunk.score(result.test), methods["hmc"])


def test_hmc_finds_the_noise_and_is_calibrated(regression):
    hmc = regression.summary["methods"]["hmc"]
    assert hmc["rmse"] == pytest.approx(0.2, abs=4.5 * 0.2 / np.sqrt(2 * 400))
    assert hmc["coverage"] == pytest.approx(0.95, abs=4.5 * np.sqrt(0.95 * 0.05 / 400))


@pytest.mark.parametrize("method", APPROXIMATIONS)
def test_approximations_are_too_narrow_in_a_gap(regression, method):
    entry = regression.summary["methods"][method]
    assert entry["sd_ratio"]["between"] < 0.5
    assert entry["verdict"] == "unfaithful"
    assert entry["distance_interval"]["between"][0] > 0.25 > entry["floor"]["between"]
    assert entry["mass_covered"]["between"] < 0.7


def test_hmcs_own_draws_are_faithful_until_they_are_permuted_at_each_point(regression, rng):
    f = np.concatenate(regression.posteriors["hmc"].functions(regression.points).to_numpy())
    for draws, word in ((f, "faithful"), (rng.permuted(f, axis=0), "unfaithful")):
        entry = regression.judge(draws).summary["methods"]["yours"]
        assert (entry["verdict"], max(entry["distance"].values())) == (word, 0)


def test_the_landmarks_span_the_scale(regression):
    landmarks = regression.summary["reference"]["landmarks"]
    assert list(landmarks["no_uncertainty"].values()) == pytest.approx([1.0] * 4, abs=1e-4)
    assert landmarks["prior"]["train"] > 10


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_second_hmc_run_is_faithful(task, request):
    result = request.getfixturevalue(task)
    entry = judged(result, pc.fit(MODEL, result.train, "hmc", seed=1))
    assert (entry["verdict"], entry["predictive_verdict"]) == ("faithful", "faithful")
    assert entry["sd_ratio"]["between"] == pytest.approx(1, abs=0.1)


def test_hard_labels_are_unfaithful(classification):
    entry = judged(
        classification,
        with_last_layer(classification.posteriors["hmc"], lambda values: 1e3 * values),
    )
    assert entry["agreement"] > 0.97
    assert (entry["verdict"], entry["predictive_verdict"]) == ("unfaithful", "unfaithful")


def test_short_chains_are_inconclusive(regression):
    short = pc.fit(MODEL, regression.train, "hmc", draws=40)
    assert not short.converged
    assert "ess_bulk" in short.certificate.failures
    entry = judged(regression, regression.posteriors["dropout"], reference=short)
    assert (entry["verdict"], entry["predictive_verdict"]) == ("inconclusive", "inconclusive")
    assert entry["cause"] == "uncertified"


@pytest.fixture(scope="module")
def orthogonal():
    rng = np.random.default_rng(0)
    x = np.sqrt(40) * np.linalg.qr(rng.normal(size=(40, 3)))[0]
    data = pc.Dataset(x, x @ [1.0, -0.5, 0.0] + rng.normal(size=40))
    test = pc.Dataset(rng.normal(size=(20, 3)), rng.normal(size=20))
    return pc.compare(linear(3), data, test=test, methods=["meanfield", "hmc"])


def test_meanfield_is_faithful_on_orthogonal_inputs(orthogonal):
    entry = orthogonal.summary["methods"]["meanfield"]
    assert (entry["verdict"], entry["predictive_verdict"]) == ("faithful", "faithful")


def test_hmc_with_its_spread_halved_is_unfaithful(orthogonal):
    halved = with_last_layer(orthogonal.posteriors["hmc"], lambda w: (w + w.mean(axis=(0, 1))) / 2)
    entry = judged(orthogonal, halved)
    assert entry["verdict"] == "unfaithful"
    assert list(entry["distance"].values()) == pytest.approx([0.5] * 4, abs=1e-3)
    assert list(entry["sd_ratio"].values()) == pytest.approx([0.5] * 4, abs=1e-3)
    # The noise hides it from a practitioner.
    assert entry["predictive_verdict"] == "faithful"
