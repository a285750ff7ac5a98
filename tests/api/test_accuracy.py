"""Dropout and VI against HMC on small networks, and the verdict on cases whose answer is known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from support import judging, linear, with_last_layer

import ppl_compare as pc

GAP, MOONS = "gap/mlp-50", "moons/mlp-16x2-tanh"
APPROXIMATIONS = ["dropout", "meanfield"]
published = cache(pc.Reference.load)


@cache
def fitted(name, method):
    """HMC's seed is not the published reference's."""
    return pc.fit(published(name).model, published(name).train, method, seed=1)


def judged(result, posterior):
    own = result.posteriors["hmc"], result.train, result.probes, result.probes["test"]
    return judging(*own).entry(posterior, True)


def more_moons():
    """Among the reference's own 20 test rows, each is worth 0.05 of the accuracy."""
    x, y = make_moons(400, noise=0.2, random_state=1)
    return pc.Dataset(
        pd.DataFrame(x, columns=["x1", "x2"]),
        pd.Series(np.array(["upper", "lower"])[y], name="moon"),
    )


def close_to_hmc(scores, hmc):
    """The stated bounds: RMSE within 25% or accuracy within 0.07, log-likelihood within 0.25."""
    if "rmse" in hmc:
        error_is_close = scores["rmse"] < 1.25 * hmc["rmse"]
    else:
        error_is_close = scores["accuracy"] > hmc["accuracy"] - 0.07
    return error_is_close and scores["log_likelihood"] > hmc["log_likelihood"] - 0.25


@pytest.mark.parametrize("method", APPROXIMATIONS)
@pytest.mark.parametrize("name", [GAP, MOONS])
def test_approximations_predict_nearly_as_well_as_hmc(name, method):
    fit, test = fitted(name, method), published(name).test if name == GAP else more_moons()
    hmc = fitted(name, "hmc").score(test)
    assert fit.converged
    assert close_to_hmc(fit.score(test), hmc)
    assert not close_to_hmc(with_last_layer(fit, lambda values: 0.1 * values).score(test), hmc)


def test_hmc_finds_the_noise_and_is_calibrated():
    hmc = fitted(GAP, "hmc").score(published(GAP).test)
    assert hmc["rmse"] == pytest.approx(0.15, abs=4.5 * 0.15 / np.sqrt(2 * 400))
    assert hmc["coverage"] == pytest.approx(0.95, abs=4.5 * np.sqrt(0.95 * 0.05 / 400))


@pytest.mark.parametrize("method", APPROXIMATIONS)
def test_approximations_are_too_narrow_in_a_gap(method):
    entry = published(GAP).judge(fitted(GAP, method))
    assert entry["sd_ratio"]["between"] < 0.5
    assert entry["verdict"] == "unfaithful"
    assert entry["distance_interval"]["between"][0] > 0.25 > entry["floor"]["between"]
    assert entry["mass_covered"]["between"] < 0.7


@pytest.mark.parametrize("name", [GAP, MOONS])
def test_a_second_hmc_run_is_faithful(name):
    entry = published(name).judge(fitted(name, "hmc"))
    assert (entry["verdict"], entry["predictive_verdict"]) == ("faithful", "faithful")
    assert entry["sd_ratio"]["between"] == pytest.approx(1, abs=0.1)


def test_its_draws_are_unfaithful_once_they_are_permuted_at_each_point(rng):
    f = np.concatenate(fitted(GAP, "hmc").functions(published(GAP).points).to_numpy())
    whole, permuted = map(published(GAP).judge, (f, rng.permuted(f, axis=0)))
    assert (whole["verdict"], permuted["verdict"]) == ("faithful", "unfaithful")
    assert permuted["distance"] == pytest.approx(whole["distance"])


def test_hard_labels_are_unfaithful():
    entry = published(MOONS).judge(with_last_layer(fitted(MOONS, "hmc"), lambda w: 1e3 * w))
    assert entry["agreement"] > 0.97
    assert (entry["verdict"], entry["predictive_verdict"]) == ("unfaithful", "unfaithful")


def test_short_chains_are_inconclusive():
    short = pc.fit(published(GAP).model, published(GAP).train, "hmc", draws=40)
    assert not short.converged
    assert "ess_bulk" in short.certificate.failures
    entry = pc.Judge(short, published(GAP).test)(fitted(GAP, "dropout"))
    assert (entry["verdict"], entry["predictive_verdict"]) == ("inconclusive", "inconclusive")
    assert entry["cause"] == "uncertified"


@pytest.fixture(scope="module")
def orthogonal():
    rng = np.random.default_rng(0)
    x = np.sqrt(40) * np.linalg.qr(rng.normal(size=(40, 3)))[0]
    data = pc.Dataset(x, x @ [1.0, -0.5, 0.0] + rng.normal(size=40))
    test = pc.Dataset(rng.normal(size=(20, 3)), rng.normal(size=20))
    return pc.compare(linear(3), data, test=test, methods=["meanfield", "hmc"])


def test_the_landmarks_span_the_scale(orthogonal):
    landmarks = orthogonal.summary["reference"]["landmarks"]
    assert list(landmarks["no_uncertainty"].values()) == pytest.approx([1.0] * 4, abs=1e-4)
    assert landmarks["prior"]["train"] > np.sqrt(41) - 1  # the sds alone are so far apart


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
