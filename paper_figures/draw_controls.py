"""Error rates of the mixture test."""

import look
import pandas as pd
from internals import GREY, INK, grid
from matplotlib.figure import Figure
from scipy.stats import binomtest

from ppl_compare import plotting

CAPTION = """How often the mixture test is right on simulated draws, as a fraction of seeds with its
exact 95% interval. Draws from the Bernoulli mixture should get the verdict "holds"; where some
did not, a hollow mark counts "inconclusive" as right too. Draws that violate one of its assumptions
should be rejected by the part of the test that checks that assumption. Before the test, each draw
is transformed by its own random symmetry of the network, such as a permutation of the units."""


def draw(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("control", sort=False))
    figure, ((ax,),) = grid(1, 1, 0.9 + 0.16 * len(groups), look.COLUMN)
    for row, (_, trials) in enumerate(groups):
        found, whole = (
            binomtest(trials["right"].sum(), len(trials)),
            "nothing" in {*trials["broken"]},
        )
        colour = plotting.colour("mixture") if whole else INK
        ax.hlines(row, *found.proportion_ci(), color=colour, lw=1)
        label = "should hold" if whole else "should be rejected"
        ax.plot(found.statistic, row, "D" if whole else "o", color=colour, label=label)
        if whole and found.statistic < 1:
            spared = (trials["verdict"] != "rejected").mean()
            ax.plot(spared, row, "D", color=colour, mfc="white", label="not rejected")
    ax.axvline(0.9, color=GREY, lw=0.8, ls="--")
    ax.set_yticks(range(len(groups)), [name for name, _ in groups])
    ax.set(xlabel="fraction correct", ylim=(len(groups) - 0.5, -0.5))
    look.legend(figure, 2)
    return figure
