"""A method on the published references, and the leaderboard beside it."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import linear

import ppl_compare as pc
from ppl_compare.methods import hmc, registry
from ppl_compare.report import grid_tables, latex, leaderboard

SCRIPT = """
import torch

def start(net, prior, rows):
    for _ in range(20):
        yield prior.reset(net)
"""


@pytest.fixture(autouse=True)
def nothing_is_sampled_or_left_registered(monkeypatch, request):
    if "saved" not in request.node.name:
        monkeypatch.setattr(hmc, "fit", None)
    yield
    registry.REGISTERED.clear()


def test_a_benchmark_resumes_and_stands_beside_the_stored_results(here, tmp_path):
    table = pc.benchmark("gp", "diabetes/linear", tmp_path)
    (row,) = table.itertuples()
    assert (row.dataset, row.model, row.grade) == ("diabetes", "linear", "certified")
    assert row.verdict == "faithful"
    assert row.log_likelihood_gain == pytest.approx(0, abs=0.005)
    more = pc.benchmark("gp", ["diabetes", "counts/mlp-20-tanh"], tmp_path)
    assert [cell.stored[0] for cell in here] == [*more["problem"]]
    assert "no poisson" in more["error"].iloc[2]
    assert pc.load(tmp_path).table["version"].equals(more["version"])
    page, tex = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "table.tex"))
    for text in (page, tex):
        assert all(name in text for name in ("Gaussian process, stored", "BlackJAX MCLMC", "CRPS"))
        assert "gap" not in text.partition("<table>")[2].partition("<img")[0]
    assert r"\textbf" in tex
    assert "<b>0.0" in page
    with pytest.raises(pc.InputError, match="keeps no fits"):
        pc.load(tmp_path).cell("diabetes")


def test_the_command_takes_a_training_loop_from_a_file(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SCRIPT)
    status, printed, _ = call("benchmark", "mine.py:start", "--problems", "rare", "--workers", 1)
    assert status == 0
    assert printed.index("Langevin") < printed.index(" start ")
    assert [*pc.load("runs/benchmark-start").table["verdict"]] == ["unfaithful"]
    assert "rare/mlp-20" in call("benchmark", "gp", "--problems", "rare/mlp20")[2]


def test_a_saved_reference_is_a_problem(here, line, tmp_path):
    def prior(joint, seed, draws):
        return np.random.default_rng(seed).normal(size=(draws, joint.size))

    path = pc.compare(linear(2), line, methods=["hmc"]).reference.save(tmp_path / "<mine>.nc")
    table = pc.benchmark(prior, path, tmp_path / "out", seeds=2, options={"draws": 500})
    assert [*table["problem"], *table["verdict"]] == ["<mine>/linear"] * 2 + ["unfaithful"] * 2
    assert "&lt;mine&gt;" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_tie_is_a_paired_t_test(rng):
    shared = 10 * rng.normal(size=(8, 1))
    losses = pd.DataFrame(shared + rng.normal(size=(8, 40)) + np.linspace(0, 3, 40)).add_prefix("m")
    best = losses.mean().idxmin()
    others = [m for m in losses if m != best and stats.ttest_rel(losses[m], losses[best])[1] > 0.05]
    assert 0 < len(others) < 39
    assert {*grid_tables.best_and_tied(losses)} == {best, *others}
    assert grid_tables.best_and_tied(losses[:1]) == [losses.iloc[0].idxmin()]
    assert grid_tables.best_and_tied(losses[[best]]) == []


def test_one_pair_is_no_test():
    assert grid_tables.best_and_tied(
        pd.DataFrame({"a": [1, 0.5, 0.5], "b": [0.9, None, None]})
    ) == ["a"]


def test_a_method_cannot_lead_by_failing_on_the_hard_problems():
    distances = {"fragile": [0.2, 0.21, 0.2, None, None], "steady": [0.1, 0.1, 0.1, 5, 9]}
    table = (
        pd.DataFrame(distances)
        .rename_axis("problem")
        .melt(ignore_index=False, var_name="method", value_name="distance")
        .reset_index()
    )
    done = table["distance"].notna()
    words = np.where(done, "faithful", None)
    table = table.assign(
        error=np.where(done, None, "diverged"),
        converged=done,
        verdict=words,
        predictive_verdict=words,
    )
    text = leaderboard.ranking(table).text
    assert [*text["method"], *text["functions"]] == ["steady", "fragile", "5/5", "3/5"]
    assert [cell.endswith("*") for cell in text["distance"]] == [True, False]
    assert [*leaderboard.ranking(table.query("problem < 2")).text["distance"]] == ["0.10", "0.20"]


def test_functions_keep_apart_and_displace_nothing(here, tmp_path):
    def laplace(joint, seed, draws=9):
        return np.zeros((draws, joint.size)) + 1 / draws

    with pytest.raises(pc.InputError, match="Two methods are called 'your_laplace'"):
        pc.benchmark([laplace, partial(laplace, draws=3)], "diabetes/linear")
    table = pc.benchmark({"nine": laplace, "none": partial(laplace, draws=0)}, "diabetes/linear")
    assert table["verdict"].iloc[0] == "unfaithful"
    assert re.match(r"test_benchmark.py, line \d+: ZeroDivisionError", table["error"].iloc[1])
    assert not registry.REGISTERED
    pc.grid("gap", folder=tmp_path, models="linear", methods=["gp"])
    with pytest.raises(pc.InputError, match="holds a grid"):
        pc.benchmark("gp", "diabetes/linear", tmp_path)


def test_seeds_are_averaged_before_the_interval_over_problems():
    distances = [1, 1, 1, 2, 4, 8, 16]
    table = pd.DataFrame({"problem": [*"aaabcde"], "distance": distances, "method": "m"})
    found = leaderboard.intervals(
        leaderboard.by_problem(table)["distance"], leaderboard.MEASURES["distance"]
    )
    wanted = stats.ttest_1samp(np.log(distances[2:]), 0).confidence_interval()
    assert found.loc["m"].tolist() == pytest.approx([4, *np.exp(wanted)])


def test_a_table_wider_than_the_page_is_continued_with_its_labels():
    wide = pd.DataFrame({"method": ["a"], **{f"score {i}": ["1.000 ± 0.001*"] for i in range(10)}})
    assert latex.booktabs({"Scores.": wide.iloc[:, :6]}).count("method") == 1
    tex = latex.booktabs({"Scores.": wide})
    assert (tex.count("method"), tex.count(r"\textbf")) == (2, 10)


def test_a_caption_speaks_only_of_what_its_table_has():
    table = pd.DataFrame({"method": ["a", "b*"], "log_likelihood": [-1.0, -2.0], "crps": [2, 1]})
    table = table.assign(dataset="d", model="m", split=0, seed=0, converged=True, distance=np.nan)
    table = table.assign(verdict="inconclusive", predictive_verdict="inconclusive")
    caption, text = grid_tables.tables(table)["scores"]
    assert not any(word in caption for word in ("HMC", "±", "Coverage"))
    marked = [
        [grid_tables.is_best(name, cell) for cell in text[name]]
        for name in ("method", "log-lik.", "CRPS")
    ]
    assert marked == [[False, False], [True, False], [False, True]]
