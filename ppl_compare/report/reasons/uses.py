"""Whether MC dropout serves each use better than the plain network does."""

from collections.abc import Mapping
from typing import Any

from ppl_compare.checks.decisions.uses import Use
from ppl_compare.report.tables import number

MEASURES = {"prediction": "log-likelihood", "referral": "AURC", "novelty": "AUROC"}
WORDS = {
    "helps": "MC dropout is better than the plain network",
    "hurts": "The plain network is better than MC dropout",
    "same": "MC dropout and the plain network are as good as each other",
    "inconclusive": "The rows cannot tell MC dropout from the plain network",
}


def purpose(use: Use) -> str:
    kind, *name = use
    return {"prediction": "prediction", "referral": "referring doubtful cases"}.get(
        kind, f"noticing the set '{''.join(name)}'"
    )


def figures(use: Use, found: Mapping[str, Any]) -> str:
    return f"{MEASURES[use[0]]} {number(found['dropout'])} against {number(found['plain'])}"


def needed(found: Mapping[str, Any]) -> str:
    if found["verdict"] != "inconclusive":
        return ""
    rows = found["rows_needed"]
    return f"about {rows:,} rows would decide" if rows else "it needs more rows, or more groups"


def reason(use: Use, found: Mapping[str, Any]) -> str:
    low, high = (number(each, 2) for each in found["interval"])
    said = (
        f"{WORDS[found['verdict']]} for {purpose(use)}: {figures(use, found)} (99% interval of "
        f"the difference: {low} to {high}; margin {found['margin']:.2g})"
    )
    return "; ".join(filter(None, [said, needed(found)])) + "."
