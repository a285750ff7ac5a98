"""The UCI benchmark: does a better score go with being nearer the posterior?"""

import look
import pandas as pd
import uci_tables
from internals import INK, grid_figures
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""Each approximation's test log-likelihood minus HMC's on the same split, against its
distance from HMC at the test rows. There is a mark for each split that has an HMC fit. The floor is
{look.FLOOR}, shown as its median over those splits. ρ is the rank correlation between distance and
log-likelihood among the methods of a split, averaged over splits; it is negative where methods
closer to HMC score better. Beyond {grid_figures.LINEAR_UP_TO} nats the vertical axis is
logarithmic. {look.HOLLOW}"""
MARKS = {
    "meanfield": (plotting.colour("meanfield"), "^"),
    "dropout": (plotting.colour("dropout"), "s"),
    "weight-averaging": (INK, "X"),
}
tables = uci_tables.tables


def draw(table: pd.DataFrame) -> Figure:
    at_test_rows = table.assign(distance=table["distance_test"], floor=table["floor_test"])
    cells = grid_figures.gains(uci_tables.as_grid(at_test_rows))
    looks = {
        method: {"color": colour, "marker": marker, "label": uci_tables.TITLES[method]}
        for method, (colour, marker) in MARKS.items()
    }
    figure = grid_figures.gain_against_distance(cells, looks)
    for ax, (name, own) in zip(figure.axes, cells.groupby("dataset", sort=False), strict=False):
        ax.set_title(f"{name}, ρ = {_correlation(own):.2f}".replace("-", "−"))
    return figure


def _correlation(cells: pd.DataFrame) -> float:
    ranks = cells.groupby("split")[["distance_test", "gain"]].corr("spearman")
    return float(ranks.xs("gain", level=1)["distance_test"].mean())
