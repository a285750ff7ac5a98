"""One look for every figure, and one colour for each method."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

# From Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = {
    "hmc": "#0072B2",
    "dropout": "#D55E00",
    "network": "#7B3294",
    "meanfield": "#009E73",
    "mixture": "#CC79A7",
    "gp": "#56B4E9",
    # From Paul Tol's muted palette, which is made for the same readers.
    "map": "#666666",
    "ensemble": "#999933",
    "laplace": "#882255",
    "lowrank": "#117733",
    "langevin": "#332288",
    "plain": "#555555",
    "scaled": "#DDAA33",
    "head": "#44AA99",
}
MARKERS = {"hmc": "o", "dropout": "s", "meanfield": "^", "mixture": "D", "gp": "P"}
MARKERS |= {"map": "X", "ensemble": "p", "laplace": "h", "lowrank": "<", "langevin": "*"}
MARKERS |= {"plain": "X", "scaled": "d", "head": "H"}
SPARE_COLOURS = ("#E69F00", "#44AA99", "#AA4499", "#CC6677", "#000000", "#88CCEE")
SET_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#000000")  # of other rows
INK, GREY = "#222222", "#777777"
WIDTH, COLUMN, PAGE = 10.5, 3.25, 6.75  # inches: on a screen, and in a paper
MOST_COLUMNS = 5


def colour(method: str) -> str:
    """A method's colour, as a hex code. Methods that are not built in share one."""
    return COLOURS.get(method, "#E69F00")


def marker(method: str) -> str:
    """A method's Matplotlib marker. Methods that are not built in share one."""
    return MARKERS.get(method, "v")


def look(method: str) -> dict[str, Any]:
    return {"color": colour(method), "marker": marker(method)}


def looks(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each, which tell apart those that are not built in too."""
    spare = ({"color": c, "marker": m} for c, m in zip(cycle(SPARE_COLOURS), cycle("v>d8H")))
    return {method: look(method) if method in COLOURS else next(spare) for method in methods}


@contextmanager
def styled() -> Iterator[None]:
    """The report's Matplotlib settings, within a `with` block. The caller's come back after it."""
    settings: Any = {
        **sns.axes_style("ticks"),
        **sns.plotting_context("notebook", font_scale=0.9),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "savefig.dpi": 150,
        # Column names are text, a dollar sign too.
        "text.parse_math": False,
        "text.usetex": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def grid(
    rows: int, columns: int, height: float, width: float = WIDTH, **sharing: Any
) -> tuple[Figure, Any]:
    """A figure that pyplot never hears of, and its axes as a matrix."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrapped(
    rows: int, columns: int, height: float, width: float = WIDTH, shared: bool = True
) -> tuple[Figure, Any]:
    """A `grid` whose rows share their axes, and whose columns go on below if there are many."""
    bands = math.ceil(columns / MOST_COLUMNS)
    across = math.ceil(columns / bands)
    figure, found = grid(rows * bands, across, height * (1 if bands == 1 else 0.8 * bands), width)
    axes = np.hstack(np.split(found, bands))
    for ax in axes[:, columns:].flat:
        ax.remove()
    for (row, column), ax in np.ndenumerate(axes := axes[:, :columns]):
        if shared and column:
            ax.sharex(axes[row, 0])
            ax.sharey(axes[row, 0])
            ax.tick_params(labelleft=column % across == 0)
    return figure, axes


def log_axis(axes: Any, which: str) -> None:
    """With plain numbers on it, since mathematical text is off."""
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    steps = (1.0,) if high > 100 * low else (1.0, 3.0) if high > 10 * low else (1.0, 2.0, 5.0)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def shortened(name: str, most: int = 32) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


@contextmanager
def paper() -> Iterator[None]:
    """Type for a figure that is printed at its own size."""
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
    with styled(), matplotlib.rc_context(settings):
        yield


def doubtful(table: pd.DataFrame) -> pd.Series:
    flags = table.reindex(columns=["certified", "converged"]).astype("boolean").fillna(True)
    return ~flags.all(axis=1)


def legend(figure: Figure, columns: int, side: str = "lower") -> None:
    """One for the whole figure, with each label once."""
    found = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    place: Any = f"outside {side} center"
    figure.legend(found.values(), found, loc=place, ncols=columns)
