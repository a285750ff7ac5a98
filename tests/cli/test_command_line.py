"""The three commands, end to end, and the folder that they share."""

import io
import json
import re
import shutil
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

import ppl_compare as pc
from ppl_compare import cli
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import Folder

BACK_ENDS = ("torch", "pyro", "jax", "numpyro")
ODD_NAME = "<b>price $5_$"


@pytest.fixture(scope="module")
def home(tmp_path_factory, line):
    folder = tmp_path_factory.mktemp("home")
    pd.DataFrame({"dose": line.x[:, 0], ODD_NAME: line.x[:, 1], "y": line.y[:, 0]}).to_csv(
        folder / "line.csv", index=False
    )
    return folder


def run_line(home, out, *more):
    return ["run", home / "line.csv", "--target", "y", "--model", "linear", "--out", out, *more]


@pytest.fixture(scope="module")
def finished(home):
    """A run made as a user makes it, in a process of its own."""
    arguments = run_line(home, "run", "--drop-rate", "0.3", "--drop-inputs")
    done = subprocess.run(
        [sys.executable, "-m", "ppl_compare", *arguments], cwd=home, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def stored(home, finished, tmp_path):
    return shutil.copytree(home / "run", tmp_path / "run")


@pytest.fixture
def again(home, stored, call):
    return lambda *more: call(*run_line(home, stored, "--drop-rate", "0.3", "--drop-inputs", *more))


def test_a_run_gives_a_table_a_verdict_and_a_folder(finished, stored):
    assert re.search(r"dropout +unfaithful", finished.stdout)
    assert re.search(r"hmc +certified", finished.stdout)
    assert re.search(r"report.html\n.*--folds 5.*\n$", finished.stdout, re.DOTALL)
    assert "regression on y" in finished.stderr
    assert "Warning" not in finished.stderr
    names = {path.name for path in stored.iterdir()} - {".lock", ".report.json"}
    assert names == {
        "report.html",
        "summary.json",
        "table.tex",
        "figures",
        "data.nc",
        "dropout.nc",
        "meanfield.nc",
        "hmc.nc",
    }


def test_the_summary_keeps_its_contract(stored):
    summary = json.loads((stored / "summary.json").read_text())
    assert (
        summary["format"],
        summary["reference"]["certified"],
        summary["mixture_test"]["verdict"],
    ) == (3, True, "rejected")
    assert list(summary["methods"]) == ["dropout", "meanfield", "hmc"]
    for entry in summary["methods"].values():
        assert {entry["verdict"], entry["predictive_verdict"]} <= {
            "faithful",
            "unfaithful",
            "inconclusive",
        }
        assert (
            list(entry["distance"])
            == list(entry["floor"])
            == ["train", "test", "between", "beyond"]
        )
        assert np.isfinite([entry["log_likelihood"], entry["rmse"], entry["seconds"]]).all()


def test_the_report_stands_alone_and_leads_with_the_answer(stored):
    page = (stored / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert sources == ["data:image/png;base64,"] * 9
    assert page.index("badge unfaithful") < page.index("<img")
    assert "numpyro" in page


def test_predict_gives_what_python_gives(home, stored, call):
    status, out, err = call(
        "predict", stored, home / "line.csv", "--method", "meanfield", "--level", "0.5"
    )
    expected = (
        pc.load(stored).posteriors["meanfield"].predict(pd.read_csv(home / "line.csv"), level=0.5)
    )
    assert (status, err.strip()) == (0, "")
    assert list(expected) == ["mean", "function_sd", "predictive_sd", "lower", "upper"]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected, rtol=0, atol=0.005)
    np.testing.assert_allclose(
        expected["upper"] - expected["lower"], 1.349 * expected["predictive_sd"], rtol=0.03
    )


def test_help_predict_and_report_load_no_back_end(home, stored):
    (stored / "report.html").unlink()
    calls = [
        ["--help"],
        ["run", "--help"],
        ["predict", str(stored), str(home / "line.csv")],
        ["report", str(stored)],
    ]
    code = (
        "import sys; from ppl_compare import cli\n"
        f"assert not any(cli._status(arguments) for arguments in {calls})\n"
        f"assert not set({BACK_ENDS}) & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert (stored / "report.html").read_bytes() == (home / "run/report.html").read_bytes()


def test_the_same_command_reuses_its_fits_and_require_sets_the_status(again, monkeypatch):
    monkeypatch.setattr("ppl_compare.report.page.FIGURES", {})
    status, _, err = again("--require", "dropout", "--require", "hmc:predictive")
    assert (status, err.count("using the stored fit")) == (1, 3)
    assert again("--require", "hmc")[0] == 0


def test_a_short_budget_is_inconclusive_and_a_larger_one_continues(home, stored, tmp_path, call):
    command = run_line(home, tmp_path / "short", "--methods", "hmc", "--require", "hmc", "--budget")
    status, out, _ = call(*command, 1e-3)
    assert status == 3
    assert "uncertified" in out
    assert "badge uncertified" in (tmp_path / "short/report.html").read_text()
    status, out, err = call("predict", tmp_path / "short", home / "line.csv")
    assert (status, len(out.splitlines())) == (0, 41)
    assert err.startswith("Warning: These predictions use an uncertified reference")
    short = pc.load(tmp_path / "short")
    status, _, err = call(*command, 600)
    assert (status, "going on from" in err) == (0, True)
    with pytest.raises(pc.InputError, match="longer reference"):
        short.save(tmp_path / "short")
    continued, direct = (
        pc.load(folder).posteriors["hmc"] for folder in (tmp_path / "short", stored)
    )
    assert continued.weights().identical(direct.weights())


def test_another_run_is_not_overwritten_unasked(again, stored):
    before = (stored / "summary.json").read_bytes()
    status, _, err = again("--methods", "dropout")
    assert (status, (stored / "summary.json").read_bytes()) == (2, before)
    assert "--overwrite" in err
    status, out, _ = again("--methods", "dropout", "--overwrite")
    assert (status, "No reference" in out) == (0, True)
    assert list(pc.load(stored).posteriors) == ["dropout"]
    assert not (stored / "hmc.nc").exists()
    assert not (stored / "figures/chains.png").exists()


def test_a_users_own_figures_are_not_overwritten(home, tmp_path, call):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/training.png").write_text("mine")
    assert call(*run_line(home, tmp_path))[0] == 2
    assert (tmp_path / "figures/training.png").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(again, stored):
    with Folder(stored).claimed():
        status, _, err = again()
    assert (status, "Another run is writing" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run concret", "one of: gap, gap-test, moons"),
        ("run {csv}", "--target"),
        ("run {csv} --target z", "Unknown column 'z'"),
        ("run iris --target petal", "leave the target out"),
        ("run --model mlp", "mlp-50"),
        ("run --methods dropout,vi", "dropout, meanfield, hmc"),
        ("run --drop-rate 1.5", "below 1"),
        ("run --drop-rate lots", "--drop-rate"),
        ("run --drop-rate 0.1 --methods hmc", "need dropout"),
        ("run --budget -3", "positive number of seconds"),
        ("run --budget nan", "positive number of seconds"),
        ("run --seed -1", "at least 0"),
        ("run --test-fraction 1", "below 1"),
        ("run --test-fraction 0.999", "too few"),
        ("run --test moons", "lack the column 'x'"),
        ("run --test absent.csv", "cannot be read"),
        ("run --test gap --test-fraction 0.2", "exclude each other"),
        ("run --require dropout:latent", "dropout:predictive"),
        ("run --require dropout --methods dropout", "needs a reference"),
        ("run --out {csv}", "cannot be written"),
        ("run --bugdet 3", "--budget"),
        ("walk", "No such command"),
        ("report nowhere", "no finished run"),
        ("predict {run}", "FILE"),
        ("predict {run} {csv} --method gp", "dropout, meanfield, hmc"),
        ("predict {run} {csv} --level 95", "below 1"),
    ],
)
def test_bad_input_gets_one_line_before_any_fitting(
    arguments, message, home, finished, call, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Cache, "fit", lambda *_: pytest.fail("a fit began"))
    status, out, err = call(
        *(word.format(csv=home / "line.csv", run=home / "run") for word in arguments.split())
    )
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["summary.json", "hmc.nc", "data.nc"])
@pytest.mark.parametrize("harm", ["cut", "emptied", "removed"])
def test_a_damaged_folder_gets_one_line(stored, name, harm, call):
    content = (stored / name).read_bytes()
    (stored / name).unlink()
    if harm != "removed":
        (stored / name).write_bytes(content[: len(content) // 2 * (harm == "cut")])
    status, _, err = call("report", stored)
    assert (status, err.count("\n"), name in err) == (2, 1, True)


def test_a_newer_format_is_refused_by_name(stored):
    (stored / "summary.json").write_text('{"format": 99}')
    with pytest.raises(pc.InputError, match=r"format 99.*upgrade"):
        pc.load(stored)


def test_an_internal_fault_has_its_own_status(call, monkeypatch):
    monkeypatch.setattr(cli.run, "load_data", lambda *_, **__: 1 / 0)
    status, _, err = call("run")
    assert (status, err.startswith("Internal fault: ZeroDivisionError")) == (4, True)


@pytest.mark.parametrize("task", ["classes", "outputs"])
def test_a_result_survives_its_folder(task, rng, tmp_path):
    x = pd.DataFrame({ODD_NAME: rng.normal(size=30)})
    y = (
        pd.Series(rng.choice(["$a", "é/b", "c"], 30), name=ODD_NAME)
        if task == "classes"
        else rng.normal(size=(30, 2))
    )
    options = {"dropout": {"max_steps": 20, "draws": 50}, "hmc": {"draws": 20}}
    model, settings = pc.Model([2], prior={"weight_sd": "learned"}), dict(matplotlib.rcParams)
    result = pc.compare(
        model, pc.Dataset(x, y), methods=list(options), options=options, probes={"far/out": [[9.0]]}
    )
    assert "<b>price" not in result.save(tmp_path).read_text()
    assert dict(matplotlib.rcParams) == settings
    loaded = pc.load(tmp_path)
    assert loaded.summary == result.summary
    assert (
        list(loaded.summary["methods"]["dropout"]["distance"]) == list(loaded.probes) == ["far/out"]
    )
    np.testing.assert_array_equal(loaded.test.y, result.test.y)
    for method, posterior in result.posteriors.items():
        assert loaded.posteriors[method].record == posterior.record
        assert loaded.posteriors[method].functions(x).identical(posterior.functions(x))
