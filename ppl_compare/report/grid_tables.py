"""A grid's rows, summarised. Each function takes a table with the columns of grid.csv."""

import math
from itertools import combinations

import pandas as pd

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.tables import number, title

PROBLEM = ["dataset", "model"]
GROUP = [*PROBLEM, "method"]
WORDS = ["faithful", "inconclusive", "unfaithful"]
HEADINGS = {
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "log_likelihood": "log-lik.",
    "coverage": "95% coverage",
    "distance": "distance",
    "seconds": "seconds",
}
ERRORS = (
    "Seeds are averaged within a split, and ± is the standard error over splits; with a single "
    "split, it is over seeds."
)
SCORES = (
    f"Means on the test rows. {ERRORS} Done counts the cells that converged, or for HMC were "
    "certified; all that did not fail are averaged. Distance is from HMC in the worst region, and "
    "HMC's own is the floor."
)
DIFFERENCES = f"Differences in test log-likelihood, on the cells that two methods share. {ERRORS}"
VERDICTS = "Cells that are faithful / inconclusive / unfaithful to HMC."


def finished(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["error"].isna()] if "error" in table else table


def replicates(table: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """`values`, averaged within each split, since the seeds of one share its test rows."""
    several = table.groupby(PROBLEM)["split"].transform("nunique") > 1
    unit = table["split"].where(several, table["seed"]).rename("replicate")
    return values.groupby([*(table[name] for name in GROUP), unit], sort=False).mean()


def means(table: pd.DataFrame) -> pd.DataFrame:
    cells, groups = finished(table), table.groupby(GROUP, sort=False).size()
    figures = (
        cells.drop(columns=["split", "seed"]).select_dtypes("number").dropna(axis=1, how="all")
    )
    figures = figures.drop(columns=["log_likelihood_se", "tolerance"], errors="ignore")
    by_method = replicates(cells, figures).groupby(GROUP, sort=False)
    counts = cells.groupby(GROUP, sort=False).agg(
        splits=("split", "nunique"), cells=("split", "size"), done=("converged", "sum")
    )
    counts = counts.reindex(groups.index, fill_value=0).astype(int)
    mean, error = by_method.mean(), by_method.sem().add_suffix("_se")
    order = [column for name in mean for column in (name, f"{name}_se")]
    return counts.assign(failed=groups - counts["cells"]).join(mean.join(error)[order])


def differences(table: pd.DataFrame, figure: str = "log_likelihood") -> pd.DataFrame:
    found = []
    for problem, cells in finished(table).groupby(PROBLEM, sort=False):
        values = cells.pivot(index=["split", "seed"], columns="method", values=figure)
        for one, other in combinations(cells["method"].unique(), 2):
            if len(shared := (values[one] - values[other]).dropna()):
                by_split = shared.groupby("split").mean()
                each = by_split if len(by_split) > 1 else shared
                found.append((*problem, one, other, each.mean(), each.sem(), len(by_split)))
    columns = [*GROUP, "other", "difference", "se", "splits"]
    return pd.DataFrame(found, columns=columns).set_index([*GROUP, "other"])


def verdicts(table: pd.DataFrame) -> pd.DataFrame:
    cells = finished(table).query("method != @REFERENCE")
    marks = {
        (kind, word): cells[column].eq(word).fillna(False)
        for kind, column in (("function", "verdict"), ("predictions", "predictive_verdict"))
        for word in WORDS
    }
    return pd.DataFrame(marks).groupby([cells[name] for name in GROUP], sort=False).sum()


def with_error(mean: float, error: float, digits: int = 2) -> str:
    if pd.isna(mean):
        return ""
    return f"{mean:.{digits}f}" + ("" if pd.isna(error) else f" ± {error:.{digits}f}")


def scores(table: pd.DataFrame) -> pd.DataFrame:
    """`means` as text, with the errors of a data set to one number of digits."""
    found = means(table)
    text = found[["splits"]].astype(str)
    text["done"] = found["done"].astype(str) + "/" + (found["cells"] + found["failed"]).astype(str)
    for name, heading in HEADINGS.items():
        if name == "seconds" and name in found:
            text[heading] = ["" if pd.isna(each) else number(each, 2) for each in found[name]]
        elif name in found:
            least = found[name].groupby("dataset").transform("min")
            digits = [_digits(each) if name == "rmse" else 2 for each in least]
            text[heading] = [*map(with_error, found[name], found[f"{name}_se"], digits)]
    return text


def captioned(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The report's tables, as text."""
    pairs, counts = differences(table), verdicts(table)
    gains = [*map(with_error, pairs["difference"], pairs["se"], [3] * len(pairs))]
    text = {SCORES: scores(table), DIFFERENCES: pairs[["splits"]].assign(difference=gains)}
    if len(counts) and (table["method"] == REFERENCE).any():
        text[VERDICTS] = pd.DataFrame(
            {kind: counts[kind].astype(str).agg(" / ".join, axis=1) for kind, _ in counts}
        )
    return {caption: _labelled(each) for caption, each in text.items() if len(each)}


def _digits(least: float) -> int:
    return max(0, 2 - math.floor(math.log10(least))) if 0 < least < math.inf else 2


def _labelled(text: pd.DataFrame) -> pd.DataFrame:
    """A problem is named on its first row alone, and a model only if there are several."""
    text = text.reset_index().astype(str)
    text["method"] = text["method"].map(title)
    if "other" in text:
        text["method"] += " − " + text.pop("other").map(title)
    several = text["model"].nunique() > 1
    text.loc[(text[PROBLEM] == text[PROBLEM].shift()).all(axis=1), PROBLEM] = ""
    return text.drop(columns=[] if several else ["model"]).rename(columns={"dataset": "data"})
