"""Error rates of the calibration verdict."""

import look
import pandas as pd
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The calibration verdicts on simulated test rows, by their fault and number, pooled
over the posteriors. Where the fault is "none" the model is true, so "miscalibrated" is an error."""


def draw(table: pd.DataFrame) -> Figure:
    colours = {"calibrated": plotting.colour("hmc"), "inconclusive": GREY, "miscalibrated": INK}
    counts = table.groupby(["fault", "test_rows"])[[*colours]].sum()
    shares = counts.div(counts.sum(axis=1), axis=0)
    figure, ((ax,),) = grid(1, 1, 0.9 + 0.13 * len(shares), look.PAGE)
    labels = [f"{fault}, {rows:,} rows" for fault, rows in shares.index]
    for word, colour in colours.items():
        left = shares.cumsum(axis=1)[word] - shares[word]
        ax.barh(labels, shares[word], left=left, color=colour, label=word)
    ax.set(xlabel="share of the cases", ylim=(len(shares) - 0.5, -0.5))
    look.legend(figure, len(colours))
    return figure
