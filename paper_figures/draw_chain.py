"""From the Gaussian process to weight averaging."""

import look
import pandas as pd
from internals import GREY, INK, grid, log_axis
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""The approximations applied one at a time, on the gap data with known noise. Distances
are in units of HMC's sd at that width, averaged over regions. Left: the distance between each step
and the one before it; the step before the finite network is the Gaussian process. Right: each
step's distance from the Gaussian process. The mixture and all later steps use the drop rate that
was tuned for dropout. {look.SEEDS} {look.HOLLOW}"""
STEPS = {
    "finite network": ("1. the finite network, by HMC", plotting.colour("hmc"), "o"),
    "mixture family": ("2. the mixture family", plotting.colour("mixture"), "D"),
    "approximate KL": ("3. the approximate KL", "#E69F00", "v"),
    "σ = 0": ("4. σ = 0: MC dropout", plotting.colour("dropout"), "s"),
    "few draws": ("5. 100 draws", "#009E73", "^"),
    "weight averaging": ("6. weight averaging", INK, "X"),
}
PANELS = {"added": "distance from the step before", "from_process": "distance from the process"}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, 2, 2.9, look.PAGE, sharex=True)
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        for step, (label, colour, marker) in STEPS.items():
            rows = table[table["step"] == step]
            look.over_seeds(ax, rows, "width", column, color=colour, marker=marker, label=label)
        floor = table.groupby("width")["floor"].median()
        ax.plot(floor, color=GREY, ls=":", label="HMC against itself")
        ax.set(xlabel="hidden units", ylabel=title)
        log_axis(ax, "x")
        log_axis(ax, "y")
    look.legend(figure, 4)
    return figure
