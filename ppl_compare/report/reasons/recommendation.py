"""What to use, or else what is known of each method."""

from collections.abc import Mapping, Sequence
from typing import Any

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.recommendation import Standing
from ppl_compare.report.tables import best_first, least_covered, worst_distance

SHARES_BIAS = "langevin"  # with a provisional reference, which runs the same dynamics
Standings = Mapping[str, Standing]


def reason(finding: Finding, entries: Mapping[str, Any]) -> str:
    """`entries` are the summary's `methods`, whose figures it quotes."""
    others, details = finding.criterion, finding.details
    match finding.cause:
        case "none_beats_constant":
            said = ["No method is recommended, for none predicts better than a constant."]
        case "no_candidate":
            said = ["No method was fitted besides the reference."]
        case "unproven":
            said = _unproven(others, entries, details["grade"] == "provisional")
        case "none_passes":
            said = _none_passes(others, entries, details["reference"])
        case _:
            said = [
                f"Use {finding.verdict}: it is the cheapest to fit of the methods that are "
                "faithful and not miscalibrated.",
                "The test rows could not decide its calibration."
                * (others[finding.verdict].calibration == "inconclusive"),
                _listing("Also passing", details["also"]),
            ]
    return " ".join(filter(None, said))


def _none_passes(others: Standings, entries: Mapping[str, Any], reference: Standing) -> list[str]:
    name, entry = next(iter(best_first(entries).items()))
    said = ["No method is both faithful and not miscalibrated."]
    faithful = [name for name, each in others.items() if each.faithful]
    if useless := [name for name in faithful if not others[name].miscalibrated]:
        said = [_listing("Faithful, but no better than a constant", useless)]
    elif faithful:
        said.append(_listing("Faithful but miscalibrated", faithful))
    elif (covered := least_covered(entry)) is not None:
        word = "unfaithful" if others[name].unfaithful else "inconclusive"
        said.append(
            f"The nearest is {name}, which is {word}: at worst, its 95% intervals cover "
            f"{covered:.0%} of HMC's draws, and its distance is {worst_distance(entry):.2f}."
        )
    if reference.miscalibrated:
        return [*said, "HMC is miscalibrated too, so change the model rather than the method."]
    return [*said, "HMC's own draws are certified, and can be used."]


def _unproven(others: Standings, entries: Mapping[str, Any], provisional: bool) -> list[str]:
    left = [name for name, each in others.items() if not (each.unfaithful or each.miscalibrated)]
    calibrated = [name for name in left if others[name].calibration == "calibrated"]
    scored = [name for name in left if entries[name]["log_likelihood"] is not None]
    best = sorted(scored, key=lambda name: -entries[name]["log_likelihood"])[:1]
    lack = "A provisional reference cannot" if provisional else "There is no graded reference to"
    return [
        f"{lack} show that any method is faithful.",
        _listing("Unfaithful", [name for name, each in others.items() if each.unfaithful]),
        _listing("Miscalibrated", [name for name, each in others.items() if each.miscalibrated]),
        _listing("Not ruled out, cheapest first", left) or "None is left.",
        _listing("Of those, calibrated on the test rows", calibrated),
        _listing("Not converged", [name for name in left if not entries[name]["converged"]]),
        _listing("Their best test log-likelihood", best) * (len(scored) > 1),
        f"{SHARES_BIAS} shares this reference's bias, so their agreement is no evidence for it."
        * (provisional and SHARES_BIAS in left),
    ]


def _listing(heading: str, names: Sequence[str]) -> str:
    return f"{heading}: {', '.join(names)}." * bool(names)
