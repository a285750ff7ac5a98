"""Simulation-based calibration of each of HMC's paths."""

import look
import pandas as pd
from internals import GREY, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The p-value of a test that the true value's rank among HMC's draws is uniform, over
data sets simulated from the prior. Each mark is a quantity: f at a point, the log-likelihood, or a
learned parameter. A cross fails at 1% for its path. The control must fail."""
LEAST = 1e-6


def draw(table: pd.DataFrame) -> Figure:
    figure, ((ax,),) = grid(1, 1, 3, look.PAGE)
    paths = [*table["path"].unique()]
    for passes, own in table.groupby("passes"):
        at = own["p_value"].clip(LEAST), own["path"].map(paths.index)
        colour, marker = (plotting.colour("hmc"), "o") if passes else (GREY, "x")
        ax.scatter(*at, s=12, color=colour, marker=marker)
    ax.set_yticks(range(len(paths)), paths)
    ax.invert_yaxis()
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel("p-value")
    return figure
