"""HMC's weights against the Bernoulli mixture."""

from typing import Any

import look
import numpy as np
import pandas as pd
import seaborn as sns
from internals import INK, grid
from matplotlib.figure import Figure

CAPTION = f"""Weights of tanh networks, in units of the prior's sd. The first column pools the
outgoing weights of all units, so it needs no alignment. {look.SEEDS} The other columns show the
first seed, after every draw is aligned to the best-fitting mixture. They show the outgoing weight
of that mixture's largest unit: its marginal density (second column), and its joint distribution
with the same unit's largest incoming weight (third) and with the outgoing weight of the next
largest unit (fourth). Under dropout each weight takes two values, which are labelled with their
probabilities."""
LOOKS: dict[str, dict[str, Any]] = {
    "hmc": look.method_look("hmc"),
    "meanfield": look.method_look("meanfield"),
    "best mixture": {"color": INK, "label": "the best mixture"},
    "dropout": look.method_look("dropout"),
}


def draw(draws: pd.DataFrame, pooled: pd.DataFrame) -> Figure:
    names = draws["dataset"].unique()
    figure, rows = grid(len(names), 4, 0.5 + 1.75 * len(names), look.PAGE)
    for axes, name in zip(rows, names, strict=True):
        own = draws[draws["dataset"] == name]
        _pooled(axes[0], pooled[pooled["dataset"] == name])
        _marginal(axes[1], own)
        _pair(axes[2], own, "into", "its incoming weight")
        _pair(axes[3], own, "other", "another's outgoing")
        doubt = "" if own["certified"].all() else ", uncertified"
        axes[0].set_title(f"{name}, {own['units'].iloc[0]} units{doubt}", loc="left")
    look.legend(figure, 4)
    return figure


def _pooled(ax: Any, table: pd.DataFrame) -> None:
    table = table.assign(density=table["share"] / 0.1)
    for source, marks in LOOKS.items():
        lines = marks | {"marker": None, "lw": 2 if source == "hmc" else 0.7}
        lines["zorder"] = 3 if source in ("hmc", "best mixture") else 2
        look.over_seeds(ax, table[table["source"] == source], "weight", "density", **lines)
    top = table.loc[table["source"] == "hmc", "density"].max()
    ax.set(xlabel="any outgoing weight", ylabel="density", ylim=(0, 3 * top))


def _marginal(ax: Any, table: pd.DataFrame) -> None:
    for source in ("hmc", "best mixture", "meanfield"):
        values, colour = table.loc[table["source"] == source, "out"], LOOKS[source]["color"]
        sns.kdeplot(x=values, color=colour, fill=source == "hmc", bw_adjust=0.7, lw=1, ax=ax)
        if source == "best mixture":
            top = 1.4 * ax.get_ylim()[1]
    atoms = table.loc[table["source"] == "dropout", "out"]
    rate, colour = table["drop_rate"].iloc[0], LOOKS["dropout"]["color"]
    for place, share in ((0, rate), (atoms.iloc[np.abs(atoms).argmax()], 1 - rate)):
        height = top * (0.1 + 0.75 * share)
        ax.vlines(place, 0, height, color=colour, lw=2)
        ax.annotate(
            f"{share:g}", (place, height), (2, 1), textcoords="offset points", color=colour, size=7
        )
    ax.set(xlabel="one outgoing weight", ylabel="density", ylim=(0, top))
    ax.margins(x=0.15)


def _pair(ax: Any, table: pd.DataFrame, other: str, label: str) -> None:
    for source, marks in LOOKS.items():
        cells, colour = table[table["source"] == source], marks["color"]
        if source == "best mixture":
            sns.kdeplot(
                cells, x="out", y=other, levels=[0.05, 0.5], color=colour, linewidths=0.7, ax=ax
            )
        elif source == "dropout":
            ax.plot(cells["out"], cells[other], "s", color=colour, ms=4, mec="white", mew=0.4)
        else:
            ax.scatter(cells["out"], cells[other], 2, colour, alpha=0.45, lw=0, rasterized=True)
    ax.set(xlabel="one outgoing weight", ylabel=label)
