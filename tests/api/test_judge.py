"""`Judge` gives fitted posteriors the entries that `compare` gives."""

import pytest
import xarray as xr
from numpy.random import default_rng
from support import linear

import ppl_compare as pc
from ppl_compare.store.posteriors import write_posterior

MODEL = pc.Model([])


@pytest.fixture(scope="module")
def result(line):
    return pc.compare(MODEL, line, methods=["gp", "hmc"], seed=3)


def test_its_entries_are_the_summarys(result):
    judge = pc.Judge(result.posteriors["hmc"], result.test)
    assert list(judge.probes) == list(result.probes)
    for name, posterior in result.posteriors.items():
        assert judge(posterior) == result.summary["methods"][name]


def test_a_fit_of_other_rows_is_refused(result, line):
    with pytest.raises(pc.InputError, match="other rows"):
        pc.Judge(result.posteriors["hmc"])(pc.fit(MODEL, line, "gp"))


def test_a_reference_of_one_chain_is_refused(result):
    with pytest.raises(pc.InputError, match="2 chains"):
        pc.Judge(result.posteriors["gp"])


def test_a_stored_reference_needs_its_own_rows(result, line, tmp_path):
    write_posterior(path := tmp_path / "hmc.nc", result.posteriors["hmc"])
    with pytest.raises(pc.InputError, match="training rows"):
        pc.Judge(pc.load_posterior(path))
    with pytest.raises(pc.InputError, match="not the ones"):
        pc.load_posterior(path, line)
    judge = pc.Judge(pc.load_posterior(path, result.train), result.test)
    assert judge(result.posteriors["gp"]) == result.summary["methods"]["gp"]


@pytest.mark.parametrize("name", ["data.nc", "summary.json", "arviz.nc"])
def test_a_sound_file_of_another_kind_is_not_called_damaged(result, name, tmp_path):
    result.save(tmp_path)
    xr.Dataset({"w": ("draw", [0.0, 1.0])}).to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    with pytest.raises(pc.InputError, match="holds no posterior"):
        pc.load_posterior(tmp_path / name)


def test_a_part_of_a_reference_convicts_nobody(result):
    hmc = result.posteriors["hmc"]
    assert hmc.converged
    assert hmc.take().converged
    for part in (hmc.take(draws=slice(8)), hmc.take(chains=[0, 0]), hmc.take(chains=(0, 1))):
        assert pc.Judge(part)(result.posteriors["gp"])["verdict"] == "inconclusive"


def test_only_a_certificate_gives_a_grade(result, monkeypatch):
    monkeypatch.setattr("ppl_compare.methods.registry.REGISTERED", {})
    pc.register_method(
        "noise", lambda joint, seed: default_rng(seed).normal(size=(4, 500, joint.size))
    )
    noise, gp = pc.fit(MODEL, result.train, "noise"), result.posteriors["gp"]
    assert (noise.converged, noise.grade, gp.converged, gp.grade) == (True, "none") * 2
    assert pc.Judge(noise)(gp)["verdict"] == "inconclusive"


def test_a_smaller_tolerance_needs_a_smaller_floor(result):
    hmc = result.posteriors["hmc"]
    assert pc.Judge(hmc, tolerance=0.2).reference.grade == "certified"
    with pytest.warns(UserWarning, match="not certified for this Judge.*floor"):
        judge = pc.Judge(hmc, tolerance=0.01)
    assert {judge(fit)["verdict"] for fit in result.posteriors.values()} == {"inconclusive"}


def test_the_chains_must_agree_at_new_probes(rng):
    """They disagree on the weight of an input that the training rows hardly use."""
    data = pc.Dataset(rng.normal(size=(40, 2)) * [1, 1e-4], rng.normal(size=40))
    hmc = pc.fit(linear(2), data, "hmc")
    hmc.draws["w0"][0, :, 1] += 2
    assert pc.Judge(hmc, probes=[[1.0, 0.0]]).reference.grade == "certified"
    with pytest.warns(UserWarning, match="not certified for this Judge.*R-hat"):
        assert pc.Judge(hmc, probes=[[0.0, 1.0]]).reference.grade == "none"


def test_take_keeps_both_axes(result):
    assert result.posteriors["hmc"].take(chains=1, draws=-1).shape == (1, 1)


@pytest.mark.parametrize("chosen", [[], slice(0), [10**6], "a", [1.5], None, [[0, 1]]])
def test_take_refuses_what_selects_no_draws(chosen, result):
    with pytest.raises(pc.InputError, match="positions 0 to"):
        result.posteriors["hmc"].take(draws=chosen)


def test_a_score_needs_a_dataset_and_gp_its_rows(result, tmp_path):
    write_posterior(path := tmp_path / "gp.nc", result.posteriors["gp"])
    alone, entry = pc.load_posterior(path), result.summary["methods"]["gp"]
    with pytest.raises(pc.InputError, match="must be a Dataset"):
        alone.score(result.test.inputs)
    with pytest.raises(pc.InputError, match="training rows"):
        alone.score(result.test)
    assert pc.Judge(result.posteriors["hmc"], result.test)(alone) == entry
