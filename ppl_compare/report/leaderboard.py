"""A benchmark's rows beside the stored results of other methods, summarised over the problems."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ppl_compare.reference import suite
from ppl_compare.report import grid_tables
from ppl_compare.report.grid_tables import BEST, Table, best_and_tied, finished
from ppl_compare.report.tables import number, title

GAIN = "log_likelihood_gain"  # a method's test log-likelihood, less the reference's
STORED = suite.FOLDER / "leaderboard.csv"
FEWEST = 5  # problems for an interval or a tie; with two, an interval can span ten powers of ten
NATS = 0.1  # beyond which a difference in log-likelihood counts by its logarithm


class Scale(NamedTuple):
    """On which values are averaged."""

    to: Callable[[Any], Any]
    back: Callable[[Any], Any]


LINEAR, LOG = Scale(np.positive, np.positive), Scale(lambda x: np.log(x.clip(1e-3)), np.exp)
ASINH = Scale(lambda x: np.arcsinh(x / NATS), lambda x: NATS * np.sinh(x))


class Measure(NamedTuple):
    heading: str
    explained: str
    sign: int  # −1 if more is better
    scale: Scale
    text: Callable[[float], str] = "{:z.2f}".format


MEASURES = {
    "distance": Measure(
        "distance", "Distance is from HMC, in its sds, in the worst region.", 1, LOG
    ),
    "rank_agreement": Measure(
        "rank agreement",
        "Rank agreement is Spearman's correlation of its epistemic uncertainty with HMC's, which "
        "decides what to label or try next.",
        -1,
        LINEAR,
    ),
    GAIN: Measure(
        "log-lik. less HMC's",
        f"The log-likelihood is per test row, and is averaged as asinh(x / {NATS}), since one "
        "problem would swamp the rest.",
        -1,
        ASINH,
    ),
    "cpu_seconds": Measure(
        "CPU seconds",
        "Times include tuning and compiling; stored ones are from one core of an AMD EPYC.",
        1,
        LOG,
        lambda value: number(value, 2),
    ),
}
COUNTED = {
    "converged": ("converged", True),
    "functions": ("verdict", "faithful"),
    "predictions": ("predictive_verdict", "faithful"),
}
CAPTION = (
    "Methods over {count} problem{s}, nearest to HMC first; those that could not fit every problem "
    "come last. The counts are of fits that converged, and that are faithful in their functions "
    "and in their predictions. The other columns are means over the problems that were fitted, "
    "converged or not; they are geometric for distances and times. Seeds are averaged within a "
    f"problem. Over {FEWEST} problems or more, a mean has its 95% interval."
)


def is_benchmark(table: pd.DataFrame) -> bool:
    return "version" in table


def stored() -> pd.DataFrame:
    return pd.read_csv(STORED, dtype={"version": str})


def beside_the_stored(table: pd.DataFrame) -> pd.DataFrame:
    """With the stored rows for the same references, and in the order of its problems."""
    others = (every := stored())[every["version"].isin(table["version"])]
    # A saved copy of a published reference has another name, and the same draws.
    names = table.drop_duplicates("version").set_index("version")[["dataset", "model", "problem"]]
    others = others.drop(columns=names.columns).join(names, on="version")
    taken = others["method"].isin(table["method"])
    others.loc[taken, "method"] = others.loc[taken, "method"].map(title) + ", stored"
    both = pd.concat([table.dropna(axis=1, how="all"), others.dropna(axis=1, how="all")])
    both = both.reindex(columns=table.columns.union(both.columns, sort=False))
    order = both["problem"].map({name: i for i, name in enumerate(table["problem"].unique())})
    return both.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)


def by_problem(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each measure (problem, method) on the scale where it is averaged, nearest method first."""
    cells = finished(table)
    regions = cells.filter(like="rank_agreement_").astype(float)
    cells, found = cells.assign(rank_agreement=regions.mean(axis=1)), {}
    for name, measure in MEASURES.items():
        if name in cells and (values := cells[name].astype(float)).notna().any():
            values = measure.scale.to(values)
            found[name] = values.groupby([cells["problem"], cells["method"]]).mean().unstack()
    distances = found["distance"]
    order = sorted(distances, key=lambda name: (distances[name].hasnans, distances[name].mean()))
    return {name: values[order] for name, values in found.items()}


def intervals(values: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """For each method, the `mean`, and Student's interval from `low` to `high`."""
    mean, half = values.mean(), stats.t.ppf(0.975, values.count() - 1) * values.sem()
    half = half.where(values.count() >= FEWEST)
    found = pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})
    return measure.scale.back(found)


def ranking(table: pd.DataFrame) -> Table:
    measured, methods = by_problem(table), table.groupby("method")
    count = table["problem"].nunique()
    text = measured["distance"].count().astype(str).to_frame("problems")
    for heading, (column, value) in COUNTED.items():
        counts = table[column].isin([value]).groupby(table["method"]).sum()
        text[heading] = counts.astype(str) + "/" + methods.size().astype(str)
    for name, values in measured.items():
        measure = MEASURES[name]
        best = best_and_tied(measure.sign * values, measured["distance"].notna().all())
        text[measure.heading] = {
            method: _with_interval(measure, *row) + BEST * (method in best and count >= FEWEST)
            for method, *row in intervals(values, measure).itertuples()
        }
    text = text.rename(index=title).reset_index()
    said = [CAPTION.format(count=count, s="s" * (count > 1))]
    said += [MEASURES[name].explained for name in measured]
    return Table(" ".join([*said, *grid_tables.marks_in(text, "problems")]), text)


def tables_of(table: pd.DataFrame) -> dict[str, Table]:
    """Of a grid; or of a benchmark, whose ranking comes first."""
    if not is_benchmark(table):
        return grid_tables.tables(table)
    every = beside_the_stored(table)
    found = grid_tables.tables(every, pairs=False)
    return ({"ranking": ranking(every)} if len(finished(every)) else {}) | found


def _with_interval(measure: Measure, mean: float, low: float, high: float) -> str:
    if pd.isna(mean):
        return ""
    ends = "" if pd.isna(low) else f" ({measure.text(low)}, {measure.text(high)})"
    return measure.text(mean) + ends
