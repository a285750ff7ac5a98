"""The shape of HMC's weights, against the shape that dropout assumes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ppl_compare.checks.mixture.measures import MEASURES
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.tables import title
from ppl_compare.store.run import Run

MOST_PANELS = 4
PART_TITLES = {
    "spike": "A spike of silent units",
    "slab": "A rigid slab",
    "independence": "Independent units",
    "whole": "The best mixture fits",
}


def layer_title(layer: int) -> str:
    return f"w{layer}, from {f'hidden layer {layer}' if layer else 'the inputs'}"


def sizes(run: Run) -> Figure | None:
    test = run.summary["mixture_test"]
    if not (layers := list(enumerate(test.get("layers", ())))[-MOST_PANELS:]):
        return None
    figure, (axes,) = style.grid(1, len(layers), 3.4, min(style.WIDTH, 1.5 + 4.5 * len(layers)))
    edges, dropout = np.array(test["size_edges"]), run.summary["methods"].get("dropout")
    for ax, (layer, found) in zip(axes, layers, strict=True):
        hmc = {"color": style.colour(REFERENCE), "alpha": 0.5, "label": title(REFERENCE)}
        ax.stairs(found["draws"], edges, fill=True, **hmc)
        ax.stairs(found["fitted"], edges, color=style.INK, lw=1.5, label="the best mixture")
        top = 1.25 * max(*found["draws"], *found["fitted"], 0.01)
        if dropout and len(dropout["settings"]["drop_rate"]) == len(test["layers"]):
            rate, colour = dropout["settings"]["drop_rate"][layer], style.colour("dropout")
            atoms = {size: share for size, share in ((0, rate), (1, 1 - rate)) if share}
            heights = np.minimum(list(atoms.values()), top)
            ax.vlines(list(atoms), 0, heights, color=colour, lw=3, label=title("dropout"))
            for (size, share), height in zip(atoms.items(), heights, strict=True):
                at = {"xytext": (4, 2), "textcoords": "offset points", "color": colour}
                ax.annotate(f"{100 * share:.3g}%", (size, min(height, 0.93 * top)), **at)
        ax.set(title=layer_title(layer), xlabel="size of a unit's weights, over M's", ylim=(0, top))
    axes[0].set_ylabel("share of units")
    style.legend(figure, 3)
    return figure


def measure_rows(test: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For the page's table: each measure, with its findings in the order of the layers."""
    return [
        {"title": measure.title, "part": measure.part, "margin": _margin(found[0]), "found": found}
        for name, measure in MEASURES.items()
        if (found := [row for row in test.get("measures", ()) if row["measure"] == name])
    ]


def figure(value: float) -> str:
    """Two decimals, or two digits of a small value."""
    return f"{value:.2f}" if abs(value) >= 0.1 else f"{round(value, 6):.2g}"


def _margin(row: Mapping[str, Any]) -> str:
    least, most = (row[end] and f"{row[end]:.2g}" for end in ("least", "most"))
    return (
        f"{least} to {most}" if least and most else f"above {least}" if least else f"below {most}"
    )
