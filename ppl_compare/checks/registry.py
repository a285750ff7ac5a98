"""The checks that every run makes, in the order of their entries."""

from functools import cached_property
from typing import Any

from ppl_compare.checks.base import Check, Setting
from ppl_compare.checks.calibration.check import CalibrationCheck
from ppl_compare.checks.fidelity.check import FidelityCheck
from ppl_compare.checks.mixture.check import MixtureTest
from ppl_compare.checks.scores import Scores
from ppl_compare.checks.skill import Skill
from ppl_compare.checks.support import Support
from ppl_compare.checks.uncertainty import Uncertainty
from ppl_compare.posterior.posterior import Posterior

CHECKS: list[type[Check]] = [
    FidelityCheck,
    Scores,
    Skill,
    Support,
    Uncertainty,
    CalibrationCheck,
    MixtureTest,
]


class Checks:
    """All of them, in one setting."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.made = {
            kind: None if kind.needs_reference and setting.reference is None else kind(setting)
            for kind in CHECKS
        }

    def of_method(self, posterior: Posterior) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for kind, check in self.made.items():
            entries |= check.of_method(posterior) if check else kind.of_method_without_reference
        return entries

    def fewest_draws(self, posterior: Posterior, entry: dict[str, Any]) -> int:
        check = self.made.get(FidelityCheck)
        return check.fewest_draws(posterior, entry) if isinstance(check, FidelityCheck) else 0

    @cached_property
    def of_run(self) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for kind, check in self.made.items():
            entries |= check.of_run() if check else kind.of_run_without_reference
        return entries
