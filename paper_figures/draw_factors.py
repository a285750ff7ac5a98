"""Distance from HMC against drop rate, width, depth and activation."""

import look
import pandas as pd
from matplotlib.figure import Figure

from ppl_compare.report import style

CAPTION = f"""The distance in the worst region, on the data with a gap, varying one factor of a
network of 50 ReLUs. Except in the first panel, dropout's rate is tuned on validation rows. HMC's
own line is the floor. {look.SEEDS} {look.HOLLOW}"""
FACTORS = ("drop rate", "width", "depth", "activation")


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = style.grid(1, len(FACTORS), 2.7, look.PAGE, sharey=True)
    for ax, factor in zip(axes, FACTORS, strict=True):
        cells = table[table["factor"] == factor]
        if factor == "activation":
            places, names = pd.factorize(cells["level"])
            ax.set_xticks(range(len(names)), names, rotation=30)
        else:
            places = cells["level"].astype(float)
        cells = cells.assign(place=places, method=cells["method"].map(lambda m: m.split()[0]))
        for method, rows in cells.groupby("method"):
            look.over_seeds(ax, rows, "place", "distance", **look.method_look(method))
        look.tolerance(ax.axhline)
        ax.set_xlabel(factor)
    for ax in axes[:2]:
        style.log_axis(ax, "x")
    axes[2].set_xticks([1, 2, 3])
    axes[0].set_ylabel(look.DISTANCE)
    style.log_axis(axes[0], "y")
    look.legend(figure, 4)
    return figure
