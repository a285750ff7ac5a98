"""The UCI benchmark's tables: the scores, their differences, and other people's beside them."""

from collections.abc import Iterator

import look
import pandas as pd
import published
from internals import grid_tables

TITLES = {
    "hmc": "HMC",
    "meanfield": "Mean-field VI",
    "dropout": "MC dropout",
    "weight-averaging": "Weight averaging",
}
PAIRS = {
    "dropout − VI": ("dropout", "meanfield"),
    "dropout − averaging": ("dropout", "weight-averaging"),
    "HMC − dropout": ("hmc", "dropout"),
    "HMC − VI": ("hmc", "meanfield"),
}
# Our counterpart of each published column, in their order.
COUNTERPARTS = {"meanfield": "VI", "dropout": "dropout", "hmc": "HMC"}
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
VERDICTS = """The grades of the references, and the verdicts against them in function space and on
predictions. A provisional reference can show that a method is unfaithful, but not the reverse."""


def as_grid(table: pd.DataFrame) -> pd.DataFrame:
    """The study's rows under a grid's columns, in the order of `TITLES`."""
    place = table["method"].map([*TITLES].index)
    rows = table.assign(model="uci", seed=0, seconds=table["cpu_seconds"], place=place)
    return rows.sort_values(["dataset", "place", "split"]).drop(columns="place")


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    scores = table.pivot(index=["dataset", "split"], columns="method", values="log_likelihood")
    by_set = scores.reindex(columns=[*TITLES]).groupby("dataset")
    pairs = grid_tables.differences(as_grid(table)).droplevel("model")
    rows = {
        SCORES: [*_rows(table, cite=True)],
        SHARED: [*_rows(_shared_where_fewer(table), cite=False)],
        DIFFERENCES: [{"data": name, **_differences(pairs.loc[name])} for name, _ in by_set],
        AGAINST: [
            {"data": name, **_against(own, published.UCI[str(name)])}
            for name, own in by_set
            if name in published.UCI
        ],
        VERDICTS: [*_verdicts(table)],
    }
    return {caption: pd.DataFrame(each) for caption, each in rows.items() if each}


def _verdicts(table: pd.DataFrame) -> Iterator[dict[str, str]]:
    def counted(values: pd.Series) -> str:
        return ", ".join(f"{count} {value}" for value, count in values.value_counts().items())

    judged = table[table["grade"].notna() & table["method"].isin(["dropout", "meanfield"])]
    for (name, method), own in judged.groupby(["dataset", "method"]):
        yield {
            "data": str(name),
            "method": TITLES[str(method)],
            "references": counted(own["grade"].replace("none", "ungraded")),
            "functions": counted(own["verdict"]),
            "predictions": counted(own["predictive_verdict"]),
        }


def _shared_where_fewer(table: pd.DataFrame) -> pd.DataFrame:
    methods = table.groupby("dataset")["method"].transform("nunique")
    shared = table.groupby(["dataset", "split"])["method"].transform("size") == methods
    return table[shared & ~shared.groupby(table["dataset"]).transform("all")]


def _differences(pairs: pd.DataFrame) -> dict[str, str]:
    found = {}
    for (one, other), mean, error, splits in pairs.itertuples():
        for pair, sign in (((one, other), 1), ((other, one), -1)):
            found[pair] = f"{grid_tables.with_error(sign * mean, error, 3)} ({splits})"
    return {label: found.get(pair, "") for label, pair in PAIRS.items()}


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
        rows = _measured(own) if len(own) else [{"method": "not run"}]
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


def _measured(cells: pd.DataFrame) -> list[dict[str, str]]:
    text = grid_tables.scores(as_grid(cells)).droplevel(grid_tables.PROBLEM)
    text = text.rename(index=TITLES, columns={"seconds": "CPU s"})
    return text.reset_index().to_dict("records")
