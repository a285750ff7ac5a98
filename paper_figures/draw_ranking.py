"""Every method, by fidelity, held-out score and cost."""

import look
import numpy as np
import pandas as pd
from internals import GREY, grid, log_axis
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""Each method with its defaults and 50 ReLUs, on split 0 of eight real data sets, three
of them classes. There is a mark for each set, and a line at the median. HMC's own distance is
{look.FLOOR}. Times are of the processor, with any tuning and compiling. {look.HOLLOW}"""
OVERALL = """The methods, nearest to HMC first. Verdicts on functions are counted over the sets with
a certified reference, and calibration over all. The other columns are medians over all the sets."""
BY_SET = "The distance from HMC in the worst region, with the grade of each reference."
PANELS = {
    "distance": look.DISTANCE,
    "gain": "test log-likelihood, less HMC's",
    "cpu_seconds": "CPU seconds to fit",
}


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    reference = table[table["method"] == "hmc"].set_index("dataset")["log_likelihood"]
    rows = table.assign(gain=table["log_likelihood"] - table["dataset"].map(reference))
    rows["certified"] = rows["grade"] == "certified"
    rows["place"] = rows.groupby("method")["distance"].transform("median")
    return rows.sort_values(["place", "method"], kind="stable")


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def count(words: pd.Series, word: str) -> str:
        return f"{(words == word).sum()} of {len(words)}"

    overall, by_set = [], []
    for method, own in ranked(table).groupby("method", sort=False):
        name, middle = {"method": plotting.title(str(method))}, own.median(numeric_only=True)
        overall.append(
            name
            | {
                "faithful": count(own.loc[own["certified"], "verdict"], "faithful"),
                "miscalibrated": count(own["calibration_verdict"], "miscalibrated"),
                "distance": f"{middle['distance']:.2f}",
                "covered": f"{middle['mass_covered']:.0%}",
                "log-lik. less HMC's": f"{middle['gain']:z.3f}".replace("-", "−"),
                "CPU s": f"{middle['cpu_seconds']:.1f}",
            }
        )
        by_set.append(name | {row.dataset: f"{row.distance:.2f}" for row in own.itertuples()})
    grades = dict(zip(table["dataset"], table["grade"], strict=True))
    by_set.append({"method": "reference", **grades})
    return {OVERALL: pd.DataFrame(overall), BY_SET: pd.DataFrame(by_set).fillna("")}


def draw(table: pd.DataFrame) -> Figure:
    groups = [*ranked(table).groupby("method", sort=False)]
    figure, (axes,) = grid(1, len(PANELS), 0.9 + 0.22 * len(groups), look.PAGE, sharey=True)
    for ax, (column, label) in zip(axes, PANELS.items(), strict=True):
        for row, (method, own) in enumerate(groups):
            colour = plotting.colour(str(method))
            look.each_seed(ax, own[column], row, look.doubtful(own), color=colour, marker="o")
            ax.vlines(np.median(own[column]), row - 0.4, row + 0.4, color=colour, lw=1.5)
        ax.set_xlabel(label)
    log_axis(axes[0], "x")
    log_axis(axes[2], "x")
    axes[1].set_xscale("symlog", linthresh=0.1)
    axes[1].set_xlim(1.4 * min(own["gain"].min() for _, own in groups) - 0.01, None)
    axes[1].xaxis.set_major_formatter("{x:g}")
    axes[1].axvline(0, color=GREY, lw=0.8)
    look.tolerance(axes[0].axvline)
    axes[0].set_yticks(range(len(groups)), [plotting.title(str(name)) for name, _ in groups])
    axes[0].set_ylim(len(groups) - 0.5, -0.5)
    return figure
