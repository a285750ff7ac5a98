"""A grid's rows, summarised. Each function takes a table with the columns of grid.csv."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd
from scipy import stats

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.tables import number, title

PROBLEM = ["dataset", "model"]
GROUP = [*PROBLEM, "method"]
WORDS = ["faithful", "inconclusive", "unfaithful"]
LABELS = ("data", "model", "method")  # the headings of users' own text
HEADINGS = {
    "rmse": "RMSE",
    "accuracy": "accuracy",
    "log_likelihood": "log-lik.",
    "crps": "CRPS",
    "coverage": "coverage",
    "calibration_error": "calib. error",
    "distance": "distance",
    "seconds": "seconds",
}
IN_THE_TARGETS_UNITS = ("rmse", "crps")
MORE_IS_BETTER = ("accuracy", "log_likelihood")
COVERAGE, TIED = 0.95, 0.05  # that the intervals state; and the level of the test for a tie
BEST = "*"  # after a value. The page and LaTeX set it in bold instead.
ERRORS = (
    "Seeds are averaged within a split, and ± is the standard error over splits; with a single "
    "split, it is over seeds."
)
DONE = "Done counts the cells that converged{}; all that did not fail are averaged."
EXPLAINED = {
    "coverage": "Coverage is that of the 95% intervals.",
    "distance": "Distance is from HMC in the worst region, in its sds.",
}
VERDICTS = "Cells that are faithful / inconclusive / unfaithful to HMC."


class Table(NamedTuple):
    caption: str
    text: pd.DataFrame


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
    return f"{mean:z.{digits}f}" + ("" if pd.isna(error) else f" ± {error:.{digits}f}")


def best_and_tied(losses: pd.DataFrame, among: Any = slice(None)) -> list[str]:
    """Of (replicate, method): the lowest `among` the methods, and those not shown to be above it.

    The test is Student's, paired. A single pair allows none, and then only the means count.
    """
    if (means := losses.mean()).count() < 2 or not means[among].count():
        return []
    excess = losses.sub(losses[best := means[among].idxmin()], axis=0)
    margin = stats.t.ppf(1 - TIED / 2, excess.count() - 1) * excess.sem()
    return [*losses.columns[(excess.mean() <= margin).where(margin.notna(), means <= means[best])]]


def is_best(heading: str, cell: str) -> bool:
    return heading not in LABELS and cell.endswith(BEST)


def marks_in(text: pd.DataFrame, pairs: str) -> list[str]:
    """The sentence that explains them, if there are any."""
    marked = any(is_best(heading, cell) for heading in text for cell in text[heading])
    return [
        f"The best value is marked, and so is any that a t-test, paired by {pairs}, does not tell "
        f"from it at {TIED:.0%}. With a single pair there is no test."
    ] * marked


def scores(table: pd.DataFrame, marked: bool = False) -> pd.DataFrame:
    """`means` as text, with the errors of a data set to one number of digits."""
    found = means(table)
    text = found[["splits"]].astype(str)
    text["done"] = found["done"].astype(str) + "/" + (found["cells"] + found["failed"]).astype(str)
    for name, heading in HEADINGS.items():
        if name == "seconds" and name in found:
            text[heading] = ["" if pd.isna(each) else number(each, 2) for each in found[name]]
        elif name in found:
            least = found[name].groupby("dataset").transform("min")
            digits = [_digits(each) if name in IN_THE_TARGETS_UNITS else 2 for each in least]
            text[heading] = [*map(with_error, found[name], found[f"{name}_se"], digits)]
            if marked:
                text.loc[text.index.isin(_best(finished(table), name)), heading] += BEST
    return text


def tables(table: pd.DataFrame, pairs: bool = True) -> dict[str, Table]:
    """The report's, by name. A caption speaks only of what its table has."""
    has_hmc, counts = (table["method"] == REFERENCE).any(), verdicts(table)
    text = _labelled(scores(table, marked=True))
    text = text.drop(columns=[] if (table["split"] != table["split"].iloc[0]).any() else "splits")
    said = ["Means on the test rows.", *_errors_in(text)]
    said += [DONE.format(", or for HMC were certified" * bool(has_hmc))]
    said += [sentence for heading, sentence in EXPLAINED.items() if heading in text]
    said += ["HMC's own is the floor."] * bool(has_hmc and "distance" in text)
    found = {"scores": Table(" ".join([*said, *marks_in(text, "split or seed")]), text)}
    if pairs and len(each := differences(table)):
        gains = [*map(with_error, each["difference"], each["se"], [3] * len(each))]
        text = _labelled(each[["splits"]].assign(difference=gains))
        said = ["Differences in test log-likelihood, on the cells that two methods share."]
        found["differences"] = Table(" ".join([*said, *_errors_in(text)]), text)
    if len(counts) and (has_hmc or table["distance"].notna().any()):
        words = {kind: counts[kind].astype(str).agg(" / ".join, axis=1) for kind, _ in counts}
        found["verdicts"] = Table(VERDICTS, _labelled(pd.DataFrame(words)))
    return found


def _errors_in(text: pd.DataFrame) -> list[str]:
    figures = text.drop(columns=[*LABELS], errors="ignore")
    return [ERRORS] * any("±" in cell for cell in figures.to_numpy().flat)


def _best(cells: pd.DataFrame, name: str) -> list[tuple[str, ...]]:
    """The rows to mark, of each problem. HMC's distance is none, but a floor."""
    cells = cells[cells["method"] != REFERENCE] if name == "distance" else cells
    values = replicates(cells, cells[name].astype(float))
    losses = (values - COVERAGE).abs() if name == "coverage" else values
    return [
        (*problem, method)
        for problem, own in (-losses if name in MORE_IS_BETTER else losses).groupby(PROBLEM)
        for method in best_and_tied(own.droplevel(PROBLEM).unstack("method"))
    ]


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
