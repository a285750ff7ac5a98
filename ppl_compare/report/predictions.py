"""What each method predicts: along lines through the inputs, and for the test rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ppl_compare.data.dataset import spaced
from ppl_compare.data.schema import Schema
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.slices import Slice, choose, in_parts, interval_of
from ppl_compare.report.tables import ranked, title
from ppl_compare.store.run import Run

CURVES, MAX_MARKS = 12, 500
MOST_POINTS, MOST_COUNTED, MOST_TARGETS, MOST_NAMED, MOST_CLASSES = 300, 2_000, 3, 10, 30


def along_slices(run: Run) -> Figure | None:
    posteriors = dict(sorted(run.posteriors.items(), key=lambda item: item[0] != REFERENCE))
    lead = run.lead
    slices, encoding = choose(run.train, lead), lead.encoding
    if not any(
        len(each.known_along(s.x, s.feature)) > 1 for s in slices for each in posteriors.values()
    ):
        return None
    height = 3.9 if len(slices) == 1 else 2.5 * len(slices) + 0.5
    figure, axes = style.wrapped(len(slices), len(posteriors), height)
    for row, line in zip(axes, slices, strict=True):
        for ax, (method, posterior) in zip(row, posteriors.items(), strict=True):
            if len(x := posterior.known_along(line.x, line.feature)):
                _draw(ax, replace(line, x=x), posterior, style.colour(method))
            _mark_rows(ax, line, run, lead)
            _label(ax, line, encoding.schema)
        name = style.shortened(encoding.predicted[line.output], 24)
        row[0].set_ylabel(f"probability of {name}" if encoding.labels else name)
    for ax, method in zip(axes[0], posteriors, strict=True):
        ax.set_title(title(method), color=style.colour(method), fontweight="bold")
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    return figure


def _label(ax: Any, line: Slice, schema: Schema) -> None:
    ax.set_xlabel(style.shortened(schema.features[line.feature]))
    if (kind := schema.kind(line.feature)) == "category":
        along = line.x[:, line.feature]
        labels = [style.shortened(schema.levels[line.feature][int(at)], 12) for at in along]
        ax.set_xticks(along, labels, rotation=30, ha="right")
    elif kind == "date" and np.abs(line.x[:, line.feature]).max() < 700_000:  # Matplotlib's range
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _draw(ax: Any, line: Slice, posterior: Posterior, colour: str) -> None:
    along, means, intervals = line.x[:, line.feature], [], []
    for part in in_parts(posterior, line.x):
        means.append(part.means[..., line.output].copy())  # a view would keep every output
        if (interval := interval_of(part, slice(line.output, line.output + 1))) is not None:
            intervals.append(np.hstack(interval))
    values = np.hstack(means)
    if intervals:
        outer = np.vstack(intervals).T
        ax.fill_between(along, *outer, color=colour, alpha=0.13, lw=0, label="95% of observations")
    edges = np.quantile(values, [0.025, 0.975], axis=0)
    ax.fill_between(along, *edges, color=colour, alpha=0.28, lw=0, label="95% of functions")
    curves = values[np.linspace(0, len(values) - 1, CURVES).astype(int)]
    ax.plot(along, curves.T, color=colour, lw=0.6, alpha=0.6)[0].set_label("draws")
    sns.lineplot(
        x=along, y=values.mean(axis=0), color=colour, lw=2, label="mean", legend=False, ax=ax
    )
    ax.margins(x=0)


def _mark_rows(ax: Any, line: Slice, run: Run, posterior: Posterior) -> None:
    train, encoding = run.train, posterior.encoding
    rows = spaced(len(train), MAX_MARKS)
    along = train.x[rows, line.feature]
    look = {"color": style.INK, "label": "training rows", "legend": False, "ax": ax}
    if len(encoding.used_features) > 1:
        sns.rugplot(x=along, height=0.03, alpha=0.25, expand_margins=False, **look)
    else:
        values = encoding.encode_y if encoding.labels else encoding.observed
        y = values(train.y[rows])[:, line.output]
        sns.scatterplot(x=along, y=y, s=7, linewidth=0, alpha=0.7, zorder=3, **look)


def against_observed(run: Run) -> Figure | None:
    entries, encoding = run.summary["methods"], run.lead.encoding
    # A network that may have seen the test rows has no scores.
    methods = [name for name in ranked(run.summary) if "calibration" in entries[name]]
    if run.test is None or not methods:
        return None
    labels, targets = encoding.labels, encoding.targets[:MOST_TARGETS]
    most = MOST_COUNTED if labels else MOST_POINTS
    test = run.test.spaced(most)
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
