"""What to use: the cheapest method that is faithful and not miscalibrated, or what is known."""

from collections.abc import Mapping, Sequence
from typing import Any

from ppl_compare.checks.base import Entries
from ppl_compare.checks.ranking import best_first, least_covered, worst_distance
from ppl_compare.posterior.record import REFERENCE

Methods = Mapping[str, Entries]
SHARES_BIAS = "langevin"  # with a provisional reference, which runs the same dynamics


def recommend(methods: Methods, grade: str, skipped: Mapping[str, str]) -> dict[str, Any]:
    """From the summary's `methods`. `skipped` says why each of some others was not fitted."""
    others = sorted(
        (name for name in methods if name != REFERENCE), key=lambda n: _cost(methods[n])
    )
    useful = [name for name in others if methods[name].get("beats_constant") is not False]
    passing = [
        name for name in useful if _is_faithful(methods[name]) and not _is_off(methods[name])
    ]
    if none_beats_a_constant(methods):
        said = ["No method is recommended, for none predicts better than a constant."]
    elif not others:
        said = ["No method was fitted besides the reference."]
    elif grade != "certified":
        passing, said = [], _unproven(methods, others, grade)
    else:
        said = _passed(methods, passing) if passing else _none_passed(methods, others)
    reason = " ".join(filter(None, said))
    return {"method": next(iter(passing), None), "reason": reason, "skipped": dict(skipped)}


def none_beats_a_constant(methods: Methods) -> bool:
    return all(entry.get("beats_constant") is False for entry in methods.values())


def _passed(methods: Methods, passing: Sequence[str]) -> list[str]:
    best, *dearer = passing
    return [
        f"Use {best}: it is the cheapest to fit of the methods that are faithful and not "
        "miscalibrated.",
        "The test rows could not decide its calibration."
        * (methods[best].get("calibration_verdict") == "inconclusive"),
        _listing("Also passing", dearer),
    ]


def _none_passed(methods: Methods, others: Sequence[str]) -> list[str]:
    name, entry = next(iter(best_first(methods).items()))
    said = ["No method is both faithful and not miscalibrated."]
    faithful = [name for name in others if _is_faithful(methods[name])]
    if useless := [name for name in faithful if not _is_off(methods[name])]:
        said = [_listing("Faithful, but no better than a constant", useless)]
    elif faithful:
        said.append(_listing("Faithful but miscalibrated", faithful))
    elif (covered := least_covered(entry)) is not None:
        word = "unfaithful" if _is_unfaithful(entry) else "inconclusive"
        said.append(
            f"The nearest is {name}, which is {word}: at worst, its 95% intervals cover "
            f"{covered:.0%} of HMC's draws, and its distance is {worst_distance(entry):.2f}."
        )
    if _is_off(methods[REFERENCE]):
        return [*said, "HMC is miscalibrated too, so change the model rather than the method."]
    return [*said, "HMC's own draws are certified, and can be used."]


def _unproven(methods: Methods, others: Sequence[str], grade: str) -> list[str]:
    unfaithful = [name for name in others if _is_unfaithful(methods[name])]
    off = [name for name in others if _is_off(methods[name])]
    left = [name for name in others if name not in (*unfaithful, *off)]
    calibrated = [name for name in left if methods[name].get("calibration_verdict") == "calibrated"]
    scored = [name for name in left if methods[name]["log_likelihood"] is not None]
    best = sorted(scored, key=lambda name: -methods[name]["log_likelihood"])[:1]
    provisional = grade == "provisional"
    lack = "A provisional reference cannot" if provisional else "There is no graded reference to"
    return [
        f"{lack} show that any method is faithful.",
        _listing("Unfaithful", unfaithful),
        _listing("Miscalibrated", off),
        _listing("Not ruled out, cheapest first", left) or "None is left.",
        _listing("Of those, calibrated on the test rows", calibrated),
        _listing("Not converged", [name for name in left if not methods[name]["converged"]]),
        _listing("Their best test log-likelihood", best) * (len(scored) > 1),
        f"{SHARES_BIAS} shares this reference's bias, so their agreement is no evidence for it."
        * (provisional and SHARES_BIAS in left),
    ]


def _listing(heading: str, names: Sequence[str]) -> str:
    return f"{heading}: {', '.join(names)}." * bool(names)


def _cost(entry: Entries) -> tuple[bool, float]:
    """Draws that were given at a few points cannot predict, and their cost is unknown."""
    return entry.get("prediction_cost", 0) is None, entry["seconds"]


def _is_faithful(entry: Entries) -> bool:
    return entry["verdict"] == "faithful" and not _is_unfaithful(entry)


def _is_unfaithful(entry: Entries) -> bool:
    return "unfaithful" in (entry["verdict"], entry["predictive_verdict"])


def _is_off(entry: Entries) -> bool:
    return entry.get("calibration_verdict") == "miscalibrated"
