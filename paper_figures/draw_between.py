"""Uncertainty between two clusters."""

import look
import pandas as pd
from internals import GREY, grid, log_axis
from matplotlib.figure import Figure

CAPTION = f"""The sd of f along the line through two clusters of data in the plane (grey), for 50
ReLUs. Where no rate is named, dropout's is tuned on validation rows. {look.SEEDS}"""


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, 2, 2.4, look.PAGE, sharey=True)
    for ax, inputs in zip(axes, (False, True), strict=True):
        for method, rows in table.groupby("method", sort=False):
            if not method.startswith("dropout") or method.endswith("with inputs") == inputs:
                lines = look.method_look(method.removesuffix(" with inputs")) | {"marker": None}
                line = "--" if " at " in method else "-"
                look.over_seeds(ax, rows, "position", "sd", ls=line, **lines)
        for centre in (-1, 1):
            ax.axvspan(centre - 0.14, centre + 0.14, color=GREY, alpha=0.15, lw=0)
        ax.set(title="Inputs dropped too" if inputs else "Hidden units dropped", xlabel="x₁ = x₂")
    axes[0].set_ylabel("sd of f, in units of y")
    log_axis(axes[0], "y")
    look.legend(figure, 4)
    return figure
