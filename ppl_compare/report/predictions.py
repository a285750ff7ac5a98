"""What each method predicted for the test rows, against what was observed."""

from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from ppl_compare.posterior.posterior import Posterior
from ppl_compare.report import style
from ppl_compare.report.slices import interval_of
from ppl_compare.report.tables import ranked, title
from ppl_compare.store.run import Run

MOST_POINTS, MOST_COUNTED, MOST_TARGETS, MOST_NAMED, MOST_CLASSES = 300, 2_000, 3, 10, 30


def against_observed(run: Run) -> Figure | None:
    entries, encoding = run.summary["methods"], run.lead.encoding
    # A network that may have seen the test rows has no scores.
    methods = [name for name in ranked(run.summary) if "calibration" in entries[name]]
    if run.test is None or not methods:
        return None
    labels, targets = encoding.labels, encoding.targets[:MOST_TARGETS]
    most = MOST_COUNTED if labels else MOST_POINTS
    test = run.test.take(np.unique(np.linspace(0, len(run.test) - 1, most).astype(int)))
    observed = encoding.observed(test.y).reshape(len(test), -1)
    width = min(style.WIDTH, 1 + 3.4 * len(methods))
    figure, axes = style.wrapped(len(targets), len(methods), 0.7 + 2.9 * len(targets), width)
    for column, method in zip(axes.T, methods, strict=True):
        colour, predicted = style.colour(method), _predicted(run.posteriors[method], test.x)
        for k, ax in enumerate(column):
            known = ~np.isnan(observed[:, k])
            if labels:
                names = encoding.classes or ("no", "yes")
                _counts(ax, predicted[known, k], observed[known, k].astype(int), names, colour)
            else:
                _intervals(ax, predicted[known, k], observed[known, k], colour)
            ax.set_xlabel(f"predicted {style.shortened(targets[k], 24)}")
        column[0].set_title(title(method), color=colour, fontweight="bold")
    for ax, target in zip(axes[:, 0], targets, strict=True):
        ax.set_ylabel(f"observed {style.shortened(target, 24)}")
    return figure


def _predicted(posterior: Posterior, x: np.ndarray) -> np.ndarray:
    """(row, target): the likeliest answer, or the lower limit, the mean and the upper limit."""

    def each(predictive: Any, _: slice) -> np.ndarray:
        if (interval := interval_of(predictive, slice(MOST_TARGETS))) is None:
            return predictive.probabilities.argmax(axis=-1)
        return np.stack([interval[0], predictive.mean[:, :MOST_TARGETS], interval[1]], axis=-1)

    return np.concatenate(posterior.map_predictive(x, each))


def _intervals(ax: Any, predicted: np.ndarray, observed: np.ndarray, colour: str) -> None:
    low, mean, high = predicted.T
    missed = (observed < low) | (observed > high)
    ax.vlines(mean, low, high, color=colour, alpha=0.25, lw=1)
    ax.scatter(mean[~missed], observed[~missed], s=9, color=colour, lw=0, zorder=3)
    ax.scatter(mean[missed], observed[missed], s=18, color=style.INK, marker="x", lw=1, zorder=3)
    if len(mean):
        ax.axline((mean[0], mean[0]), slope=1, color=style.GREY, lw=1, ls=":")


def _counts(ax: Any, predicted: np.ndarray, observed: np.ndarray, names: Any, colour: str) -> None:
    if len(names) > MOST_CLASSES:  # their cells would be too small to see
        order = np.argsort(-np.bincount(observed, minlength=len(names)), kind="stable")
        place = order.argsort().clip(max=MOST_NAMED - 1)
        names = [*(names[k] for k in order[: MOST_NAMED - 1]), "others"]
        predicted, observed = place[predicted], place[observed]
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (observed, predicted), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    ax.imshow(shares, cmap=sns.light_palette(colour, as_cmap=True), vmin=0, vmax=1, aspect="auto")
    if len(names) <= MOST_NAMED:
        short = [style.shortened(str(name), 10) for name in names]
        ax.set_xticks(range(len(names)), short, rotation=30 * (len("".join(short)) > 24))
        ax.set_yticks(range(len(names)), short)
        for row, column in zip(*counts.nonzero(), strict=True):
            ax.text(column, row, counts[row, column], ha="center", va="center", fontsize="small")
