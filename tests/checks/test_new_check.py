"""A check is one function and one line in a table."""

import pytest

import ppl_compare as pc
from ppl_compare.checks import judge
from ppl_compare.checks.finding import Finding


def test_its_figures_join_the_summary(line, monkeypatch):
    def kept(posterior, split):
        return Finding(figures={"kept": posterior.shape[1], "seen": len(split.train)})

    monkeypatch.setitem(judge.CHECKS, "kept", kept)
    result = pc.compare(pc.Model([]), line, methods=["gp"], options={"gp": {"draws": 70}})
    entry = result.summary["methods"]["gp"]
    assert (entry["kept"], entry["seen"]) == (70, 36)


def test_checks_that_are_not_wanted_are_skipped(line):
    result = pc.compare(pc.Model([]), line, methods=["gp"], skip=["calibration", "baselines"])
    assert result.summary["methods"]["gp"]["calibration_cause"] == "skipped"
    assert result.summary["baselines"] == {}
    with pytest.raises(pc.InputError, match="calibration"):
        pc.compare(pc.Model([]), line, skip=["calibraton"])
