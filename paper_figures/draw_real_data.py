"""The mixture test on real data."""

import look
import pandas as pd
from internals import MEASURES, grid, log_axis
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""One measure from each part of the mixture test, applied to HMC's draws of the outgoing
weights of the 50 hidden units. For the posterior to be a Bernoulli mixture, every value must lie
inside the shaded margin. There is a mark for each of three seeds, with its confidence interval.
{look.HOLLOW}"""
PANELS = {
    "valley": ("Spike", "valley between\nsilent and on"),
    "spread": ("Rigid slab", "spread of units\nover their size"),
    "shuffled": ("Independence", "variance of f, over that\nwith units shuffled"),
    "two-sample": ("Whole", "accuracy in telling\nthem apart"),
}
MODELS = {"mlp-50": ("ReLU", "o", "#0072B2"), "mlp-50-tanh": ("tanh", "s", "#56B4E9")}


def draw(table: pd.DataFrame) -> Figure:
    names = list(table["dataset"].unique())
    figure, (axes,) = grid(1, len(PANELS), 1.3 + 0.25 * len(names), look.PAGE, sharey=True)
    for ax, (measure, (title, label)) in zip(axes, PANELS.items(), strict=True):
        found = table[(table["measure"] == measure) & (table["layer"] != 0)]
        for (name, model), cells in found.groupby(["dataset", "model"]):
            activation, marker, colour = MODELS.get(model, MODELS["mlp-50"])
            row = names.index(name) + (0.18 if activation == "tanh" else -0.18)
            ax.hlines([row] * len(cells), cells["low"], cells["high"], color=colour, lw=1)
            marks = {"color": colour, "marker": marker, "label": activation}
            look.each_seed(ax, cells["value"], row, look.doubtful(cells), **marks)
        margin = MEASURES[measure]
        least = max(margin.least, 0.5 if measure == "two-sample" else 0)
        ax.axvspan(
            least, margin.most, color=plotting.colour("mixture"), alpha=0.25, lw=0, label="margin"
        )
        ax.set(title=title, xlabel=label)
        if measure == "shuffled":
            log_axis(ax, "x")
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    look.legend(figure, 3)
    return figure
