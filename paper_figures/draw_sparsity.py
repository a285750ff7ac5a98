"""Relevant and irrelevant inputs."""

import look
import pandas as pd
from internals import GREY, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""The target depends on inputs 1 to 3 (grey), and the other seven are noise. Left: the
root mean square of the 50 outgoing weights of each input, in units of the prior's sd. Middle: the
keep probability of each input, learned by maximising the mixture's exact ELBO. Right: the root mean
square change in f when an input's values are permuted across rows. {look.SEEDS} {look.HOLLOW}"""
PANELS = {
    "size": "weights, over the prior's sd",
    "keep": "keep probability",
    "effect": "change of f",
}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, len(PANELS), 2.3, look.PAGE, sharex=True)
    table = table.assign(input=table["input"] + 1)
    for ax, (column, label) in zip(axes, PANELS.items(), strict=True):
        for method, rows in table.dropna(subset=column).groupby("method", sort=False):
            marks = look.method_look(method)
            if "=" in method:
                marks |= {"color": plotting.colour("dropout"), "marker": plotting.marker("dropout")}
            look.over_seeds(ax, rows, "input", column, **marks)
        ax.axvspan(0.5, table.query("relevant")["input"].max() + 0.5, color=GREY, alpha=0.15, lw=0)
        ax.set(xlabel="input", ylabel=label, xticks=table["input"].unique(), ylim=(0, None))
    axes[1].set_ylim(0, 1.05)
    look.legend(figure, 3)
    return figure
