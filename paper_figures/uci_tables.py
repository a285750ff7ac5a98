"""The UCI benchmark's tables: the scores, their differences, and other people's beside them."""

import math
from collections.abc import Iterator

import look
import pandas as pd
import published
from internals import number

TITLES = {
    "hmc": "HMC",
    "meanfield": "Mean-field VI",
    "dropout": "MC dropout",
    "dropout-tuned": "MC dropout, tuned freely",
    "weight-averaging": "Weight averaging",
}
PAIRS = {
    "dropout − VI": ("dropout", "meanfield"),
    "dropout − averaging": ("dropout", "weight-averaging"),
    "tuned − dropout": ("dropout-tuned", "dropout"),
    "HMC − dropout": ("hmc", "dropout"),
    "HMC − VI": ("hmc", "meanfield"),
}
# Our counterpart of each published column, in their order.
COUNTERPARTS = {"meanfield": "VI", "dropout-tuned": "tuned dropout", "hmc": "HMC"}
SCORES = (
    "Means over splits, with standard errors. Done counts certified splits for HMC, and converged "
    "ones for the rest. Distance is from HMC in the worst region, on the splits that have HMC, "
    "certified or not; HMC's own is the floor. "
    "Rows marked published are from: "
    + "; ".join(f"{name}: {source}" for name, source in published.SOURCES.items())
    + "."
)
SHARED = "The same, on only the splits that all the methods share, where those are fewer."
DIFFERENCES = """Differences in test log-likelihood, split by split: the mean, its standard error,
and in brackets the splits that the two methods share."""
AGAINST = """Our test log-likelihood less the published one, with the standard error of ours, and
our splits in brackets. The published means are over 20 splits, or 5 for protein; with fewer, a
difference is partly one between splits."""


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    scores = table.pivot(index=["dataset", "split"], columns="method", values="log_likelihood")
    by_set = scores.reindex(columns=[*TITLES]).groupby("dataset")
    rows = {
        SCORES: [*_rows(table, cite=True)],
        SHARED: [*_rows(_shared_where_fewer(table), cite=False)],
        DIFFERENCES: [{"data": name, **_differences(own)} for name, own in by_set],
        AGAINST: [
            {"data": name, **_against(own, published.UCI[str(name)])}
            for name, own in by_set
            if name in published.UCI
        ],
    }
    return {caption: pd.DataFrame(each) for caption, each in rows.items() if each}


def _shared_where_fewer(table: pd.DataFrame) -> pd.DataFrame:
    methods = table.groupby("dataset")["method"].transform("nunique")
    shared = table.groupby(["dataset", "split"])["method"].transform("size") == methods
    return table[shared & ~shared.groupby(table["dataset"]).transform("all")]


def _differences(scores: pd.DataFrame) -> dict[str, str]:
    return {label: _counted(scores[one] - scores[other]) for label, (one, other) in PAIRS.items()}


def _against(scores: pd.DataFrame, cited: tuple[tuple[float, ...], ...]) -> dict[str, str]:
    return {
        label: _counted(scores[method] - theirs[1])
        for (method, label), theirs in zip(COUNTERPARTS.items(), cited, strict=False)
    }


def _counted(values: pd.Series) -> str:
    return f"{look.spread(values, 3)} ({values.count()})" if values.count() else ""


def _rows(table: pd.DataFrame, cite: bool) -> Iterator[dict[str, str]]:
    for name in sorted({*table["dataset"], *(published.UCI if cite else ())}):
        own = table[table["dataset"] == name]
        rows = [
            {"method": title, **_measured(cells, own["rmse"].min())}
            for method, title in TITLES.items()
            if len(cells := own[own["method"] == method])
        ] or [{"method": "not run"}]
        if cite:
            rows += map(_cited, published.SOURCES, published.UCI.get(name, ()))
        yield from ({"data": name * (index == 0), **row} for index, row in enumerate(rows))


def _cited(source: str, figures: tuple[float, ...]) -> dict[str, str]:
    rmse, score, *error = figures
    return {
        "method": f"published: {source}",
        "RMSE": f"{rmse:.{4 if 0 < rmse < 0.005 else 2}f}",
        "log-lik.": f"{score:.2f}" + "".join(f" ± {each:.2f}" for each in error),
    }


def _measured(cells: pd.DataFrame, least_rmse: float) -> dict[str, str]:
    return {
        "splits": str(len(cells)),
        "done": str(int(cells["converged"].sum())),
        "RMSE": look.spread(cells["rmse"], max(0, 2 - math.floor(math.log10(least_rmse)))),
        "log-lik.": look.spread(cells["log_likelihood"]),
        "95% coverage": f"{cells['coverage'].mean():.2f}",
        "CPU s": number(float(cells["cpu_seconds"].mean()), 2),
        "distance": look.spread(cells["distance"]),
    }
