"""The words and numbers that the page and the terminal share."""

from collections.abc import Mapping
from typing import Any

from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS
from ppl_compare.posterior.record import REFERENCE

Summary = Mapping[str, Any]
TITLES = {
    "dropout": "MC dropout",
    "meanfield": "Mean-field VI",
    "mixture": "Mixture VI",
    "gp": "Gaussian process",
    REFERENCE: "HMC",
}
SCORES = {
    "log_likelihood": "log-likelihood",
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "crps": "CRPS",
    "brier": "Brier score",
    "coverage": "95% coverage",
    "calibration_error": "calibration error",
    "mutual_information": "mutual information",
    "predictive_distance": "predictive distance",
    "agreement": "agreement with HMC",
    "total_variation": "total variation",
    "total_variation_p95": "total variation, 95th percentile",
}
MAIN_SCORES = {"log_likelihood": "log-lik", "rmse": "RMSE", "accuracy": "accuracy"}
MEANINGS = {
    ("faithful", "faithful"): "can stand in for the posterior here",
    (
        "unfaithful",
        "faithful",
    ): "predicts the test rows as the posterior does, "
    "but its uncertainty about the function is not the posterior's",
    (
        "unfaithful",
        "unfaithful",
    ): "matches the posterior neither in its uncertainty about the function nor in its predictions",
    (
        "unfaithful",
        "inconclusive",
    ): "does not have the posterior's uncertainty about the function; "
    "its predictions could not be judged either way",
    ("inconclusive", "inconclusive"): "could not be judged either way",
}


def title(method: str) -> str:
    """What the report calls a method."""
    return TITLES.get(method, method)


def approximations(summary: Summary) -> dict[str, Any]:
    return {name: entry for name, entry in summary["methods"].items() if name != REFERENCE}


def in_plain_words(method: str, entry: Summary) -> str:
    pair = (entry["verdict"], entry["predictive_verdict"])
    meaning = MEANINGS.get(pair, f"is {pair[0]} in its functions and {pair[1]} in its predictions")
    return f"{title(method)} {meaning}."


def number(value: Any, digits: int = 3) -> str:
    """To so many significant digits, without an exponent for everyday sizes."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return f"[{', '.join(number(item, digits) for item in value)}]"
    if isinstance(value, int) or (
        isinstance(value, float) and 10 ** (digits - 1) <= abs(value) < 1e9
    ):
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}" if isinstance(value, float) else str(value)


def setting(value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else number(value)


def scores_present(summary: Summary) -> dict[str, str]:
    entries = summary["methods"].values()
    return {
        key: label for key, label in SCORES.items() if any(e.get(key) is not None for e in entries)
    }


def overview(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows of the short table."""
    scores, rows = [key for key in MAIN_SCORES if key in scores_present(summary)], []
    for method, entry in summary["methods"].items():
        words = [entry["verdict"], entry["predictive_verdict"]]
        if method == REFERENCE:
            words = ["certified" if summary["reference"]["certified"] else "uncertified", ""]
        distance = number(max(entry["distance"].values(), default=None), 2)
        figures = (number(entry[key]) for key in scores)
        rows.append([method, *words, distance, *figures, f"{entry['seconds']:.0f}"])
    titles = (MAIN_SCORES[key] for key in scores)
    return ["method", "functions", "predictions", "distance", *titles, "seconds"], rows


def likelihood(summary: Summary) -> dict[str, Any]:
    """The keys of the model's likelihood that bear on it."""
    kind = summary["data"].get("likelihood") or DEFAULTS[summary["data"]["task"]]
    stated, noisy = summary["model"]["likelihood"] | {"kind": kind}, LIKELIHOODS[kind].has_noise
    return {key: value for key, value in stated.items() if noisy or not key.startswith("noise")}


def by_target(summary: Summary) -> list[tuple[str, str, Summary]]:
    """Each method's scores on each target that has test values."""
    return [
        (method, target, own)
        for method, entry in summary["methods"].items()
        for target, own in entry.get("by_target", {}).items()
        if own["rows"]
    ]


def advice(summary: Summary) -> list[str]:
    """On the choice of likelihood: the reference's, or else the first method's that has any."""
    methods = summary["methods"]
    entries = [methods[REFERENCE]] if REFERENCE in methods else methods.values()
    return [entry["support_note"] for entry in entries if "support_note" in entry][:1]
