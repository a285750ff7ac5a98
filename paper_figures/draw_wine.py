"""HMC on wine, under four models."""

import look
import pandas as pd
import published
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""HMC's test log-likelihood on each of wine's splits: at all test rows, at those that
repeat a training row, and at the rest. A bar is the mean. The first model is the UCI benchmark's.
The published mean is from {published.SOURCES["HMC, 2016"]}. Hollow marks are uncertified."""
SCORES = """Test RMSE and log-likelihoods: means over splits, with standard errors. The first model
is the UCI benchmark's, and the gain over it is taken split by split, at all rows. A repeated test
row is also a training row, in its inputs and its target; they are {:.0%} of the test rows."""
PANELS = {
    "log_likelihood": "all rows",
    "log_likelihood_repeated": "repeated rows",
    "log_likelihood_new": "new rows",
}
COLUMNS = {"rmse": "RMSE", **PANELS, "gain": "gain"}


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    first = table.groupby("split")["log_likelihood"].transform("first")
    groups = table.assign(gain=table["log_likelihood"] - first).groupby("model", sort=False)
    rows = [
        {
            "model": model,
            "certified": f"{own['certified'].sum()} of {len(own)}",
            **{title: look.spread(own[name], 3) for name, title in COLUMNS.items()},
        }
        for model, own in groups
    ]
    return {SCORES.format(table["repeated_share"].mean()): pd.DataFrame(rows)}


def draw(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("model", sort=False))
    figure, (axes,) = grid(1, len(PANELS), 2.1, look.PAGE, sharex=True, sharey=True)
    marks = {"color": plotting.colour("hmc"), "marker": "o"}
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        for row, (_, own) in enumerate(groups):
            look.each_seed(ax, own[column], row, look.doubtful(own), **marks)
            ax.vlines(own[column].mean(), row - 0.3, row + 0.3, color=INK, zorder=4)
        ax.set(title=title, xlabel="test log-likelihood, nats")
    _, cited, _ = published.UCI["wine"][-1]
    axes[0].axvline(cited, color=GREY, ls="--", lw=0.8, label="published HMC")
    axes[0].set_yticks(range(len(groups)), [model for model, _ in groups])
    axes[0].set_ylim(len(groups) - 0.5, -0.5)
    look.legend(figure, 1)
    return figure
