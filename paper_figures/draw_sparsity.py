"""Relevant and irrelevant inputs."""

import look
import pandas as pd
from matplotlib.figure import Figure

from ppl_compare.report import style

CAPTION = f"""Inputs 1 to 3 matter (grey), and the other seven are noise. Left: the size of the 50
weights that leave each input. Middle: the keep probability learned for each input on the true
ELBO. Right: how much f changes when an input is swapped between rows. {look.SEEDS}
{look.HOLLOW}"""
PANELS = {
    "size": "weights, over the prior's sd",
    "keep": "keep probability",
    "effect": "change of f",
}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = style.grid(1, len(PANELS), 2.3, look.PAGE, sharex=True)
    table = table.assign(input=table["input"] + 1)
    for ax, (column, label) in zip(axes, PANELS.items(), strict=True):
        for method, rows in table.dropna(subset=column).groupby("method", sort=False):
            marks = look.method_look(method)
            if "=" in method:
                marks |= {"color": style.colour("dropout"), "marker": style.marker("dropout")}
            look.over_seeds(ax, rows, "input", column, **marks)
        ax.axvspan(
            0.5, table.query("relevant")["input"].max() + 0.5, color=style.GREY, alpha=0.15, lw=0
        )
        ax.set(xlabel="input", ylabel=label, xticks=table["input"].unique(), ylim=(0, None))
    axes[1].set_ylim(0, 1.05)
    look.legend(figure, 3)
    return figure
