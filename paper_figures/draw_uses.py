"""MC dropout against the plain network, for three uses."""

import look
import pandas as pd
from internals import GREY, grid
from matplotlib.figure import Figure

CAPTION = """Each mark is one seed's paired difference, with its 99% interval, between a trained
network's MC dropout and the same network with its dropout off. To the right, MC dropout is better.
The area under the risk-coverage curve is in errors for classes, and in sds of the target for
numbers."""
TABLE = "The verdict on MC dropout for each of three seeds."
AXES = {
    "prediction": "gain in log-likelihood",
    "referral": "fall in AURC",
    "novelty": "gain in AUROC",
}
COLOURS = {"helps": "#009E73", "hurts": "#D55E00", "same": "#0072B2", "inconclusive": GREY}


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    words = table.groupby(["kind", "network", "use"], sort=False)["verdict"].agg(", ".join)
    return {TABLE: words.unstack()[[*AXES]].reset_index()}


def draw(table: pd.DataFrame) -> Figure:
    names = [*table["network"].unique()]
    figure, (axes,) = grid(1, 3, 1 + 0.24 * len(names), look.PAGE, sharey=True)
    for ax, (use, label) in zip(axes, AXES.items(), strict=True):
        sign = -1 if use == "referral" else 1
        for row in table[table["use"] == use].to_dict("records"):
            place, colour = (
                names.index(row["network"]) + 0.25 * (row["seed"] - 1),
                COLOURS[row["verdict"]],
            )
            ax.hlines(place, sign * row["low"], sign * row["high"], color=colour, lw=0.8)
            ax.plot(sign * row["difference"], place, "o", ms=2.5, color=colour)
        ax.axvline(0, color="black", lw=0.6)
        ax.set(title=use, xlabel=label)
    axes[0].set_yticks(range(len(names)), names)
    marks = [axes[0].plot([], [], "o", color=colour)[0] for colour in COLOURS.values()]
    figure.legend(marks, COLOURS, loc="outside lower center", ncols=4)
    return figure
