"""A grid's figures, at the size of a paper. A panel is a data set with a model."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, StrMethodFormatter

from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import grid_tables, leaderboard, style
from ppl_compare.report.grid_tables import PROBLEM, WORDS
from ppl_compare.report.tables import PEERS, title

MOST_PANELS, MOST_IN_A_COLUMN = 36, 8
LINEAR_UP_TO = 2  # nats; beyond it, one split would flatten all the others
DISTANCE = "distance from HMC, in its sds"
SHADES = ("#009E73", "#F0E442", "#D55E00")
Looks = Mapping[str, Mapping[str, Any]]


def figures(table: pd.DataFrame) -> dict[str, Figure]:
    cells = grid_tables.finished(table)
    looks = {
        name: look | {"label": f" {style.shortened(title(name), 20)}"}
        for name, look in style.looks(cells["method"].unique()).items()
    }
    with style.paper():
        found = {"scores": scores(cells, looks)} if len(cells) else {}
        if cells["distance"][cells["method"] != REFERENCE].notna().any():
            found["fidelity_against_time"] = fidelity_against_time(cells, looks)
            found["gain_against_distance"] = gain_against_distance(gains(cells), looks)
            found["verdicts"] = verdicts(cells)
    return found


def scores(cells: pd.DataFrame, looks: Looks) -> Figure:
    figure, panels = _panels(grid_tables.means(cells).reset_index())
    for ax, own in panels:
        for row in own.itertuples():
            place, look = -[*looks].index(row.method), looks[row.method]
            ax.errorbar(row.log_likelihood, place, xerr=row.log_likelihood_se, ls="", **look)
        ax.set(yticks=[], ylim=(0.5 - len(looks), 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(3))
    return _finished(figure, "test log-likelihood, nats", "")


def fidelity_against_time(cells: pd.DataFrame, looks: Looks) -> Figure:
    figure, panels = _panels(cells := cells.dropna(subset="distance"))
    for ax, own in panels:
        _marks(ax, own, "seconds", "distance", looks)
        ax.axhline(_tolerance(own), color=style.INK, lw=0.8, ls="--", label="tolerance")
        ax.set_xlim(max(cells["seconds"].min(), 1e-3) / 2, max(cells["seconds"].max(), 1e-3) * 2)
        style.log_axis(ax, "x")
        ax.set_ylim(bottom=0)
    return _finished(figure, "seconds to fit", DISTANCE)


def gains(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells that have a reference, each with its test log-likelihood less the reference's."""
    keys, is_reference = [*PROBLEM, "split", "seed"], cells["method"] == REFERENCE
    reference = cells[is_reference][[*keys, "log_likelihood"]]
    cells = cells[~is_reference].merge(reference, on=keys, suffixes=("", "_reference"))
    return cells.assign(gain=cells["log_likelihood"] - cells["log_likelihood_reference"])


def gain_against_distance(cells: pd.DataFrame, looks: Looks) -> Figure:
    figure, panels = _panels(cells)
    for ax, own in panels:
        if own["gain"].abs().max() > LINEAR_UP_TO:
            ax.set_yscale("symlog", linthresh=LINEAR_UP_TO)
            ax.yaxis.set_major_locator(FixedLocator([-500, -100, -20, -5, -2, -1, 0, 1, 2, 5, 20]))
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            ax.minorticks_off()
        _marks(ax, own, "distance", "gain", looks)
        ax.axhline(0, color=style.colour(REFERENCE), lw=0.8)
        ax.axvspan(0, own["floor"].median(), color="0.88", lw=0, zorder=0, label="floor")
        ax.axvline(_tolerance(own), color=style.INK, lw=0.8, ls="--", label="tolerance")
        ax.set_xlim(left=0)
    return _finished(figure, DISTANCE, "test log-lik. less HMC's, nats")


def verdicts(cells: pd.DataFrame) -> Figure:
    counts = grid_tables.verdicts(cells).groupby("method", sort=False).sum()
    figure, (axes,) = style.grid(1, 2, 1.0 + 0.22 * len(counts), style.COLUMN, sharey=True)
    names = [style.shortened(title(name), 20) for name in counts.index]
    for ax, kind in zip(axes, ("function", "predictions"), strict=True):
        starts = counts[kind].cumsum(axis=1) - counts[kind]
        for word, shade in zip(WORDS, SHADES, strict=True):
            ax.barh(
                range(len(names)), counts[kind][word], left=starts[word], color=shade, label=word
            )
        ax.set(title=kind, xlabel="cells", ylim=(len(names) - 0.5, -0.5))
        ax.set_yticks(range(len(names)), names)
        ax.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    style.legend(figure, 3)
    return figure


