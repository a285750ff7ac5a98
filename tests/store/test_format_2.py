"""A run, an audit and a grid that the release with format 2 wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import STORED_RUNS

import ppl_compare as pc
from ppl_compare.data.problem import Problem
from ppl_compare.methods.plan import Plan
from ppl_compare.store.keys import key_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = "train.csv --target y --test test.csv"


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_RUNS / "format-2", tmp_path / "copy"))


@pytest.mark.parametrize("folder", ["run", "audit"])
def test_it_opens_whole_and_is_reported(folder, call):
    result, stored = pc.load(folder), json.loads(Path(folder, "summary.json").read_text())
    assert (result.summary, stored["format"]) == (stored, 2)
    for name, fit in result.posteriors.items():
        found = fit.score(result.test)["log_likelihood"]
        assert found == pytest.approx(stored["methods"][name]["log_likelihood"], rel=1e-6)
        assert fit.grade == ("certified" if name == "hmc" else "none")
    assert call("report", folder)[0] == 0


def test_the_same_command_searches_its_reference_and_judges_again(call):
    before = pc.load("run")
    assert call(*f"run {DATA} --model tiny.toml --methods langevin,hmc --out run".split())[0] == 0
    after = pc.load("run")
    assert after.summary["reference"]["looked_wider"]
    assert after.summary["methods"]["langevin"]["beats_constant"]
    for name, fit in after.posteriors.items():
        assert fit.weights().equals(before.posteriors[name].weights())


def test_an_audit_keeps_its_reference_whatever_the_budget(call):
    before, found = pc.load("audit").posteriors["hmc"], []
    for budget in (600, 1e-6):
        status, _, said = call(*f"audit net.py:net {DATA} --out audit --budget {budget}".split())
        assert (status, "hmc: using the stored fit" in said) == (0, True)
        found.append(after := pc.load("audit"))
        assert after.posteriors["hmc"].weights().equals(before.weights())
    assert "other_priors" in found[0].summary["reference"]["landmarks"]
    assert found[0].summary == found[1].summary


def test_its_grid_is_judged_again_from_its_fits(call, here):
    before = pd.read_csv("grid/grid.csv")
    command = "grid train.csv --target y --model linear --methods map,hmc --splits 1 --out grid"
    assert (call(*command.split())[0], len(here)) == (0, 2)
    same = ["seconds", "log_likelihood", "verdict", "grade"]
    pd.testing.assert_frame_equal(pd.read_csv("grid/grid.csv")[same], before[same])


def test_a_key_does_not_depend_on_the_last_bits_of_a_probe_point(line):
    def key(x):
        return key_of(Plan.of(Problem.pose(pc.Model([]), line), "hmc", 0, {"probes": x}))

    assert key(line.x) == key(np.nextafter(line.x, 9)) != key(line.x + 1e-7)


def test_another_network_is_another_audit(call):
    Path("other.py").write_text(Path("net.py").read_text() + "next(net.parameters()).data += 0.1\n")
    status, _, said = call(*f"audit other.py:net {DATA} --out audit".split())
    assert (status, "a different run" in said) == (2, True)
