"""One look for the paper's figures: column widths, type, and intervals over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from internals import (
    COLUMN,
    INK,
    PAGE,
    TOLERANCE,
    doubtful,
    grid_figures,
    grid_tables,
    legend,
    paper,
)

from ppl_compare import plotting

__all__ = ["COLUMN", "PAGE", "doubtful", "legend", "paper"]

DISTANCE = grid_figures.DISTANCE
SEEDS = "Lines join the medians of three seeds, and bands span their range."
FLOOR = "the distance between halves of HMC's chains"
HOLLOW = "Hollow marks have an uncertified reference or an unconverged fit."


def method_look(label: str) -> dict[str, Any]:
    """A method's colour and marker, and its title with any variant's words."""
    method = label.split()[0].rstrip(",")
    title = plotting.title(method) + label.removeprefix(method)
    return {"color": plotting.colour(method), "marker": plotting.marker(method), "label": title}


def over_seeds(ax: Any, table: pd.DataFrame, x: str, y: str, **look: Any) -> None:
    """The median and range over seeds; a mark is hollow if any of its cells is in doubt."""
    groups = table.assign(doubt=doubtful(table)).groupby(x)
    middle, doubt = groups[y].median(), groups["doubt"].any().astype(bool)
    ax.fill_between(
        middle.index, groups[y].min(), groups[y].max(), color=look["color"], alpha=0.18, lw=0
    )
    ax.plot(middle.index, middle, **look)
    if look.get("marker"):
        hollow = {"color": look["color"], "marker": look["marker"], "mfc": "white", "ls": ""}
        ax.plot(middle.index[doubt], middle[doubt], **hollow)


def each_seed(ax: Any, values: Sequence[float], row: float, doubt: Any, **look: Any) -> None:
    """A horizontal range with one mark for each seed."""
    ax.hlines(row, np.min(values), np.max(values), color=look["color"], lw=1)
    faces = ["white" if flag else look["color"] for flag in doubt]
    marks = {"marker": look["marker"], "edgecolors": look["color"], "label": look.get("label")}
    ax.scatter(values, np.full(len(values), row), 12, facecolors=faces, zorder=3, lw=0.8, **marks)


def tolerance(draw_line: Any) -> None:
    draw_line(TOLERANCE, color=INK, lw=0.8, ls="--", label="tolerance")


def spread(values: pd.Series, digits: int = 2) -> str:
    """The mean and its standard error."""
    return grid_tables.with_error(values.mean(), values.sem(), digits)
