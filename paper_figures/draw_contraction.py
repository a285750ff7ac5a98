"""Contraction as the rows grow."""

import look
import pandas as pd
from internals import grid, log_axis
from matplotlib.figure import Figure

CAPTION = f"""The sd of f, averaged over the range of the data, for 20 ReLUs on a sine wave with
noise of sd 0.5. Where no rate is named, dropout's is tuned on validation rows, down to 0.002.
{look.SEEDS} {look.HOLLOW}"""


def draw(table: pd.DataFrame) -> Figure:
    figure, ((ax,),) = grid(1, 1, 2.9, look.COLUMN)
    for method, rows in table.groupby("method", sort=False):
        line = "--" if " at " in method else "-"
        look.over_seeds(ax, rows, "rows", "spread", ls=line, **look.method_look(method))
    ax.set(xlabel="training rows", ylabel="sd of f, in units of y")
    log_axis(ax, "x")
    log_axis(ax, "y")
    look.legend(figure, 2)
    return figure
