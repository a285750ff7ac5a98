"""Fits to the two time series: a band over the observations, and a table of scores."""

from collections.abc import Sequence
from typing import Any

import look
import pandas as pd
from curves import Series
from internals import INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

BANDS = """Lines are means of f, and bands two of its sds, without the noise, for seed 0. Dark
dots are training rows and pale ones test rows."""
SCORES = """Means over three seeds, with standard errors, in the series' standardised units. The
sds are of f. Test rows are the later record for co2, and the gaps for solar."""
TITLES = {"co2": "CO₂, detrended", "solar": "solar irradiance"}
COLUMNS = {
    "train_rmse": "train RMSE",
    "rmse": "test RMSE",
    "log_likelihood": "log-lik.",
    "coverage": "95% coverage",
    "sd_train": "train sd",
    "sd_test": "test sd",
}


def figure_of(curves: pd.DataFrame, labels: Sequence[str]) -> Figure:
    """A column for each series, and a row for each value of `label`."""
    names = curves["dataset"].unique()
    height = 0.7 + 0.95 * len(labels)
    figure, axes = grid(len(labels), len(names), height, look.PAGE, sharex="col", sharey="col")
    for column, name in zip(axes.T, names, strict=True):
        series = Series.named(name)
        for ax, label in zip(column, labels, strict=True):
            band(ax, curves[(curves["dataset"] == name) & (curves["label"] == label)], series)
            ax.set_title(label, loc="left", pad=2)
        column[-1].set_xlabel("time, standardised")
        column[len(column) // 2].set_ylabel(f"{TITLES.get(name, name)}, standardised")
    return figure


def band(ax: Any, curve: pd.DataFrame, series: Series) -> None:
    x, mean, sd = curve["x"], curve["mean"], curve["sd"]
    colour = plotting.colour(curve["method"].iloc[0])
    ax.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=colour, alpha=0.3, lw=0)
    ax.plot(x, mean, color=colour, lw=0.9, zorder=3)
    for rows, ink in ((series.train, INK), (series.test, "#999999")):
        ax.scatter(rows.x, rows.y, 1.5, ink, lw=0, zorder=2)


def score_rows(table: pd.DataFrame, **more: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"series": name, "fit": label}
        | {title: look.spread(rows[column]) for column, title in (COLUMNS | more).items()}
        for (name, label), rows in table.groupby(["dataset", "label"], sort=False)
    ).sort_values("series", kind="stable")
