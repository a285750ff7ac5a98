"""Chains from the prior take a fast wave for noise, though the mass is in weights that fit it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import exact_linear, first_screen, linear

import ppl_compare as pc
from ppl_compare.api.comparison import Comparison
from ppl_compare.checks.recommendation import Standing, recommend
from ppl_compare.data.problem import Problem
from ppl_compare.methods import hmc
from ppl_compare.methods.sampling import forecast, mass
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.store.cache import Cache

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODEL = pc.Model([20], activation="tanh", prior={"weight_sd": "learned"})
NOISE, CONSTANT = 0.1, 0.5**0.5  # the RMSE of the truth, and of a constant


def wave(seed, trend=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.7, 1.7, 200)
    return pc.Dataset(x[:, None], np.sin(14 * x) + trend * x + NOISE * rng.normal(size=200))


def rmse(fit):
    return fit.score(wave(1))["rmse"]


@pytest.fixture(autouse=True)
def short_pools(monkeypatch):
    """In the better mode the steps are tiny, so the exact chains are given up there at once."""
    begin = hmc._Run.begin

    def begun(run, mode):
        begin(run, mode)
        if mode:
            run.pace = 1e9

    monkeypatch.setattr(hmc._Run, "begin", begun)
    monkeypatch.setattr(hmc, "is_settled", lambda found, _: found.provisional)


@pytest.fixture(scope="module")
def misled():
    """What the chains find when nothing looks wider than the prior."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mass, "leaves_structure", lambda *_: False)
        found = pc.compare(MODEL, wave(0), test=wave(1), methods=["langevin", "hmc"])
    assert found.posteriors["hmc"].grade == "certified"
    return found


@pytest.fixture(scope="module")
def better():
    fit = pc.fit(MODEL, wave(0), "langevin", max_steps=60_000, chains=4)
    return replace(fit, record=replace(fit.record, converged=True))


def test_when_nothing_beats_a_constant_that_is_the_headline_and_nothing_is_recommended(misled):
    summary = misled.summary
    assert summary["methods"]["langevin"]["beats_constant"] is False
    assert summary["methods"]["hmc"]["rmse"] == pytest.approx(CONSTANT, rel=0.1)
    assert first_screen(summary).startswith("No method predicts better than a constant")
    assert summary["recommendation"]["cause"] == "none_beats_constant"
    for beats, chosen in ((False, None), (True, "langevin")):
        standing = Standing("faithful", "faithful", "calibrated", beats, 1.0, 1, {})
        assert recommend({"langevin": standing}, "certified").verdict == chosen


def test_langevin_looks_wider_too(better):
    assert rmse(better) < 2 * NOISE


def test_a_stored_certificate_is_held_to_wide_starts_and_the_better_mode_is_sampled(misled):
    old = misled.posteriors["hmc"]
    old = replace(old, certificate=replace(old.certificate, looked_wider=False))
    assert hmc.can_go_on(old, hmc.Options())
    spent = pc.fit(MODEL, wave(0), "hmc", resume=old, probes=misled.probes, budget=1e-3)
    assert (spent.grade, "a larger budget samples it" in spent.record.status) == ("none", True)
    assert spent.certificate.better_mode == pytest.approx(200 * np.log(7.1), rel=0.1)
    assert [hmc.can_go_on(spent, hmc.Options(budget)) for budget in (1e-3, 600)] == [False, True]
    found = pc.fit(MODEL, wave(0), "hmc", resume=spent)
    assert (found.grade, rmse(found) < 1.5 * NOISE) == ("provisional", True)


def test_a_fit_of_the_run_refutes_the_reference_which_is_then_sampled_again(misled, better):
    comparison = Comparison.prepare(
        MODEL, wave(0), test=wave(1), methods=["hmc"], seed=0, options={}
    )
    judging = comparison.judging(misled.posteriors["hmc"], Cache())
    assert not judging.is_refuted_by(misled.posteriors["langevin"])
    assert judging.is_refuted_by(better)
    assert rmse(judging.hmc) < 1.5 * NOISE


def test_better_weights_withdraw_every_verdict_that_leant_on_the_reference(
    misled, better, tmp_path
):
    judge = pc.Judge(misled.posteriors["hmc"], misled.test)
    assert (judge(better)["verdict"], judge.reference.grade) == ("inconclusive", "none")
    misled.judge(better).save(tmp_path)
    summary = pc.load(tmp_path).summary
    assert {entry["verdict"] for entry in summary["methods"].values()} == {"inconclusive"}
    assert "HMC missed a far better mode" in first_screen(summary)


def test_a_pool_that_misses_the_mode_has_no_grade(better, monkeypatch):
    monkeypatch.setattr(forecast, "least_times", lambda *_: (1e9, 0.0))
    monkeypatch.setattr(mass, "leaves_structure", lambda *_: False)
    pool = pc.fit(MODEL, wave(0), "hmc")
    assert (pool.grade, rmse(pool) > 0.9 * CONSTANT) == ("provisional", True)
    assert pc.Judge(pool)(better)["verdict"] == "inconclusive"


def test_weights_that_only_overfit_refute_nothing(misled, rng):
    """A fit to the noise of one mode fits far better than its draws, and soon joins them."""
    data = pc.Dataset(wave(0).x, rng.normal(size=200))
    reference = pc.fit(MODEL, data, "hmc")
    problem = Problem.pose(MODEL, data)
    w, b = rng.normal(0, 30, (1, 20)), rng.normal(0, 30, 20)
    features = np.c_[np.tanh(problem.x @ w + b), np.ones(200)]
    v = np.linalg.lstsq(features, problem.y, rcond=1e-3)[0]
    own = {"w0": w, "b0": b, "w1": v[:-1], "b1": v[-1], "noise_sd": np.array([0.9])}
    draws = {name: values[None, None] for name, values in own.items()}
    record = replace(reference.record, method="network")
    judge = pc.Judge(reference)
    entry = judge(WeightPosterior(problem.bound, problem.encoding, draws, record, train=data))
    assert (judge.reference.grade, entry["verdict"]) == ("certified", "unfaithful")


@pytest.mark.parametrize(("trend", "wave_too", "left"), [(0, 0, True), (3, 0, True), (3, 1, False)])
def test_a_fit_leaves_room_if_it_explains_nothing_or_its_errors_are_alike(trend, wave_too, left):
    data = wave(0, trend)
    if wave_too:
        data = pc.Dataset(data.x, data.y - np.sin(14 * data.x))
    problem = Problem.pose(pc.Model([1], standardize=False), data)
    own = {"w0": [[1]], "b0": [5], "w1": [[trend]], "b1": [-5 * trend], "noise_sd": [0.7]}
    draws = {name: np.array(values, float)[None, None] for name, values in own.items()}
    assert mass.leaves_structure(problem, draws) == left


def test_the_log_mass_of_a_linear_model_is_its_evidence(rng):
    x = rng.normal(size=(400, 3))
    y = x @ rng.normal(size=3) + rng.normal(size=400)
    mean, precision = exact_linear(x, y)
    problem = Problem.pose(linear(3), pc.Dataset(x, y))
    draws = rng.multivariate_normal(mean, np.linalg.inv(precision), 200)
    found = np.mean([mass.log_mass(problem, z) for z in draws])
    evidence = stats.multivariate_normal(cov=np.eye(400) + x @ x.T).logpdf(y)
    # A draw's log density has the sd √(3/2), and the Fisher information that of 3 × 400 squares.
    assert found == pytest.approx(evidence, abs=4.5 * np.sqrt(1.5 / 200 + 6 / 400))
