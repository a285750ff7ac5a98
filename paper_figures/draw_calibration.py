"""Simulation-based calibration."""

import look
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom

from ppl_compare.report import style

CAPTION = """The rank of the truth among 49 draws of each method, over data sets simulated from the
prior of a network of 8 ReLUs. For the true posterior it is uniform, and each bar lies in the grey
band with probability 99%. A U is over-confidence; a tall last bar for the log-likelihood is a
method that fits the data less well than the truth does."""
BINS, RANKS = 10, 50


def draw(table: pd.DataFrame, tests: pd.DataFrame) -> Figure:
    methods, quantities = tests["method"].unique(), tests["quantity"].unique()
    figure, axes = style.grid(
        len(methods), len(quantities), 3.6, look.PAGE, sharex=True, sharey="row"
    )
    edges = np.linspace(0, RANKS, BINS + 1)
    for ax, test in zip(axes.ravel(), tests.itertuples(), strict=True):
        ranks = table.loc[table["method"] == test.method, test.quantity]
        colour = style.colour(test.method)
        ax.stairs(np.histogram(ranks, edges)[0], edges, fill=True, color=colour)
        ax.axhspan(*binom.interval(0.99, len(ranks), 1 / BINS), color=style.GREY, alpha=0.25, lw=0)
        p_value = f"p = {test.p_value:.2g}" if test.p_value >= 1e-4 else "p < 0.0001"
        ax.text(0.5, 0.97, p_value, transform=ax.transAxes, ha="center", va="top", size=7)
        ax.margins(y=0.25)
    for ax, quantity in zip(axes[0], quantities, strict=True):
        ax.set_title(quantity)
    for ax, method in zip(axes[:, 0], methods, strict=True):
        ax.set_ylabel(f"{look.method_look(method)['label']}\ndata sets")
    figure.supxlabel("rank of the truth", size=8)
    return figure
