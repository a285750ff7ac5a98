"""The published references, and those that a user saves."""

import subprocess
import sys
from dataclasses import replace

import build_references
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from support import linear, matches
from torch import nn

import ppl_compare as pc
from ppl_compare.reference import suite
from ppl_compare.reference.provisional import Pooling
from ppl_compare.report import leaderboard
from ppl_compare.store import netcdf
from ppl_compare.store.references import STEP, packed, unpacked
from ppl_compare.testing import assert_faithful

NUMPY_ALONE = """
import sys
import numpy as np
import ppl_compare as pc

reference = pc.Reference.load("sequences/gru-4")
draws = np.random.default_rng(0).normal(size=(4, 300, len(reference.points), 1))
print(reference.judge(draws)["verdict"], {"torch", "jax", "pyro", "numpyro"} & {*sys.modules})
"""


@pytest.fixture(scope="module")
def closed_form():
    """The linear reference, and a function that draws from its posterior as worked out here."""
    reference = pc.Reference.load("diabetes/linear")
    x, y = reference.train.x, reference.train.y[:, 0]

    def design(rows):
        return np.c_[(rows - x.mean(axis=0)) / x.std(axis=0), np.ones(len(rows))]

    noise, prior = 54 / y.std(), np.r_[[1.4142**2 / 10] * 10, 1]
    covariance = np.linalg.inv(np.diag(1 / prior) + design(x).T @ design(x) / noise**2)
    mean = covariance @ design(x).T @ (y - y.mean()) / y.std() / noise**2

    def draws(rows, widening=1.0, count=4_000):
        weights = multivariate_normal(mean, widening**2 * covariance).rvs(count, 0)
        return y.mean() + y.std() * weights @ design(np.asarray(rows)).T

    return reference, draws


def test_the_suite_is_whole_and_small():
    table = pc.references()
    assert sorted(build_references.problems()) == [*table["name"]]
    assert len(table) >= 16
    assert sum(path.stat().st_size for path in suite.FOLDER.iterdir()) < 10e6
    assert {*leaderboard.stored()["version"]} == {*table["version"]}


@pytest.mark.parametrize("name", suite.published())
def test_a_published_reference_earns_its_certificate_from_the_stored_draws(name):
    reference, (stated, groups) = pc.Reference.load(name), netcdf.read(suite.path_of(name))
    assert {*groups} == {"f", "parameters"}  # and no rows
    assert reference.version == stated["version"]
    assert reference.model.label == build_references.problems()[name].model.label
    facts, draws = reference.provenance, reference.graded.draws
    assert (reference.grade, facts["nuts"]["verdict"]) == ("certified", "faithful")
    assert reference.bound.has_one_mode or facts["optimised_starts"] == 32
    assert max(reference._setting.fidelity.functions.floor.values()) < 0.1
    chains = draws.judged[:, :, ::4]
    again = type(reference.graded).certify(chains, reference.graded.provenance.functions, 0, 0.1)
    assert again.certificate.rhat_max < 1.02
    assert again.certificate.ess_bulk_min > 400


def test_the_linear_reference_is_the_closed_form(closed_form):
    reference, draws = closed_form
    f, exact = reference.graded.draws.f[:, :, ::8, 0], draws(reference.probed.x[::8], count=200_000)
    assert matches(f, exact.mean(axis=0), exact.std(axis=0))
    assert not matches(f, exact.mean(axis=0), 1.15 * exact.std(axis=0))


def test_exact_draws_are_faithful_and_faulty_ones_are_not(closed_form, rng):
    reference, draws = closed_form
    good = reference.judge(exact := draws(reference.points))
    assert (good["verdict"], good["predictive_verdict"]) == ("faithful", "faithful")
    assert good["log_likelihood"] == pytest.approx(
        reference.provenance["log_likelihood"], abs=0.005
    )
    assert min(good["rank_agreement"].values()) > 0.9
    narrow = reference.judge(draws(reference.points, 0.5))
    assert narrow["verdict"] == "unfaithful"
    assert narrow["distance"]["train"] == pytest.approx(0.5, abs=0.05)
    assert reference.judge(rng.permuted(exact, axis=0))["verdict"] == "unfaithful"
    with pytest.raises(pc.InputError, match="standardised units"):
        reference.judge((exact - reference.train.y.mean()) / reference.train.y.std())


def test_judging_imports_no_back_end():
    done = subprocess.run([sys.executable, "-c", NUMPY_ALONE], capture_output=True, text=True)
    assert done.stdout.strip() == "unfaithful set()", done.stderr


def test_an_assertion_takes_a_published_name(closed_form):
    _, draws = closed_form
    assert_faithful("diabetes/linear", draws)
    assert_faithful("diabetes/linear", "laplace", predictive=True)
    with pytest.raises(AssertionError, match="unfaithful"):
        assert_faithful("diabetes/linear", lambda table: draws(table, 0.5))
    with pytest.raises(AssertionError, match="unfaithful"):
        assert_faithful("diabetes/linear", lambda joint, seed, n: np.zeros((n, joint.size)), n=9)
    with pytest.raises(pc.InputError, match="cannot resolve a tolerance"):
        assert_faithful("diabetes/linear", draws, tolerance=0.01)
    with pytest.raises(pc.InputError, match="its own rows"):
        assert_faithful("diabetes/linear", draws, probes=[[0.0] * 10])


