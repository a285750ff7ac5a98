"""Rotated digits, beside HMC."""

import look
import pandas as pd
from internals import grid
from matplotlib.figure import Figure

REDUCTION = """MNIST reduced to 1,000 training images of 7 × 7 pixels, fitted by a network of 50
ReLUs and evaluated on 500 test images."""
CAPTION = f"""{REDUCTION} Agreement is the fraction of images for which a method predicts the same
class as HMC. Total variation is the distance between its class probabilities and HMC's. In those
two panels, the line for HMC compares two of its chains with the other two. The drop rate is tuned,
unless the legend states it. {look.SEEDS} {look.HOLLOW}"""
PANELS = {
    "agreement": "agreement",
    "total_variation": "total variation",
    "mutual_information": "mutual information, nats",
}
COLUMNS = {"accuracy": "accuracy", "log_likelihood": "log-lik.", **PANELS, "distance": "distance"}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, 3, 2.2, look.PAGE, sharex=True)
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        for method, rows in table.groupby("method", sort=False):
            line = "--" if " at " in method else "-"
            look.over_seeds(ax, rows, "angle", column, ls=line, **look.method_look(method))
        ax.set(xlabel="rotation, degrees", ylabel=title, xticks=table["angle"].unique())
        ax.set_ylim(bottom=None if column == "agreement" else 0)
    look.legend(figure, 4)
    return figure


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rows = [
        {"angle": angle, "method": look.method_look(method)["label"]}
        | {title: look.spread(own[column], 3) for column, title in COLUMNS.items()}
        for (angle, method), own in table.groupby(["angle", "method"], sort=False)
    ]
    note = """Means over three seeds, with standard errors. The distance is between a method's
    logits and HMC's, in units of HMC's sd. For HMC itself, the agreement, total variation and
    distance are between halves of its chains."""
    return {f"{REDUCTION.replace('×', 'by')} {note}": pd.DataFrame(rows)}
