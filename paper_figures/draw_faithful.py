"""The search for a case where dropout is faithful."""

import look
import pandas as pd
from internals import grid, log_axis
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""Dropout's distance from HMC in the worst region, in cases chosen to favour dropout,
with a mark for each of three seeds. "Tuned" is the closer to HMC of two fits whose drop rate is
tuned, one with dropout on the inputs and one without. "In hindsight" is the closest of the fits at
all the fixed drop rates. The floor is {look.FLOOR}. {look.HOLLOW}"""
KINDS = {
    "dropout, tuned": ("dropout( with inputs)?", plotting.colour("dropout"), "s", -0.2),
    "in hindsight": ("dropout at .*", plotting.colour("best"), "v", 0.2),
    "floor": ("hmc", plotting.colour("hmc"), "o", 0),
}


def draw(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("dataset", sort=False))
    figure, ((ax,),) = grid(1, 1, 1 + 0.28 * len(groups), look.PAGE)
    for row, (_, cells) in enumerate(groups):
        for label, (pattern, colour, marker, offset) in KINDS.items():
            kind = cells[cells["method"].str.fullmatch(pattern)]
            found = kind.loc[kind.groupby("seed")["distance"].idxmin()]
            marks = {"color": colour, "marker": marker, "label": label}
            look.each_seed(ax, found["distance"], row + offset, look.doubtful(found), **marks)
    look.tolerance(ax.axvline)
    ax.set_yticks(range(len(groups)), [name for name, _ in groups])
    ax.set(xlabel=look.DISTANCE, ylim=(len(groups) - 0.5, -0.5))
    log_axis(ax, "x")
    look.legend(figure, 4)
    return figure