def ranking(cells: pd.DataFrame) -> Figure:
    """Of a benchmark: a panel for each measure, and a row for each method."""
    measured = leaderboard.by_problem(cells)
    methods = [*measured["distance"]]
    size = 0.8 + 0.2 * len(methods), style.PAGE
    figure, (axes,) = style.grid(1, len(measured), *size, sharey=True)
    for ax, (name, values) in zip(axes, measured.items(), strict=True):
        measure = leaderboard.MEASURES[name]
        each = measure.scale.back(values)
        for row, (method, mean, *ends) in enumerate(
            leaderboard.intervals(values, measure).itertuples()
        ):
            colour = style.INK if method in PEERS else style.colour(method)
            ax.plot(each[method], [row] * len(each), "|", color=colour, alpha=0.5, ms=3, mew=0.6)
            ax.plot(ends, [row, row], color=colour, lw=1.6)
            ax.plot(mean, row, "o", color=colour, mec="white", mew=0.5, ms=4.5)
        if measure.scale is leaderboard.LOG:
            style.log_axis(ax, "x")
        elif each.abs().max(axis=None) > LINEAR_UP_TO:
            ax.set_xscale("symlog", linthresh=leaderboard.NATS)
            ax.xaxis.set_major_locator(FixedLocator([-1000, -10, -0.1, 0, 0.1, 10]))
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.set_xlabel(measure.heading)
    axes[0].axvline(_tolerance(cells), color=style.INK, lw=0.8, ls="--")
    fitted, count = measured["distance"].count(), len(measured["distance"])
    labels = [
        style.shortened(title(name), 24) + f" ({n} of {count})" * (n < count)
        for name, n in fitted.items()
    ]
    axes[0].set_yticks(range(len(methods)), labels)
    axes[0].set_ylim(len(methods) - 0.5, -0.5)
    return figure


def _panels(cells: pd.DataFrame) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    """One column wide, or a page if there are many."""
    groups = [own for _, own in cells.groupby(PROBLEM, sort=False)][:MOST_PANELS]
    narrow = len(groups) <= MOST_IN_A_COLUMN
    columns = min(len(groups), 2) if narrow else 3 if len(groups) <= 12 else 5
    rows = -(-len(groups) // columns)
    size = (1.3 + 1.3 * rows, style.COLUMN) if narrow else (0.9 + 1.5 * rows, style.PAGE)
    figure, axes = style.grid(rows, columns, *size)
    for ax, own in zip(axes.flat, groups, strict=False):
        names = own.iloc[0][PROBLEM[: 1 + (cells["model"].nunique() > 1)]]
        ax.set_title("\n".join(style.shortened(name, 20) for name in names))
    for ax in axes.flat[len(groups) :]:
        ax.set_axis_off()
    return figure, zip(axes.flat, groups, strict=False)


def _finished(figure: Figure, x: str, y: str) -> Figure:
    figure.supylabel(y, size=8)
    style.legend(figure, 2 if figure.get_figwidth() == style.COLUMN else 4, "upper")
    figure.supxlabel(x, size=8)
    return figure


def _marks(ax: Axes, cells: pd.DataFrame, x: str, y: str, looks: Looks) -> None:
    for method, own in cells.groupby("method", sort=False):
        colour, marker, label = (looks[str(method)][key] for key in ("color", "marker", "label"))
        faces = ["white" if doubt else colour for doubt in style.doubtful(own)]
        marks = {"s": 10, "lw": 0.7, "marker": marker, "edgecolors": colour}
        ax.scatter(own[x], own[y], facecolors=faces, **marks)
        ax.scatter([], [], facecolors=colour, label=label, **marks)  # never a hollow key


def _tolerance(cells: pd.DataFrame) -> float:
    return float(cells["tolerance"].iloc[0]) if "tolerance" in cells else TOLERANCE
