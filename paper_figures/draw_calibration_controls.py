"""Error rates of the calibration verdict."""

import look
import pandas as pd
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The calibration verdicts on simulated test rows, by their number and by the fit's true
rates, which come from 30,000 rows. Where those hold, "miscalibrated" is an error; where they fail,
"calibrated" is."""
TRUTHS = {"holds": "rates hold", "between": "near the margin", "fails": "rates fail"}


def draw(table: pd.DataFrame) -> Figure:
    colours = {"calibrated": plotting.colour("hmc"), "inconclusive": GREY, "miscalibrated": INK}
    counts = table.groupby(["truth", "test_rows"])[[*colours]].sum()
    counts = counts.loc[[truth for truth in TRUTHS if truth in counts.index]]
    shares = counts.div(counts.sum(axis=1), axis=0)
    figure, ((ax,),) = grid(1, 1, 0.9 + 0.13 * len(shares), look.PAGE)
    labels = [f"{TRUTHS[truth]}, {rows:,} rows" for truth, rows in shares.index]
    for word, colour in colours.items():
        left = shares.cumsum(axis=1)[word] - shares[word]
        ax.barh(labels, shares[word], left=left, color=colour, label=word)
    ax.set(xlabel="share of the cases", ylim=(len(shares) - 0.5, -0.5))
    look.legend(figure, len(colours))
    return figure
