"""One look for the paper's figures: column widths, type, and intervals over seeds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from internals import INK, TOLERANCE
from matplotlib.figure import Figure

from ppl_compare import plotting

COLUMN, PAGE = 3.25, 6.75  # inches
DISTANCE = "distance from HMC, in its sds"
SEEDS = "Lines join the medians of three seeds, and bands span their range."
FLOOR = "the distance between halves of HMC's chains"
HOLLOW = "Hollow marks have an uncertified reference or an unconverged fit."


@contextmanager
def styled() -> Iterator[None]:
    sizes = dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7)
    settings: Any = {
        **sns.plotting_context("paper"),
        **sizes,
        **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
        "font.family": "DejaVu Sans",  # it comes with Matplotlib, so figures are alike everywhere
        "lines.markersize": 3.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 200,
    }
    with plotting.styled(), matplotlib.rc_context(settings):
        yield


def method_look(label: str) -> dict[str, Any]:
    """A method's colour and marker, and its title with any variant's words."""
    method = label.split()[0].rstrip(",")
    title = plotting.title(method) + label.removeprefix(method)
    return {"color": plotting.colour(method), "marker": plotting.marker(method), "label": title}


def doubtful(table: pd.DataFrame) -> pd.Series:
    flags = table.reindex(columns=["certified", "converged"]).astype("boolean").fillna(True)
    return ~flags.all(axis=1)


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


def legend(figure: Figure, columns: int) -> None:
    """One for the whole figure, with each label once."""
    found = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(found.values(), found, loc="outside lower center", ncols=columns)


def spread(values: pd.Series, digits: int = 2) -> str:
    """The mean and its standard error."""
    values = values.dropna()
    error = f" ± {values.sem():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}" if len(values) else ""
