"""What a run found of each method, in words."""

from collections import defaultdict

from ppl_compare.checks.finding import Findings
from ppl_compare.errors import listed
from ppl_compare.posterior.record import AUDITED, NETWORK, REFERENCE
from ppl_compare.report.reasons.fidelity import PLACES
from ppl_compare.report.tables import (
    GRADES,
    Summary,
    approximations,
    grade,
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
BOTH = ("no_reference", "uncertified", "unconverged")  # causes that settle both verdicts alike
FEW = 3  # approximations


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
        found = (
            "is not yet shown right or wrong"
            if calibration == "inconclusive"
            else f"is {calibration}"
        )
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


def of_uses(summary: Summary) -> list[str]:
    found = {**summary.get("uses", {})}
    sets = found.pop("novelty", {})
    return [each["reason"] for each in (*found.values(), *sets.values())]


def of_audit(summary: Summary) -> list[str]:
    """What an audit assumed, and what it found besides the verdicts."""
    if not (audit := summary.get("audit")):
        return []
    has_fits = bool(summary["methods"].keys() - AUDITED)
    prior = f"{audit['prior']} {audit.get('sensitivity', {}).get('reason', '')}".strip()
    fixed = audit.get("reading", {}).get("fixed") if has_fits else None
    held = fixed and (
        f"The module's frozen parameters are held at their values, with no uncertainty: "
        f"{listed(fixed, most=6)}. So the posterior is that of the others alone."
    )
    said = (
        uncertainty(NETWORK, summary),
        prior * has_fits,
        held,
        audit["noise"],
    )
    return [line for line in said if line]


def repeats(summary: Summary) -> str:
    data = summary["data"]
    if not (count := data.get("repeated_rows")):
        return ""
    return f"{count:,} of the {data['test_rows']:,} test rows repeat a training row."
