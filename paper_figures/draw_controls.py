"""Error rates of the mixture test."""

import look
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binomtest

from ppl_compare.report import style

CAPTION = """The share of seeds in which draws of the family hold, and in which draws that break
one part are rejected by that part, with exact 95% intervals. Every draw is scrambled by its own
random symmetry."""


def draw(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("control", sort=False))
    figure, ((ax,),) = style.grid(1, 1, 0.9 + 0.16 * len(groups), look.COLUMN)
    for row, (_, trials) in enumerate(groups):
        found, whole = (
            binomtest(trials["right"].sum(), len(trials)),
            "nothing" in {*trials["broken"]},
        )
        colour = style.colour("mixture") if whole else style.INK
        ax.hlines(row, *found.proportion_ci(), color=colour, lw=1)
        label = "should hold" if whole else "should be rejected"
        ax.plot(found.statistic, row, "D" if whole else "o", color=colour, label=label)
    ax.axvline(0.9, color=style.GREY, lw=0.8, ls="--")
    ax.set_yticks(range(len(groups)), [name for name, _ in groups])
    ax.set(xlabel="share right", ylim=(len(groups) - 0.5, -0.5))
    look.legend(figure, 2)
    return figure
