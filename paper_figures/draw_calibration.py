"""Simulation-based calibration."""

import look
import numpy as np
import pandas as pd
from internals import GREY, grid
from matplotlib.figure import Figure
from scipy.stats import binom

from ppl_compare import plotting

CAPTION = """The rank of the true value among 49 draws of each method, over data sets simulated from
the prior of a network of 8 ReLUs. For the true posterior the rank is uniform, and each bar lies in
the grey band with probability 99%. A U shape means over-confidence. A tall last bar for the
log-likelihood means that the method fits the data worse than the true weights do."""
BINS, RANKS = 10, 50


def draw(table: pd.DataFrame, tests: pd.DataFrame) -> Figure:
    methods, quantities = tests["method"].unique(), tests["quantity"].unique()
    figure, axes = grid(len(methods), len(quantities), 3.6, look.PAGE, sharex=True, sharey="row")
    edges = np.linspace(0, RANKS, BINS + 1)
    for ax, test in zip(axes.ravel(), tests.itertuples(), strict=True):
        ranks = table.loc[table["method"] == test.method, test.quantity]
        colour = plotting.colour(test.method)
        ax.stairs(np.histogram(ranks, edges)[0], edges, fill=True, color=colour)
        ax.axhspan(*binom.interval(0.99, len(ranks), 1 / BINS), color=GREY, alpha=0.25, lw=0)
        p_value = f"p = {test.p_value:.2g}" if test.p_value >= 1e-4 else "p < 0.0001"
        ax.text(0.5, 0.97, p_value, transform=ax.transAxes, ha="center", va="top", size=7)
        ax.margins(y=0.25)
    for ax, quantity in zip(axes[0], quantities, strict=True):
        ax.set_title(quantity)
    for ax, method in zip(axes[:, 0], methods, strict=True):
        ax.set_ylabel(f"{look.method_look(method)['label']}\ndata sets")
    figure.supxlabel("rank of the true value", size=8)
    return figure
