"""Each method's functions along a line through the inputs, side by side."""

from dataclasses import replace
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ppl_compare.data.schema import Schema
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.slices import Slice, choose, in_parts, interval_of
from ppl_compare.report.tables import title
from ppl_compare.store.run import Run

CURVES, MAX_MARKS = 12, 500


def along_slices(run: Run) -> Figure:
    posteriors = dict(sorted(run.posteriors.items(), key=lambda item: item[0] != REFERENCE))
    lead = run.lead
    slices, encoding = choose(run.train, lead), lead.encoding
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
    rows = np.unique(np.linspace(0, len(train) - 1, MAX_MARKS).astype(int))
    along, look = (
        train.x[rows, line.feature],
        {"color": style.INK, "label": "training rows", "legend": False, "ax": ax},
    )
    if len(encoding.used_features) > 1:
        sns.rugplot(x=along, height=0.03, alpha=0.25, expand_margins=False, **look)
    else:
        values = encoding.encode_y if encoding.labels else encoding.observed
        y = values(train.y[rows])[:, line.output]
        sns.scatterplot(x=along, y=y, s=7, linewidth=0, alpha=0.7, zorder=3, **look)
