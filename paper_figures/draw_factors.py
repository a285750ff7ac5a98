"""Distance from HMC against drop rate, width, depth and activation."""

import look
import pandas as pd
from internals import grid, log_axis
from matplotlib.figure import Figure

CAPTION = f"""The distance from HMC in the worst region, on the gap data. Each panel varies one
factor of a network of 50 ReLUs. Except in the first panel, the drop rate is tuned on validation
rows. The line for HMC shows the floor: {look.FLOOR}. {look.SEEDS} {look.HOLLOW}"""
FACTORS = ("drop rate", "width", "depth", "activation")


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, len(FACTORS), 2.7, look.PAGE, sharey=True)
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
        log_axis(ax, "x")
    axes[2].set_xticks([1, 2, 3])
    axes[0].set_ylabel(look.DISTANCE)
    log_axis(axes[0], "y")
    look.legend(figure, 4)
    return figure