def test_other_rows_are_noticed(monkeypatch):
    train, test = suite.rows_of("trend")
    train.y[3] += 0.01
    monkeypatch.setitem(suite.ROWS, "trend", lambda: (train, test))
    with pytest.raises(pc.InputError, match="not those that it was sampled for"):
        pc.Reference.load("trend/mlp-20")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 12), st.floats(-1e9, 1e9), st.sampled_from([None, STEP]))
def test_packing_keeps_every_value_to_a_small_share_of_its_sd(seed, rank, offset, step):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(rank, 20)) * 0.3 ** np.arange(rank)[:, None]
    f = offset + (rng.standard_t(3, size=(4, 100, rank)) @ mixing).reshape(4, 100, 10, 2)
    f[:, :, 0] = 2.0
    errors = np.sqrt(np.square(unpacked(packed(f, step)) - f).mean(axis=(0, 1)))
    assert (errors <= (step or 2e-4) / 2 * f.std(axis=(0, 1))).all()


@pytest.fixture(scope="module")
def result(line):
    return pc.compare(linear(2), line, methods=["hmc", "laplace"])


def test_a_saved_reference_judges_as_its_run_did(result, tmp_path):
    stored = pc.Reference.load(result.reference.save(tmp_path / "mine.nc"))
    assert (stored.version, stored.model) == (result.reference.version, linear(2))
    assert stored.train.inputs.equals(result.train.inputs)
    found, wanted = stored.judge(result.posteriors["laplace"]), result.summary["methods"]["laplace"]
    assert found.keys() == wanted.keys()
    assert (found["verdict"], found["reason"]) == ("faithful", wanted["reason"])
    assert found["distance"] == pytest.approx(wanted["distance"], rel=1e-4)


def test_a_saved_reference_keeps_a_lesser_grade(result, tmp_path):
    graded = (reference := result.reference).graded
    pooled = replace(graded.certificate, certified=False, provisional=True)
    pool = Pooling(np.array([1, 0]), 0.01), replace(graded.draws, f=graded.draws.f + 0.01)
    reference = replace(reference, graded=replace(graded, certificate=pooled, pool=pool))
    stored = pc.Reference.load(reference.save(tmp_path / "pool.nc"))
    found, wanted = (each.judge(result.posteriors["laplace"]) for each in (stored, reference))
    assert (stored.grade, found["cause"]) == ("provisional", "provisional")
    assert found["reason"] == wanted["reason"]


def test_a_saved_reference_keeps_the_leeway_of_a_prior_that_we_chose(result, tmp_path):
    draws, laplace = result.reference.graded.draws, result.posteriors["laplace"]
    wider = replace(draws, f=2 * draws.f - draws.f.mean(axis=(0, 1)))
    f = np.concatenate(laplace.functions(result.reference.points).to_numpy())
    for others, verdict in (([], "unfaithful"), ([wider], "inconclusive")):
        path = replace(result.reference, other_priors=others).save(tmp_path / "mine.nc")
        assert pc.Reference.load(path).judge(1.6 * f - 0.6 * f.mean(axis=0))["verdict"] == verdict


def test_a_network_is_not_scored_on_rows_that_it_may_have_seen(result):
    reference, net = result.reference, nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1))
    net[1].weight.data = torch.tensor([[2.0, -1.0]])
    unsure, sure = (reference.judge(net, trained_on=rows) for rows in (None, reference.train))
    assert (unsure["log_likelihood"], unsure["predictive_cause"]) == (None, "may_have_seen")
    assert sure["log_likelihood"] < 0


def test_classes_and_a_published_reference_are_saved_with_their_rows(tmp_path):
    published = pc.Reference.load("rare/mlp-20")
    copy = pc.Reference.load(published.save(tmp_path / "copy.nc"))
    assert copy.version == published.version
    assert copy.points.equals(published.points)
    assert (copy.train.y == published.train.y).all()


def test_saving_loses_nothing_and_loading_names_the_fault(result, tmp_path):
    path, other = tmp_path / "mine.nc", pc.Reference.load("diabetes/linear")
    result.reference.save(path)
    result.reference.save(path)
    with pytest.raises(pc.InputError, match="another reference"):
        other.save(path)
    assert pc.Reference.load(other.save(path, overwrite=True)).version == other.version
    result.save(tmp_path / "run", report=False)
    (tmp_path / "notes.txt").write_text("mine")
    for taken in ("run/hmc.nc", "notes.txt"):
        with pytest.raises(pc.InputError, match="holds no reference"):
            other.save(tmp_path / taken, overwrite=True)
        with pytest.raises(pc.InputError, match="holds no reference"):
            pc.Reference.load(tmp_path / taken)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(pc.InputError, match="damaged"):
        pc.Reference.load(path)
    with pytest.raises(pc.InputError, match="diabetes/mlp-50"):
        pc.Reference.load("diabetes/mlp50")
    with pytest.raises(pc.InputError, match="no reference"):
        _ = pc.compare(linear(2), result.train, methods=["gp"]).reference


@pytest.mark.slow
def test_a_reference_is_rebuilt_unless_nuts_disagrees(tmp_path, monkeypatch):
    assert build_references.build("diabetes/linear", tmp_path, tmp_path) is None
    rebuilt = pc.Reference.load(tmp_path / "diabetes.linear.nc")
    assert rebuilt.points.equals(pc.Reference.load("diabetes/linear").points)
    chains = build_references.nuts_chains(rebuilt, 0, 4, tmp_path)
    monkeypatch.setattr(
        build_references, "nuts_chains", lambda *_: chains | {"b0": chains["b0"] + 1}
    )
    assert "does not agree" in build_references.build("diabetes/linear", tmp_path, tmp_path / "new")
    assert not (tmp_path / "new").exists()
