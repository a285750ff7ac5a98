"""A stored fit answers only the question that it was made for."""

import functools
import io
import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import STORED_RUNS

import ppl_compare as pc
from ppl_compare.api.comparison import Comparison
from ppl_compare.data.problem import Problem
from ppl_compare.methods import user_code
from ppl_compare.methods.plan import Plan
from ppl_compare.store import former, netcdf
from ppl_compare.store.cache import Cache
from ppl_compare.store.grid_folder import GridFolder
from ppl_compare.store.keys import digest
from ppl_compare.store.posteriors import write_posterior

RELEASED = STORED_RUNS / "format-1-folders"
SCRIPT = """
import numpy as np, ppl_compare as pc
from helper import centre

def mine(joint, seed):
    return np.random.default_rng(seed).normal(centre() + {shift}, 0.1, (50, joint.size))

pc.register_method("mine", mine)
row = pc.grid("gap", folder="grid", models="linear", methods=["mine"], workers=1).iloc[0]
print(row["rmse"], row["seconds"])
"""


def test_a_grid_refits_a_scripts_method_when_it_or_its_helper_is_edited(tmp_path):
    def run(shift, centre):
        (tmp_path / "script.py").write_text(SCRIPT.format(shift=shift))
        (tmp_path / "helper.py").write_text(f"def centre():\n    return {centre}\n")
        done = subprocess.run(
            [sys.executable, "-B", "script.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [float(word) for word in done.stdout.split()]

    first = run(0, 0)
    assert run(0, 0) == first  # the same seconds: it was not fitted again
    edited, helped = run(3, 0), run(0, 3)
    assert edited[0] == pytest.approx(helped[0]) != pytest.approx(first[0], rel=0.5)


def defined(source, **names):
    """As in a notebook, where a function has no file."""
    exec(source, names := {"__name__": "__main__", "functools": functools, "torch": torch, **names})
    return names["fit"]


@pytest.mark.parametrize(
    "source",
    [
        "def fit(joint, seed): return {}",
        "def fit(joint, seed, rate={}): return rate",
        "RATE = {}\ndef fit(joint, seed): return [RATE for _ in joint]",
        "RATES = torch.tensor([{}])\ndef fit(joint, seed): return RATES",
        "RATES = {{'a', 'b', {}}}\ndef fit(joint, seed): return RATES",
        "def step(n): return n and step(n - {})\ndef fit(joint, seed): return step(9)",
        "@functools.cache\ndef step(): return {}\ndef fit(joint, seed): return step()",
        "@torch.no_grad()\ndef fit(joint, seed): return {}",
        "fit = (lambda rate: lambda joint, seed: rate)({})",
        "fit = functools.partial(lambda joint, seed, rate: rate, rate={})",
        "class Fit:\n def __call__(self, joint, seed): return {}\nfit = Fit()",
        "class A:\n def run(self, joint, seed): return self.a\nit = A(); it.a = {}; fit = it.run",
        "net = torch.nn.Dropout(0.{})\ndef fit(joint, seed): return net",
    ],
)
def test_a_fingerprint_follows_all_that_a_function_reaches(source):
    first, again, edited = (user_code.fingerprint(defined(source.format(n))) for n in (1, 1, 2))
    assert first == again != edited


def test_a_fingerprint_follows_an_import_within_the_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    fit, found = defined("def fit(joint, seed):\n from late import RATE\n return RATE"), []
    for rate in (1, 1, 22):
        (tmp_path / "late.py").write_text(f"RATE = {rate}")
        found.append(user_code.fingerprint(fit))
        del sys.modules["late"]
    assert found[0] == found[1] != found[2]


def test_what_cannot_be_fingerprinted_never_has_one_key_twice():
    fit = defined("def fit(joint, seed): return lock", lock=threading.Lock())
    assert user_code.fingerprint(fit) != user_code.fingerprint(fit)


def test_an_option_that_is_a_function_is_keyed_on_its_code():
    first, again, edited = (digest({"rate": defined(f"fit = lambda: {n}")}) for n in (1, 1, 2))
    assert first == again != edited


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mark_of_missing_values_is_part_of_a_runs_key(line, tmp_path, call):
    line.inputs.assign(y=line.y).to_csv(train := tmp_path / "train.csv", index=False)
    (new := tmp_path / "new.csv").write_text("dose,age\n-7,1\nNA,1\n")
    run = ("run", train, "--target", "y", "--model", "linear", "--methods", "gp", "--out", tmp_path)
    assert call(*run)[0] == 0
    assert call(*run, "--missing=-7")[0] == 2
    status, _, said = call(*run, "--missing=-7", "--overwrite")
    assert (status, "stored fit" in said) == (0, False)
    means = pd.read_csv(io.StringIO(call("predict", tmp_path, new, "--method", "gp")[1]))["mean"]
    assert means[0] == means[1]


def test_a_mark_of_missing_values_is_part_of_a_grids_key(line, tmp_path, here):
    frame, settings = line.inputs.assign(y=line.y), {"models": "linear", "methods": ["gp"]}
    for marks in ((), ("-7",)):
        row = pc.grid(pc.load_data(frame, "y", missing=marks), folder=tmp_path, **settings).iloc[0]
        assert pc.load_posterior(tmp_path / f"fits/{row['key']}.nc").encoding.missing == marks


@pytest.mark.parametrize("standardize", [True, False])
def test_leave_one_out_takes_the_training_rows_and_no_others(standardize, line, tmp_path, here):
    model = pc.Model([], standardize=standardize)
    (key,) = pc.grid(line, folder=tmp_path, models=model, methods=["gp"], splits=[1])["key"]
    fit, train = pc.load_posterior(tmp_path / f"fits/{key}.nc"), pc.published_split(line, 1)[0]
    for rows in (train, train.take(np.arange(36)[::-1])):
        assert fit.to_arviz(rows)["log_likelihood"].sizes["row"] == 36
    for rows in (line, pc.published_split(line, 0)[0], pc.Dataset(train.inputs, train.y + 1)):
        with pytest.raises(pc.InputError, match="published_split"):
            fit.to_arviz(rows)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Folders that the first release wrote. They are never made again."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


@pytest.mark.usefixtures("released")
class TestFormat1:
    def test_its_fits_know_their_rows_by_their_encoding(self):
        data = pc.load_data("gap")
        for path in Path("grid/fits").glob("*.nc"):
            fit = pc.load_posterior(path)
            assert (
                fit.to_arviz(pc.published_split(data, 0)[0])["log_likelihood"].sizes["row"] == 180
            )
            for rows in (data, pc.published_split(data, 1)[0]):
                with pytest.raises(pc.InputError, match="not the ones"):
                    fit.to_arviz(rows)

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_the_same_command_reuses_its_run(self, call):
        before = pc.load("run")
        command = (
            "run plots.csv --target yield --missing=-999 --model linear --drop-inputs --out run"
        )
        for _ in range(2):
            status, _, said = call(*command.split())
            assert (status, said.count("using the stored fit")) == (0, 3)
        for method, posterior in pc.load("run").posteriors.items():
            assert posterior.weights().equals(before.posteriors[method].weights())

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_its_hmc_goes_on(self, call):
        command = "run gap --model tiny.toml --methods hmc --require hmc --out unfinished"
        status, _, said = call(*command.split())
        assert (status, "going on from" in said) == (0, True)

    @pytest.mark.parametrize("budget", ["", "--budget 700"])
    def test_its_grid_is_judged_again_from_its_fits(self, budget, call, here):
        before = pd.read_csv("grid/grid.csv")
        command = f"grid gap --model linear --methods meanfield,hmc --out grid {budget}"
        for _ in range(2):
            assert (call(*command.split())[0], len(here)) == (0, 2)
        after, same = pd.read_csv("grid/grid.csv"), ["seconds", "log_likelihood", "certified"]
        pd.testing.assert_frame_equal(after[same], before[same])
        assert (after["distance_beyond"] != before["distance_beyond"]).all()

    def test_it_keeps_its_verdicts_when_loaded(self):
        stored, result = json.loads(Path("run/summary.json").read_text()), pc.load("run")
        assert result.summary == stored
        assert result.posteriors["hmc"].converged
        assert result.posteriors["hmc"].certificate.floor is None

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_another_command_is_another_run(self, call):
        command = "run gap --model tiny.toml --methods hmc --out unfinished"
        for change in ("--seed 1", "--test-fraction 0.2", "--model linear", "--methods hmc,gp"):
            status, _, said = call(*command.split(), *change.split())
            assert (status, "a different run" in said) == (2, True)

    def test_its_reference_must_pass_todays_certificate(self, tmp_path):
        (path,) = GridFolder(Path("grid")).older_references().values()
        stored = pc.load_posterior(path)
        stored.draws["w0"][0, :5] += 2  # a start that R-hat and ESS do not see
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(netcdf, "FORMAT", 1)
            write_posterior(path, stored)

        def reference(seed=0, **options):
            train, test = pc.published_split(pc.load_data("gap"), 0)
            plans = Comparison.prepare(
                stored.model, train, test=test, methods=["hmc"], seed=seed, options={}, **options
            ).plans
            assert former.holds_chains_of(path, plans["hmc"]) == (seed == 0)
            return seed or Cache(tmp_path / "fits", older=[path]).fit(plans["hmc"])

        reference(seed=1)
        assert stored.converged
        assert "first 5 of" in reference(budget=1e-3).record.status
        longer = reference()
        assert longer.converged
        assert longer.record.settings["warm_up"] == stored.record.settings["warm_up"] + 10
        np.testing.assert_array_equal(longer.draws["w0"][:, :9], stored.draws["w0"][:, 10:19])
        strict = reference(tolerance=0.001)
        assert not strict.converged
        assert "use a larger tolerance" in strict.record.status
        with pytest.raises(pc.InputError, match="Another run"):
            Cache(tmp_path / "fits").finished_reference(reference().record.key, 0.001)

    def test_its_grid_scores_gp_again(self, line, here):
        settings = {"folder": "process", "models": "linear", "methods": ["gp"]}
        first = pc.grid(line, **settings)
        (path,) = Path("process/cells").iterdir()
        row = json.loads(path.read_text())["row"] | {"log_likelihood": -31_374}
        path.write_text(json.dumps({"format": 1, "row": row}))
        pd.testing.assert_frame_equal(pc.grid(line, **settings), first)

    def test_its_few_draws_of_a_large_dropout_fit_become_all_without_a_refit(self, line, here):
        settings = {"folder": "large", "models": pc.Model([150, 150]), "methods": ["dropout"]}
        options = {"drop_rate": 0.2, "max_steps": 2, "restarts": 1}
        (first,) = pc.grid(line, options={"dropout": options}, **settings).itertuples()
        # As format 1 wrote it: a few masked copies, under its own key.
        fit = pc.load_posterior(path := Path(f"large/fits/{first.key}.nc"))
        problem = Problem.pose(fit.model, pc.published_split(line, 0)[0])
        key = former.key_of(Plan.of(problem, "dropout", 0, options))
        copies = fit.with_draws(40).take()
        path.unlink()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(netcdf, "FORMAT", 1)
            stored = replace(copies, record=replace(fit.record, key=key))
            write_posterior(path.with_stem(key), stored)
        (row,) = Path("large/cells").iterdir()
        row.write_text(json.dumps({"format": 1, "row": {"key": key, "log_likelihood": -99}}))
        (again,) = pc.grid(line, options={"dropout": options}, **settings).itertuples()
        assert (again.log_likelihood, again.seconds) == (first.log_likelihood, first.seconds)
