"""A run whose approximations are fitted in a second process."""

import os

import pytest

import ppl_compare as pc
from ppl_compare.api import worker
from ppl_compare.methods import dropout


@pytest.fixture
def run(line, tmp_path, call, monkeypatch):
    line.inputs.assign(y=line.y).to_csv(rows := tmp_path / "line.csv", index=False)
    monkeypatch.setattr(worker, "cores", lambda: 2)
    options = "--target y --model linear --methods dropout,hmc --drop-rate 0.1 --drop-inputs"

    def run():
        status, _, said = call("run", rows, *options.split(), "--out", tmp_path / "run")
        assert (status, "stored fit" in said) == (0, False)
        assert {"chains", "distance"} <= {path.stem for path in tmp_path.glob("run/figures/*")}
        return pc.load(tmp_path / "run"), said

    return run


def test_it_gives_the_same_fit_and_tells_each_verdict_as_it_comes(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(dropout.MaskPosterior, "of", lambda *_, **__: pytest.fail("fitted here"))
        result, said = run()
    here = pc.fit(result.lead.model, result.train, "dropout", drop_rate=0.1, drop_inputs=True)
    assert result.posteriors["dropout"].weights().equals(here.weights())
    assert "dropout: functions: unfaithful" in said
    assert "(reference: certified)" in said


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_second_process_that_dies_costs_nothing_but_time(run, monkeypatch):
    start = worker.processes

    def doomed():
        (process := start()).submit(os._exit, 1)
        return process

    monkeypatch.setattr(worker, "processes", doomed)
    assert run()[0].posteriors["dropout"].converged
