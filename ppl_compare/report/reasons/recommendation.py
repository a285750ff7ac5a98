"""What to use, or else what is known of each method."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.recommendation import Standing
from ppl_compare.posterior.record import HEAD, NETWORK, PLAIN, SCALED
from ppl_compare.report.reasons.uses import purpose
from ppl_compare.report.tables import best_first, least_covered, number, worst_distance

Standings = Mapping[str, Standing]
NONE = {
    "none_beats_constant": "No method is recommended, for none predicts better than a constant.",
    "no_candidate": "No method was fitted besides the reference.",
    "unproven": "No method is recommended, for want of a certified reference, or of test rows on "
    "which to compare methods that can be served.",
}
REMEDIES = {
    NETWORK: "Keep MC dropout as it is",
    PLAIN: "Turn MC dropout off, and use the plain network",
    HEAD: "Use head, the last layer's posterior, which takes one forward pass",
}


def reason(finding: Finding, entries: Mapping[str, Any], brief: bool = False) -> str:
    """`entries` are the summary's `methods`, whose figures it quotes."""
    others, details, name = finding.criterion, finding.details, finding.verdict
    if finding.cause == "none_passes":
        return " ".join(_none_passes(others, entries, details["reference"])[: 2 if brief else None])
    if name is None:
        return NONE[finding.cause]
    said = [f"{_advice(name, entries)}."]
    if finding.cause == "passes":
        said.append("It is the cheapest to fit of those that are faithful and not miscalibrated.")
    elif brief:
        said.append("The evidence is the held-out rows.")
    else:
        is_sound = finding.cause == "held_out"
        which = "cheapest to serve that is not miscalibrated" if is_sound else "best"
        said += [
            "No method is both faithful and sound. "
            * (details["grade"] == "certified")
            + "The evidence is the held-out rows: of the methods that no other clearly beats in "
            f"log-likelihood, it is the {which}."
        ]
    if finding.cause == "all_miscalibrated":
        predicts = entries[name].get("prediction_cost")  # conformal sets go through `predict`
        advice = "predict with --conformal" if predicts else "do not rely on its probabilities"
        said.append(f"It is still miscalibrated, so {advice}.")
    better = defaultdict(list)
    for use, other in details["by_use"].items():
        better[other].append(purpose(use))
    said += [
        f"For {' and '.join(own)}, {other} is better."
        for other, own in better.items()
        if other != name
    ]
    if brief:
        return " ".join(said)
    if (gain := details["gain"]) and gain.half_width < float("inf"):
        low, high = (number(each, 2) for each in gain.interval)
        said.append(
            f"It gains {number(gain.value, 2)} nats a row on your network (99% interval, allowing "
            f"for the choice: {low} to {high})."
        )
    if others[name].calibration == "inconclusive":
        said.append("The test rows could not decide its calibration.")
    return " ".join([*said, _listing("Also passing", details.get("also", ()))]).strip()


def _advice(name: str, entries: Mapping[str, Any]) -> str:
    if NETWORK not in entries or name != SCALED:
        return REMEDIES.get(name, f"Use {name}") if NETWORK in entries else f"Use {name}"
    settings = entries[name]["settings"]
    if "spread" not in settings:
        off = "Turn MC dropout off, and divide" if PLAIN in entries else "Divide"
        return f"{off} the logits by a temperature of {settings['temperature']:.2f} (scaled)"
    scales = " and ".join(
        f"a {key} of {settings[key]:.2f}" for key in ("spread", "temperature") if key in settings
    )
    return f"Use scaled: your network's draws, with {scales}"


def _none_passes(others: Standings, entries: Mapping[str, Any], reference: Standing) -> list[str]:
    name, entry = next(iter(best_first(entries).items()))
    said = ["No method is both faithful and not miscalibrated."]
    if reference.miscalibrated:
        said.append("HMC is miscalibrated too, so change the model rather than the method.")
    else:
        said.append("HMC's own draws are certified, and can be used.")
    faithful = [name for name, each in others.items() if each.faithful]
    if useless := [name for name in faithful if not others[name].miscalibrated]:
        said[0] = _listing("Faithful, but of no use, or known only at some points", useless)
    elif faithful:
        said.append(_listing("Faithful but miscalibrated", faithful))
    elif (covered := least_covered(entry)) is not None:
        word = "unfaithful" if others[name].unfaithful else "inconclusive"
        said.append(
            f"The nearest is {name}, which is {word}: at worst, its 95% intervals cover "
            f"{covered:.0%} of HMC's draws, and its distance is {worst_distance(entry):.2f}."
        )
    return said


def _listing(heading: str, names: Sequence[str]) -> str:
    return f"{heading}: {', '.join(names)}." * bool(names)
