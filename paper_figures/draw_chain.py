"""From the Gaussian process to weight averaging."""

import look
import pandas as pd
from matplotlib.figure import Figure

from ppl_compare.report import style

CAPTION = f"""Each approximation in turn, on the data with a gap and a known noise, in the sds of
that width's HMC and averaged over the regions.
Left: the distance between a step and the one before, which for the
finite network is the Gaussian process. Right: each step's distance from the process. From the
mixture on, the drop rate is dropout's tuned one. {look.SEEDS} {look.HOLLOW}"""
STEPS = {
    "finite network": ("1. the finite network, by HMC", style.colour("hmc"), "o"),
    "mixture family": ("2. the mixture family", style.colour("mixture"), "D"),
    "approximate KL": ("3. the approximate KL", "#E69F00", "v"),
    "σ = 0": ("4. σ = 0: MC dropout", style.colour("dropout"), "s"),
    "few draws": ("5. 100 draws", "#009E73", "^"),
    "weight averaging": ("6. weight averaging", style.INK, "X"),
}
PANELS = {"added": "distance from the step before", "from_process": "distance from the process"}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = style.grid(1, 2, 2.9, look.PAGE, sharex=True)
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        for step, (label, colour, marker) in STEPS.items():
            rows = table[table["step"] == step]
            look.over_seeds(ax, rows, "width", column, color=colour, marker=marker, label=label)
        floor = table.groupby("width")["floor"].median()
        ax.plot(floor, color=style.GREY, ls=":", label="HMC against itself")
        ax.set(xlabel="hidden units", ylabel=title)
        style.log_axis(ax, "x")
        style.log_axis(ax, "y")
    look.legend(figure, 4)
    return figure
