"""A check is one class and one line in a registry."""

import pytest

import ppl_compare as pc
from ppl_compare.checks import registry
from ppl_compare.checks.base import Check


class Draws(Check):
    def of_method(self, posterior):
        return {"kept": posterior.shape[1]}

    def of_run(self):
        return {"regions": list(self.setting.probes)}


class AgainstTheReference(Check):
    needs_reference = True
    of_method_without_reference = {"gap": None}  # noqa: RUF012

    def of_method(self, posterior):
        pytest.fail("there is no reference")


def test_its_entries_join_the_summary(line, monkeypatch):
    monkeypatch.setattr(registry, "CHECKS", [*registry.CHECKS, Draws, AgainstTheReference])
    result = pc.compare(pc.Model([]), line, methods=["gp"], options={"gp": {"draws": 70}})
    entry = result.summary["methods"]["gp"]
    assert (entry["kept"], entry["gap"]) == (70, None)
    assert result.summary["regions"] == list(result.probes)
