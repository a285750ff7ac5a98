"""The KL term and its approximation."""

import look
import pandas as pd
import seaborn as sns
from internals import grid, log_axis
from matplotlib.figure import Figure

CAPTION = """One unit with K outgoing weights, each of one prior sd, kept with probability 0.9; σ is
in prior sds. Left: the true KL by quadrature, with Monte Carlo estimates as marks, whose errors are
smaller than the marks. It diverges as σ → 0. Middle: the error of the approximation for large K,
which rises to the entropy of the mask where the components overlap. Right: the true gradient in M,
over dropout's weight decay."""
PANELS = {
    "true": "KL, nats",
    "error": "true − approximate, nats",
    "gradient_over_decay": "gradient / weight decay",
}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, len(PANELS), 2.2, look.PAGE, sharex=True)
    groups = table.query("keep == 0.9 and size == 1").groupby("k")
    for (k, rows), colour in zip(groups, sns.color_palette("flare", len(groups)), strict=True):
        label = f"K = {k:,}" + ", a last layer" * (k == 1)
        for ax, column in zip(axes, PANELS, strict=True):
            ax.plot(rows["sigma"], rows[column], color=colour, label=label)
        axes[0].plot(rows["sigma"][::3], rows["sampled"][::3], "o", color=colour, ms=2.5)
    for ax, label in zip(axes, PANELS.values(), strict=True):
        ax.set(xlabel="σ", ylabel=label)
        log_axis(ax, "x")
        ax.set_xticks([0.001, 0.1, 10])
    log_axis(axes[0], "y")
    look.legend(figure, 4)
    return figure
