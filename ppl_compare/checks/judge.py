"""From a candidate, held-out rows and perhaps a reference, to findings."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ppl_compare.checks import baselines, scores
from ppl_compare.checks.calibration.check import calibration
from ppl_compare.checks.decisions import choice, held_out
from ppl_compare.checks.fidelity.check import Fidelity, without_a_reference
from ppl_compare.checks.finding import Finding, Findings, Split
from ppl_compare.checks.mixture.check import mixture_test
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.posterior.posterior import Posterior

# They need no reference. To add one, list it here, and word any verdict in `report/reasons/`.
CHECKS: dict[str, Callable[[Posterior, Split], Finding]] = {
    "scores": scores.on_test_rows,
    "skill": baselines.skill,
    "support": scores.support,
    "calibration": calibration,
    "referral": held_out.referral,
    "novelty": held_out.novelty,
    "shift": held_out.shift,
}
OPTIONAL = ("calibration", "mixture_test", "baselines")


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the candidates of a run are measured against. Bare draws need only the first two."""

    fidelity: Fidelity | None
    tolerance: float
    split: Split | None = None
    points: Points | None = None
    source: Posterior | None = None  # the fit whose draws are the reference's
    skipped: Container[str] = ()  # some of `OPTIONAL`
    obstacle: str | None = None  # why there is no reference, if one was wanted
    known: Mapping[str, Findings] = field(default_factory=dict)  # by method, those of `CHECKS`

    @cached_property
    def choices(self) -> choice.Choices:
        """The reference's, if it has a grade."""
        reference = self.fidelity and self.fidelity.reference
        return choice.choices(reference.draws) if reference and reference.grade != "none" else {}


def judge(candidate: Posterior | FunctionDraws, setting: Setting) -> Findings:
    """By check: "functions", "predictions", and with a split those of `CHECKS` too."""
    fidelity, source = setting.fidelity, setting.source
    if isinstance(candidate, FunctionDraws):
        assert fidelity is not None
        return fidelity.findings(candidate)
    assert setting.points is not None
    if (
        fidelity
        and source
        and (candidate.draws is source.draws and candidate.method == source.method)
    ):
        draws, found = fidelity.reference.draws, fidelity.own_findings()
    else:
        draws = candidate.function_draws(setting.points)
        found = without_a_reference(setting.obstacle)
        found = fidelity.findings(draws, candidate) if fidelity else found
    if setting.split is None:
        return found
    found["uncertainty"] = scores.uncertainty(draws)
    if fidelity and setting.choices and draws is not fidelity.reference.draws:
        found["choice"] = choice.agreement(draws, setting.choices)
    known = setting.known.get(candidate.method, {})
    return found | on_held_out_rows(candidate, setting.split, setting.skipped, known)


def on_held_out_rows(
    candidate: Posterior,
    split: Split,
    skipped: Container[str] = (),
    known: Mapping[str, Finding] = {},
) -> Findings:
    left_out = Finding("inconclusive", "skipped")
    return {
        name: left_out if name in skipped else known.get(name) or check(candidate, split)
        for name, check in CHECKS.items()
    }


def judge_run(lead: Posterior, setting: Setting) -> Findings:
    """What is about no one method. `lead` is any of the run's fits."""
    assert setting.split is not None
    fidelity, source = setting.fidelity, setting.source
    found = dict.fromkeys(("mixture_test", "baselines"), Finding())
    absent = replace(without_a_reference(setting.obstacle)["functions"], verdict="none", figures={})
    found["reference"] = fidelity.of_reference() if fidelity else absent
    if source and "mixture_test" not in setting.skipped:
        found["mixture_test"] = mixture_test(source)
    if "baselines" not in setting.skipped:
        found["baselines"] = baselines.baselines(lead, setting.split)
    return found
