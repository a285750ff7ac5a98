"""The words and numbers that the page and the terminal share."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any

import pandas as pd

from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS
from ppl_compare.posterior.record import AUDITED, HEAD, NETWORK, PLAIN, REFERENCE, SCALED

Summary = Mapping[str, Any]
PEERS = {  # other libraries' methods, whose results are stored for benchmarks
    "laplace_torch": "laplace-torch",
    "posteriors_sghmc": "posteriors SGHMC",
    "pyro_autonormal": "Pyro AutoNormal",
    "blackjax_mclmc": "BlackJAX MCLMC",
}
TITLES = {
    "dropout": "MC dropout",
    "meanfield": "Mean-field VI",
    "mixture": "Mixture VI",
    "gp": "Gaussian process",
    "map": "MAP",
    "ensemble": "Ensemble",
    "laplace": "Laplace",
    "lowrank": "Low-rank VI",
    "langevin": "Langevin",
    **PEERS,
    NETWORK: "Your network",
    PLAIN: "Dropout off",
    SCALED: "Rescaled",
    HEAD: "Last layer",
    REFERENCE: "HMC",
}
SCORES = {
    "log_likelihood": "log-likelihood",
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "crps": "CRPS",
    "brier": "Brier score",
    "coverage": "95% coverage",
    "spread_coverage": "coverage with no noise",
    "calibration_error": "calibration error",
    "error_auroc": "error AUROC",
    "aurc": "AURC",
    "mutual_information": "mutual information",
    "predictive_distance": "predictive distance",
    "relative_error": "relative error",
    "kl_divergence": "KL divergence",
    "agreement": "agreement with HMC",
    "total_variation": "total variation",
    "total_variation_p95": "total variation, 95th percentile",
}
GRADES = {"certified": "certified", "provisional": "provisional", "none": "uncertified"}
VERDICTS = ("functions", "predictions", "calibration")  # the short table's columns of words
KEY = (
    "Covered is the share of HMC's draws inside the 95% intervals, and distance is from HMC, in "
    "its sds. Each is for its own worst region."
)
ENOUGH_COVERED = 0.9  # beyond it, wider intervals are no better
MAIN_SCORES = {"log_likelihood": "log-lik", "rmse": "RMSE", "accuracy": "accuracy"}
SHIFTED = MAIN_SCORES | {"rows": "rows", "unseen_class_rows": "of new classes"}
SHIFTED |= {"error_growth": "growth of error", "uncertainty_growth": "growth of uncertainty"}
SHIFTED |= {"calibration_verdict": "calibration"}


def title(method: str) -> str:
    """What the report calls a method."""
    return TITLES.get(method, method)


def best_first(methods: Mapping[str, Summary]) -> dict[str, Summary]:
    """The approximations, by the mass covered in the worst region.

    Of those that cover enough, the nearer is better. Of those that cover nothing, the wider is:
    the distance would favour having no uncertainty at all.
    """

    def rank(item: tuple[str, Summary]) -> tuple[float, float, float]:
        covered = round(min(least_covered(entry := item[1]) or 0, ENOUGH_COVERED), 2)
        spread = 0 if covered else min(entry.get("sd_ratio", {}).values(), default=0)
        return -covered, -spread, worst_distance(entry) or 0

    return dict(sorted((item for item in methods.items() if item[0] != REFERENCE), key=rank))


def least_covered(entry: Summary) -> float | None:
    return min(entry.get("mass_covered", {}).values(), default=None)


def worst_distance(entry: Summary) -> float | None:
    return max(entry["distance"].values(), default=None)


def approximations(summary: Summary) -> dict[str, Any]:
    return best_first(summary["methods"])


def ranked(summary: Summary) -> list[str]:
    """An audited network and its remedies keep their order."""
    own = [name for name in AUDITED if "audit" in summary and name in summary["methods"]]
    others = [*approximations(summary), *[REFERENCE] * (REFERENCE in summary["methods"])]
    return [*dict.fromkeys([*own, *others])]


def grade(summary: Summary) -> str:
    """The reference's. A run stored before there were grades has only its certificate."""
    reference = summary["reference"]
    return reference.get("grade") or ("certified" if reference["certified"] else "none")


def standing(summary: Summary, method: str) -> str:
    """Its verdict on functions. The reference has a certificate instead."""
    if method == REFERENCE:
        return GRADES[grade(summary)]
    return summary["methods"][method]["verdict"]


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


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


def overview(summary: Summary) -> pd.DataFrame:
    """The short table, as text, with a row for each method."""
    scores, rows = [key for key in MAIN_SCORES if key in scores_present(summary)], {}
    for method in ranked(summary):
        entry = summary["methods"][method]
        rows[method] = {
            "functions": standing(summary, method),
            "predictions": entry["predictive_verdict"] * (method != REFERENCE),
            "calibration": entry.get("calibration_verdict", "–"),
            "covered": percent(least_covered(entry)),
            "distance": number(worst_distance(entry), 2),
            **{MAIN_SCORES[key]: number(entry[key]) for key in scores},
            "seconds": f"{entry['seconds']:.0f}",
        }
    table = pd.DataFrame(rows).T.rename_axis("method")
    if REFERENCE not in summary["methods"]:
        table = table.drop(columns=["functions", "predictions"])
    return table.loc[:, (table != "–").any()]


def likelihood(summary: Summary) -> dict[str, Any]:
    """The keys of the model's likelihood that bear on it."""
    kind = summary["data"].get("likelihood") or DEFAULTS[summary["data"]["task"]]
    stated, noisy = summary["model"]["likelihood"] | {"kind": kind}, LIKELIHOODS[kind].has_noise
    return {key: value for key, value in stated.items() if noisy or not key.startswith("noise")}


def by_name(summary: Summary, *keys: str) -> pd.DataFrame:
    """As text, the figures that each method has for each set or region."""
    rows: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for method, key in product(ranked(summary), keys):
        for name, found in summary["methods"][method].get(key, {}).items():
            for part, value in found.items() if isinstance(found, Mapping) else [("", found)]:
                if key != "shifted":
                    heading = f"{key.removeprefix('novelty_')} {part}".replace("auroc", "AUROC")
                    rows[method, name][heading.replace("_", " ").strip()] = number(value, 2)
                elif part in SHIFTED:
                    rows[method, name][SHIFTED[part]] = number(value)
    return pd.DataFrame.from_dict(rows, "index").fillna("–")


def by_target(summary: Summary) -> list[tuple[str, str, Summary]]:
    """Each method's scores on each target that has test values."""
    return [
        (method, target, own)
        for method, entry in summary["methods"].items()
        for target, own in entry.get("by_target", {}).items()
        if own["rows"]
    ]
