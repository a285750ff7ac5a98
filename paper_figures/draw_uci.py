"""The UCI benchmark: does a better score go with being nearer the posterior?"""

import look
import pandas as pd
import uci_tables
from internals import INK, grid
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, StrMethodFormatter

from ppl_compare import plotting

LINEAR_UP_TO = 2  # nats; beyond it, one split would flatten all the others
CAPTION = f"""Each approximation's test log-likelihood minus HMC's on the same split, against its
distance from HMC at the test rows. There is a mark for each split that has an HMC fit. The floor is
{look.FLOOR}, shown as its median over those splits. ρ is the rank correlation between distance and
log-likelihood among the methods of a split, averaged over splits; it is negative where methods
closer to HMC score better. The value in brackets leaves out weight averaging, which has no
uncertainty about the function. Beyond {LINEAR_UP_TO} nats the vertical axis is logarithmic.
{look.HOLLOW}"""
MARKS = {
    "meanfield": (plotting.colour("meanfield"), "^"),
    "dropout": (plotting.colour("dropout"), "s"),
    "dropout-tuned": ("#E69F00", "D"),
    "weight-averaging": (INK, "X"),
}
tables = uci_tables.tables


def draw(table: pd.DataFrame) -> Figure:
    reference = table.query("method == 'hmc'")[["dataset", "split", "log_likelihood"]]
    cells = table.query("method != 'hmc'").merge(
        reference, on=["dataset", "split"], suffixes=("", "_hmc")
    )
    cells["gain"] = cells["log_likelihood"] - cells["log_likelihood_hmc"]
    groups = list(cells.groupby("dataset"))
    rows = -(-len(groups) // 3)
    figure, axes = grid(rows, 3, 0.7 + 1.7 * rows, look.PAGE)
    for ax, (name, own) in zip(axes.flat, groups, strict=False):
        if own["gain"].abs().max() > LINEAR_UP_TO:
            _compress_the_ends(ax)
        for method, each in own.groupby("method"):
            label, (colour, marker) = uci_tables.TITLES[method], MARKS[method]
            faces = ["white" if doubt else colour for doubt in look.doubtful(each)]
            marks = {"s": 10, "lw": 0.7, "marker": marker, "edgecolors": colour}
            ax.scatter(each["distance_test"], each["gain"], facecolors=faces, **marks)
            ax.scatter([], [], facecolors=colour, label=label, **marks)  # never a hollow key
        sampled = own[own["method"] != "weight-averaging"]
        title = f"{name}, ρ = {_correlation(own):.2f} ({_correlation(sampled):.2f})"
        ax.set_title(title.replace("-", "−"))
        ax.axhline(0, color=plotting.colour("hmc"), lw=0.8)
        ax.axvspan(0, own["floor_test"].median(), color="0.88", lw=0, zorder=0, label="floor")
        look.tolerance(ax.axvline)
        ax.set_xlim(left=0)
    for ax in axes.flat[len(groups) :]:
        ax.set_axis_off()
    for ax in axes.flat[max(len(groups) - 3, 0) : len(groups)]:
        ax.set_xlabel(look.DISTANCE)
    figure.supylabel("test log-likelihood less HMC's, nats", size=8)
    look.legend(figure, 3)
    return figure


def _compress_the_ends(ax: Axes) -> None:
    ax.set_yscale("symlog", linthresh=LINEAR_UP_TO)
    ax.yaxis.set_major_locator(FixedLocator([-20, -5, -2, -1, 0, 1, 2, 5, 20]))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.minorticks_off()


def _correlation(cells: pd.DataFrame) -> float:
    ranks = cells.groupby("split")[["distance_test", "gain"]].corr("spearman")
    return float(ranks.xs("gain", level=1)["distance_test"].mean())
