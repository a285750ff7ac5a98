"""From a grid's folder to a paper."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_compare as pc
from ppl_compare.data.tables.writing import _as_text, from_text
from ppl_compare.methods.registry import REGISTERED
from ppl_compare.report import grid_tables

LABELS = ["NA", "007", "=a<b>_$x"]
SCRIPT = """
import numpy as np
def prior(joint, seed):
    return np.random.default_rng(seed).normal(size=(500, joint.size))
"""


def rows(scores):
    """From {(method, split, seed): log-likelihood}."""
    table = pd.Series(scores, name="log_likelihood").rename_axis(["method", "split", "seed"])
    return table.reset_index().assign(dataset="d", model="m", converged=True)


def test_seeds_of_one_split_are_not_taken_for_independent():
    table = rows({("a", 0, 0): 1.0, ("a", 0, 1): 1.0, ("a", 0, 2): 1.0, ("a", 1, 0): 3.0})
    (found,) = grid_tables.means(table).itertuples()
    assert (found.log_likelihood, found.log_likelihood_se, found.splits, found.cells) == (
        2,
        1,
        2,
        4,
    )
    (found,) = grid_tables.means(rows({("a", 0, 0): 1.0, ("a", 0, 1): 3.0})).itertuples()
    assert found.log_likelihood_se == 1


def test_differences_are_a_paired_t_test_on_shared_splits(rng):
    a, b = 10 * rng.normal(size=8) + rng.normal(size=(2, 8))
    scores = {("a", i, 0): v for i, v in enumerate(a)} | {("b", i, 0): b[i] for i in range(6)}
    (found,) = grid_tables.differences(rows(scores)).itertuples()
    assert found.splits == 6
    assert found.difference / found.se == pytest.approx(stats.ttest_rel(a[:6], b[:6]).statistic)


@given(st.text().filter(lambda text: not text.startswith("'")))
def test_text_comes_back_from_a_csv(text):
    assert from_text(_as_text(text)) == text


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("grid")
    xs = rng.normal(size=(3, 40, 2))
    data = {
        n: pc.Dataset(x, x[:, 0] + rng.normal(size=40)) for n, x in zip(LABELS, xs, strict=True)
    }
    table = pc.grid(
        data, folder=folder, models="linear", methods=["hmc", "gp, again"], splits=2,
        options={"gp, again": {"method": "gp"}}, tolerance=0.3, workers=1,
    )  # fmt: skip
    return data, table, folder


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made[2], tmp_path / "grid")


def test_a_folder_loads_as_the_table_that_was_returned(made):
    _, table, folder = made
    grid = pc.load(folder)
    pd.testing.assert_frame_equal(grid.table.dropna(axis=1), table.dropna(axis=1))
    assert [*grid.means.index.unique("dataset")] == LABELS
    assert grid.verdicts["function"].sum().sum() == 6
    assert len(grid.differences("rmse")) == 3
    with pytest.raises(pc.InputError, match="rmse"):
        grid.differences("rsme")


def test_the_report_has_a_page_a_table_and_figures_a_column_wide(copy):
    page = pc.load(copy).save().read_text()
    assert "=a&lt;b&gt;_$x" in page
    tex = (copy / "table.tex").read_text()
    assert tex.isascii()
    assert tex.count(r"\toprule") == 3
    assert r"=a\textless{}b\textgreater{}\_\$x" in tex
    figures = [*copy.glob("figures/*.pdf")]
    assert len(figures) == page.count("<img") == 4
    for path in figures:
        assert re.search(rb"/MediaBox \[ 0 0 234 ", path.read_bytes())


def test_a_report_replaces_only_what_it_wrote(copy):
    grid = pc.load(copy)
    grid.save()
    grid.save()
    (copy / "table.tex").write_text("edited")
    with pytest.raises(pc.InputError, match="edited"):
        grid.save()
    assert (copy / "table.tex").read_text() == "edited"


def test_a_cell_has_the_figures_of_its_rows(made, tmp_path):
    data, table, folder = made
    result = pc.load(folder).cell(data["007"], split=1)
    row = table.query("dataset == '007' and split == 1 and method != 'hmc'").iloc[0]
    entry = result.summary["methods"]["gp_again"]
    assert entry["verdict"] == row["verdict"]
    assert max(entry["distance"].values()) == pytest.approx(row["distance"])
    assert entry["log_likelihood"] == pytest.approx(row["log_likelihood"])
    assert result.summary["tolerance"] == 0.3
    assert pc.load(result.save(tmp_path).parent).summary == result.summary
    with pytest.raises(pc.InputError, match="No cell"):
        pc.load(folder).cell("gap")
    with pytest.raises(pc.InputError, match="0, 1"):
        pc.load(folder).cell(data["NA"], split=2)


@pytest.mark.parametrize("failed", [slice(1, 2), slice(None)])
def test_failed_cells_are_listed_and_not_averaged(made, tmp_path, failed):
    table = made[1].copy()
    figures = table.columns.difference(["dataset", "split", "model", "method", "seed"])
    table.loc[table.index[failed], figures] = None
    table["error"] = np.where(table["key"].isna(), "Out of memory.", None)
    table.to_csv(tmp_path / "grid.csv", index=False)
    grid = pc.load(tmp_path)
    assert grid.means["failed"].sum() == len(table.index[failed])
    assert "Out of memory." in grid.save().read_text()


def test_a_table_that_was_changed_is_refused(made, copy):
    made[1].to_csv(copy / "grid.csv", sep=";")
    with pytest.raises(pc.InputError, match="same grid again"):
        pc.load(copy)


def test_a_method_in_a_file_goes_from_a_grid_to_a_report(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SCRIPT)
    grid = ["grid", "gap", "--model", "linear", "--out", "g", "--workers", "1", "--methods"]
    try:
        assert "is no function" in call(*grid, "mine.py:posterior")[2]
        assert call(*grid, "gp,mine.py:prior")[0] == 0
    finally:
        REGISTERED.pop("prior", None)
    assert "prior" in call("report", "g")[1]
    assert r"\toprule" in (tmp_path / "g/table.tex").read_text()
    assert call("report", "g", "--cell", "gap")[0] == 0
    (folder,) = (tmp_path / "g/reports").iterdir()
    assert [*pc.load(folder).posteriors] == ["gp", "prior"]


def test_a_registered_method_has_our_threads(line):
    def threads(joint, seed):
        return pc.Draws(np.zeros((1, joint.size)), status=str(torch.get_num_threads()))

    before = torch.get_num_threads()
    pc.register_method("threads", threads)
    torch.set_num_threads(3)
    try:
        assert pc.fit(pc.Model([3]), line, "threads").record.status == "1"
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
        del REGISTERED["threads"]
