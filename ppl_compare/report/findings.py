"""What a run found, in words: the worst thing first."""

from collections import defaultdict

from ppl_compare.checks.finding import Findings
from ppl_compare.errors import listed
from ppl_compare.posterior.record import NETWORK, REFERENCE
from ppl_compare.report.reasons.fidelity import PLACES
from ppl_compare.report.tables import (
    GRADES,
    Summary,
    approximations,
    grade,
    number,
    percent,
    standing,
    title,
)

MEANINGS = {
    ("faithful", "faithful"): "can stand in for the posterior here",
    ("unfaithful", "faithful"): "predicts the test rows as the posterior does, "
    "but its uncertainty about the function is not the posterior's",
    ("unfaithful", "unfaithful"): "matches the posterior neither in its uncertainty about the "
    "function nor in its predictions",
    ("unfaithful", "inconclusive"): "does not have the posterior's uncertainty about the function; "
    "its predictions could not be judged either way",
    ("inconclusive", "inconclusive"): "could not be judged against the posterior",
}
ONE_FIT = (
    "Each verdict is of one fit on one split of the rows; another seed may move one that is near "
    "its limit."
)
PROVISIONAL = (
    "The reference is provisional: it can show that a method is unfaithful, but not that one is "
    "faithful."
)
BOTH = ("no_reference", "uncertified", "unconverged")  # causes that settle both verdicts alike
FEW = 3  # approximations


def headlines(summary: Summary) -> list[str]:
    """Miscalibration comes first, for a method can match a posterior that is itself wrong."""
    methods, lines = summary["methods"], []
    worst_first = [*[REFERENCE] * (REFERENCE in methods), *reversed(approximations(summary))]
    if "map" in methods:  # a baseline would be the worst, and is not what anyone uses
        worst_first.sort(key=lambda name: name not in (REFERENCE, NETWORK, "dropout"))

    def having(key: str, word: str) -> list[str]:
        return [name for name in worst_first if methods[name].get(key) == word]

    def brief(name: str, prefix: str) -> str:
        """Formats 1 and 2 have only the full reason."""
        return methods[name].get(f"{prefix}headline") or methods[name][f"{prefix}reason"]

    if all(entry.get("beats_constant") is False for entry in methods.values()):
        lines.append(_no_better_than_a_constant(summary))
    for name in worst_first:  # of those that were fitted elsewhere; MAP is meant to be so
        if {*methods[name].get("function_sd", {}).values()} == {0} and not methods[name]["seconds"]:
            lines.append(
                f"{title(name)} has no active dropout or other spread, so every draw is the same."
            )
    if wrong := having("calibration_verdict", "miscalibrated"):
        kind = "probabilities" if summary["data"]["task"] == "classification" else "intervals"
        whose = f"For {title(wrong[0])}: " * (len(wrong) > 1)
        reason = brief(wrong[0], "calibration_")
        lines.append(f"The {kind} of {_joined(wrong)} are miscalibrated. {whose}{reason}")
    for prefix in ("", "predictive_"):
        if wrong := having(f"{prefix}verdict", "unfaithful"):
            reason = brief(wrong[0], prefix)
            also = f" Also unfaithful: {_joined(wrong[1:])}." if len(wrong) > 1 else ""
            lines.append(f"{title(wrong[0])} is unfaithful to the posterior. {reason}{also}")
            break
    if REFERENCE in methods and grade(summary) == "provisional":
        lines.append(PROVISIONAL)
    elif REFERENCE in methods and grade(summary) == "none":
        why = (
            "missed a far better mode"
            if summary["reference"].get("better_mode")
            else "is not certified"
        )
        lines.append(f"HMC {why}, so nothing could be judged against the posterior.")
    if "audit" in summary and REFERENCE not in methods:
        lines += [in_plain_words(NETWORK, summary)] * (not lines) + [summary["reference"]["status"]]
    if not lines:
        keys = ["verdict", "predictive_verdict"] * (REFERENCE in methods) + ["calibration_verdict"]
        undecided = any(having(key, "inconclusive") for key in keys)
        lines.append(f"No check failed{', but some are inconclusive' * undecided}.")
    return lines + _plotted_bars(summary)


def _no_better_than_a_constant(summary: Summary) -> str:
    methods, constant = summary["methods"], summary.get("baselines", {}).get("constant", {})
    subject = (
        f"{title(next(iter(methods)))} predicts no" if len(methods) == 1 else "No method predicts"
    )
    said = f"{subject} better than a constant"
    for key, name in (("rmse", "RMSE"), ("brier", "Brier score")):
        if constant.get(key) and (own := [e[key] for e in methods.values() if e.get(key)]):
            said += f": the best {name} is {number(min(own))}, against {number(constant[key])}"
    return f"{said}. The verdicts are then of little use; try other inputs, or another model."


def _plotted_bars(summary: Summary) -> list[str]:
    """People plot dropout's spread alone, where the calibration verdict is of it and the noise."""
    name = NETWORK if "audit" in summary else "dropout"
    if (entry := summary["methods"].get(name, {})).get("spread_coverage") is None:
        return []
    ours = ", which the audit fitted" * bool(summary.get("audit", {}).get("noise"))
    if (word := entry["calibration_verdict"]) == "inconclusive":
        word = "not yet shown right or wrong"
    return [
        f"{title(name)}'s mean ± 1.96 sd, with no noise, covers "
        f"{percent(entry['spread_coverage'])} of the test rows. With the noise{ours}, its 95% "
        f"intervals cover {percent(entry['coverage'])}, and are {word}."
    ]


