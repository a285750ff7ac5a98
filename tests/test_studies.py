"""Every study runs in its quick setting, and its figure is drawn from what it wrote."""

import importlib
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pytest
import redraw
from calibration import DRAWS, uniformity

from ppl_compare.runs.grids import runner
from ppl_compare.runs.grids.cell import run_cell

STUDIES = sorted({path.stem for path in Path(harness.__file__).parent.glob("*.py")} - {"harness"})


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


def test_each_study_has_a_figure():
    assert redraw.names() == STUDIES


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_and_its_figure(name, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "Processes", InThisProcess)
    importlib.import_module(name).run(harness.Study(True, tmp_path / "work", tmp_path))
    table = pd.read_csv(tmp_path / f"{name}.csv")
    assert len(table)
    assert not np.isinf(table.select_dtypes("number")).any(axis=None)
    if (committed := redraw.RESULTS / f"{name}.csv").exists():
        assert set(pd.read_csv(committed).columns) == set(table.columns)
    assert f"studies/{name}.py" in redraw.redraw(name, tmp_path, tmp_path)
    assert b"/FontFile2" in (tmp_path / f"{name}.pdf").read_bytes()


def test_calibration_passes_uniform_ranks_and_fails_overconfident_ones(rng):
    truth, draws = rng.normal(size=(210, 1)), rng.normal(size=(210, DRAWS))
    for spread, passes in ((1, True), (0.6, False)):
        assert uniformity(pd.Series((spread * draws < truth).sum(axis=1)))["passes"] == passes
