"""Every study runs in its quick setting, and its figure is drawn from what it wrote."""

import ast
import importlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pytest
import redraw
import typeset
import uci_tables
from claims import Claim
from curves import yearly_cycle
from digits import referrals
from images import rotated
from uci import to_do, write

import ppl_compare as pc
from ppl_compare.api.grids import runner
from ppl_compare.api.grids.cell import run_cell
from ppl_compare.data.problem import Problem
from ppl_compare.methods.dropout import RATES
from ppl_compare.report.latex import PAGE_ROWS

SCRIPTS = Path(harness.__file__).parent.glob("*.py")
STUDIES = sorted(path.stem for path in SCRIPTS if "\ndef run(" in path.read_text(encoding="utf-8"))


class InThisProcess:
    """Spares each study the start of a worker. The grid's own tests use real ones."""

    def __init__(self, _):
        self.done = []

    room = property(lambda self: not self.done)

    def submit(self, ticket, cell):
        self.done.append((ticket, run_cell(cell)))

    def finished(self):
        return self.done.pop()

    def close(self):
        pass


def internal_imports(source):
    """What it imports from the package that is not public."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    public = {"plotting", "testing", "estimators", *pc.__all__}
    below = (name for name in names if name.startswith("ppl_compare."))
    return {name for name in below if name.split(".")[1] not in public}


@pytest.mark.parametrize(
    ("source", "internal"),
    [
        ("import ppl_compare.seeds", True),
        ("from ppl_compare import seeds", True),
        ("def late():\n    from ppl_compare.report.style import grid", True),
        ("from ppl_compare import InputError, plotting", False),
        ("from ppl_compare.plotting import colour", False),
    ],
)
def test_an_internal_import_is_found_in_any_form(source, internal):
    assert bool(internal_imports(source)) == internal


def test_only_one_file_imports_the_packages_internals():
    paths = [*harness.ROOT.glob("studies/**/*.py"), *harness.ROOT.glob("paper_figures/**/*.py")]
    found = [path for path in paths if internal_imports(path.read_text(encoding="utf-8"))]
    assert found == [harness.ROOT / "studies/internals.py"]


def test_the_studies_sweep_the_rates_that_dropout_tunes_over():
    assert harness.RATES == RATES


def test_each_study_has_a_figure():
    assert redraw.names() == STUDIES


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.slow
def test_a_study_and_its_figure(name, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "Processes", InThisProcess)
    importlib.import_module(name).run(harness.Study(True, tmp_path / "work", tmp_path))
    table = pd.read_csv(tmp_path / f"{name}.csv")
    assert len(table)
    assert not np.isinf(table.select_dtypes("number")).any(axis=None)
    if (committed := redraw.RESULTS / f"{name}.csv").exists():
        assert set(pd.read_csv(committed).columns) == set(table.columns)
    assert redraw.main(tmp_path, tmp_path) is None
    assert f"studies/{name}.py" in (tmp_path / "README.md").read_text(encoding="utf-8")
    assert b"/FontFile2" in (tmp_path / f"{name}.pdf").read_bytes()


def test_a_figure_is_not_given_the_table_of_a_study_whose_name_begins_alike(tmp_path):
    (tmp_path / "uses.csv").write_bytes((redraw.RESULTS / "uses.csv").read_bytes())
    (tmp_path / "uses_controls.csv").touch()
    redraw.redraw("uses", tmp_path, tmp_path)
    assert (tmp_path / "uses.pdf").exists()


def test_a_figure_whose_data_cannot_be_had_is_named_and_the_rest_is_done(tmp_path, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(tmp_path))
    for path in [*redraw.RESULTS.glob("series*"), redraw.RESULTS / "kl.csv"]:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    assert "The figure series is left as it was" in redraw.main(tmp_path, tmp_path)
    assert {path.name for path in tmp_path.glob("*.pdf")} == {"kl.pdf"}
    assert "series.png" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_a_claim_counts_its_seeds_and_has_students_interval():
    row = Claim("text", "measure", pd.Series([1.0, 2, 3]), low=1.5).row()
    assert (row["held"], row["seeds"], row["needs"]) == (2, 3, "at least 1.5")
    assert row["margin"] == pytest.approx(4.303 / 3**0.5, rel=1e-3)


def test_the_yearly_cycle_is_found_under_a_trend():
    month = np.arange(100)
    trend = 0.002 * (month - 30) ** 2
    assert yearly_cycle(trend + 2 * np.sin(2 * np.pi * month / 12)) == pytest.approx(2j)
    assert abs(yearly_cycle(trend)) < 1e-9


def test_images_turn_clockwise():
    image = np.arange(16.0).reshape(4, 4)
    turned = rotated(image.reshape(1, -1), 90)
    np.testing.assert_allclose(turned.reshape(4, 4), np.rot90(image, -1), atol=1e-9)


def test_handing_on_cases_helps_only_if_doubt_follows_error():
    right, doubt = np.arange(100) < 90, np.arange(100.0)
    columns = {"entropy": doubt, "mutual information": -doubt, "plain entropy": doubt}
    table = pd.DataFrame(referrals(pd.DataFrame({"right": right, "plain_right": right, **columns})))
    found = table.query("referred == 0.1").set_index("measure")[["accuracy", "auroc"]]
    assert found.loc["entropy"].tolist() == [1, 1]
    assert found.loc["mutual information"].tolist() == pytest.approx([8 / 9, 0])


def test_lenet_has_the_papers_size_and_weight_decay(rng):
    data = pc.Dataset(rng.random((20, 784)), np.arange(20) % 10)
    network = Problem.pose(pc.Model.load("lenet"), data).network
    assert network.size == 431_080
    for name, row in network.parameters.items():
        keep = 0.5 if name == "w1" else 1  # the authors' masks divide by it
        assert 1 / (keep * row.sd**2 * 60_000) == pytest.approx(5e-4, rel=1e-3)


def test_the_benchmark_resumes_and_keeps_hmc_beside_the_other_methods():
    done = [("wine", 3, "hmc"), ("wine", 4, "dropout"), ("wine", 5, "dropout")]
    rows = pd.DataFrame(done, columns=["dataset", "split", "method"])

    def wanted(label, again=False):
        return to_do(rows, "wine", [3, 4, 5, 6, 20], [label], again)

    assert wanted("dropout") == {("hmc", "dropout"): [3], ("dropout",): [6]}
    assert wanted("dropout", again=True) == {("hmc", "dropout"): [3], ("dropout",): [4, 5, 6]}
    assert wanted("hmc") == {("hmc", "dropout"): [4]}


def test_splits_run_a_few_at_a_time_but_all_at_once_on_a_cluster(tmp_path):
    study, splits = partial(harness.Study, False, tmp_path, tmp_path), [*range(7)]
    assert study(workers=1).batches(splits) == [[0, 1, 2, 3], [4, 5, 6]]
    assert study(workers=3).batches(splits) == [[0, 1, 2, 3, 4, 5], [6]]
    assert study(scheduler="cluster").batches(splits) == [splits]
    assert study(scheduler="cluster").batches([]) == []


def test_the_benchmark_compares_methods_on_the_splits_that_they_share():
    scores = {"hmc": [-2.0, -4.0], "dropout": [-2.1, -4.3, -9.2]}
    rows = pd.DataFrame(
        {"dataset": "power", "split": split, "method": method, "log_likelihood": score}
        for method, each in scores.items()
        for split, score in enumerate(each)
    ).assign(rmse=1.0, converged=True, coverage=0.9, cpu_seconds=1.0, distance=1.0)
    grades = rows["split"].map({0: "certified", 1: "none"})
    rows = rows.assign(grade=grades, verdict="unfaithful", predictive_verdict="faithful")
    found = uci_tables.tables(rows)
    assert [*found[uci_tables.VERDICTS].iloc[0]][2:] == [
        "1 certified, 1 ungraded",
        "2 unfaithful",
        "2 faithful",
    ]
    assert [*found[uci_tables.SHARED]["log-lik."]] == ["-3.00 ± 1.00", "-3.20 ± 1.10"]
    assert found[uci_tables.DIFFERENCES]["HMC − dropout"].item() == "0.200 ± 0.100 (2)"
    assert [*found[uci_tables.AGAINST].iloc[0]] == [
        "power",
        "",
        "-2.400 ± 2.098 (3)",
        "-0.300 ± 1.000 (2)",
    ]
    assert found[uci_tables.SCORES].query("data == 'year'")["method"].item() == "not run"
    assert uci_tables.SHARED not in uci_tables.tables(rows.query("split < 2"))


def test_no_table_floats_between_the_pages_of_a_long_one(tmp_path):
    short, long = (pd.DataFrame({"a": ["1"] * rows}) for rows in (2, PAGE_ROWS + 1))
    for first, floats in ((short, 2), (long, 0)):
        typeset.write(tmp_path / "tables", "Tables", {"First.": first, "Second.": short})
        assert (tmp_path / "tables.tex").read_text().count(r"\begin{table*}") == floats


def test_pieces_of_the_benchmark_that_run_at_once_lose_no_rows(tmp_path):
    study = harness.Study(True, tmp_path / "work", tmp_path)
    pieces = [pd.DataFrame({"dataset": ["wine"], "split": n, "method": "hmc"}) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(write, study), pieces))
    assert [*pd.read_csv(tmp_path / "uci.csv")["split"]] == [*range(16)]


def test_a_value_is_rounded_as_its_margin_is():
    pairs = ((99.323, 0.038), (15.94, 1.8), (0.5, np.nan))
    found = [typeset.with_margin(*pair) for pair in pairs]
    assert found == ["99.32 ± 0.04", "15.9 ± 1.8", "0.5"]