def as_soon_as_known(method: str, found: Findings, reference: str | None) -> str:
    """One line, with the `reference`'s grade if there is one."""
    calibration = f"calibration: {found['calibration'].verdict}"
    if reference is None:
        return f"{method}: {calibration}."
    words = "; ".join(f"{name}: {found[name].verdict}" for name in ("functions", "predictions"))
    return f"{method}: {words}; {calibration} (reference: {GRADES[reference]})."


def in_plain_words(method: str, summary: Summary) -> str:
    entry = summary["methods"][method]
    pair = (entry["verdict"], entry["predictive_verdict"])
    meaning = MEANINGS.get(pair, f"is {pair[0]} in its functions and {pair[1]} in its predictions")
    calibration = entry.get("calibration_verdict", "inconclusive")
    if method == REFERENCE:
        meaning = "is not certified" if grade(summary) == "none" else f"is {grade(summary)}"
    elif REFERENCE not in summary["methods"]:
        found = "could not be judged" if calibration == "inconclusive" else f"is {calibration}"
        return f"{title(method)} {found} on the test rows."
    if calibration == "miscalibrated":
        link = "but" if "faithful" in pair and "unfaithful" not in pair else "and"
        meaning += f", {link} it is miscalibrated on the test rows"
    return f"{title(method)} {meaning}."


def verdicts(method: str, summary: Summary) -> list[tuple[str, str, str]]:
    """Each one's subject, word and reason."""
    entry, reference, found = summary["methods"][method], summary["reference"], []
    if method == REFERENCE:
        found.append(("Convergence", standing(summary, method), reference["status"]))
    elif "audit" in summary and REFERENCE not in summary["methods"]:
        pass  # a headline says why
    elif entry.get("cause") in BOTH and entry["predictive_cause"] == entry["cause"]:
        found.append(("Functions and predictions", entry["verdict"], entry["reason"]))
    else:
        found.append(("Functions", entry["verdict"], entry["reason"]))
        found.append(("Predictions", entry["predictive_verdict"], entry["predictive_reason"]))
    if "calibration_verdict" in entry:
        found.append(("Calibration", entry["calibration_verdict"], entry["calibration_reason"]))
    return found


def advice(summary: Summary) -> list[str]:
    """On the choice of likelihood: the reference's, or else the first method's that has any."""
    methods = summary["methods"]
    entries = [methods[REFERENCE]] if REFERENCE in methods else methods.values()
    return [entry["support_note"] for entry in entries if "support_note" in entry][:1]


def what_to_use(summary: Summary) -> list[str]:
    """The recommendation, where there was a choice or a method passed; and what was left out."""
    found = summary.get("recommendation")
    if not found or not (
        found["method"] or found["skipped"] or len(approximations(summary)) >= FEW
    ):
        return []
    names = defaultdict(list)
    for name, why in found["skipped"].items():
        names[why].append(name)
    return [
        found["reason"],
        *(f"Not fitted: {', '.join(own)}. {why}" for why, own in names.items()),
    ]


def uncertainty(method: str, summary: Summary) -> str:
    """How it divides, and how it changes away from the data."""
    entry = summary["methods"][method]
    shares, spreads = entry.get("function_share", {}), entry.get("function_sd", {})
    if not spreads.get("train"):
        return ""
    region = "test" if "test" in shares else "train"
    whole = "entropy" if summary["data"]["task"] == "classification" else "variance"
    said = (
        f"{PLACES[region].capitalize()}, {shares[region]:.0%} of its predictive {whole} is about "
        "the function, and the rest is noise."
    )
    ratios = [
        f"{spreads[name] / spreads['train']:.2f} times as large {PLACES[name]}"
        for name in ("between", "beyond")
        if spreads.get(name) is not None
    ]
    return said + f" Its sd of the function is {', and '.join(ratios)}." * bool(ratios)


def reading(summary: Summary) -> list[str]:
    """How an audited network was read."""
    return [*filter(None, [summary.get("audit", {}).get("reading", {}).get("reason")])]


def of_audit(summary: Summary) -> list[str]:
    """What an audit assumed, and what it found besides the verdicts."""
    if not (audit := summary.get("audit")):
        return []
    prior = f"{audit['prior']} {audit.get('sensitivity', {}).get('reason', '')}".strip()
    fixed = audit.get("reading", {}).get("fixed") if len(summary["methods"]) > 1 else None
    held = fixed and (
        f"The module's frozen parameters are held at their values, with no uncertainty: "
        f"{listed(fixed, most=6)}. So the posterior is that of the others alone."
    )
    said = (
        uncertainty(NETWORK, summary),
        prior * (len(summary["methods"]) > 1),
        held,
        audit["noise"],
    )
    return [line for line in said if line]


def repeats(summary: Summary) -> str:
    data = summary["data"]
    if not (count := data.get("repeated_rows")):
        return ""
    return f"{count:,} of the {data['test_rows']:,} test rows repeat a training row."


def _joined(methods: list[str]) -> str:
    *first, last = ["your network" if name == NETWORK else title(name) for name in methods]
    return f"{', '.join(first)} and {last}" if first else last
