"""Error rates of the calibration verdict."""

import look
import pandas as pd
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The calibration verdicts on simulated test rows, by fault and number of rows. With no
fault the model is true, so "miscalibrated" is an error; with any other, "calibrated" is."""


def draw(table: pd.DataFrame) -> Figure:
    colours = {"calibrated": plotting.colour("mixture"), "inconclusive": GREY, "miscalibrated": INK}
    counts = table.groupby(["fault", "test_rows"])[[*colours]].sum()
    shares = counts.div(counts.sum(axis=1), axis=0)
    names, left = [f"{fault}, {rows:,}" for fault, rows in shares.index], 0 * shares["calibrated"]
    figure, ((ax,),) = grid(1, 1, 1.2 + 0.14 * len(names), look.COLUMN)
    for word, colour in colours.items():
        ax.barh(names, shares[word], left=left, color=colour, label=word)
        left = left + shares[word]
    ax.set(xlabel="fraction of cases", ylim=(len(names) - 0.5, -0.5))
    look.legend(figure, 3)
    return figure
