"""Each method's functions along a line through the inputs, side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from scipy.special import softmax

from ppl_compare.methods import REFERENCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.predictive import GaussianMixture
from ppl_compare.report import style
from ppl_compare.report.tables import title
from ppl_compare.runs.result import Result

POINTS, CURVES, MAX_SLICES, MAX_MARKS, CANDIDATES = 120, 12, 3, 500, 30


@dataclass(frozen=True)
class Slice:
    feature: int
    output: int
    x: np.ndarray  # (point, feature)


def functions(result: Result) -> Figure:
    posteriors = dict(sorted(result.posteriors.items(), key=lambda item: item[0] != REFERENCE))
    lead = next(iter(posteriors.values()))
    slices, encoding = _choose(result, lead), lead.encoding
    height = 3.9 if len(slices) == 1 else 2.5 * len(slices) + 0.5
    figure, axes = style.grid(len(slices), len(posteriors), height, sharex="row", sharey="row")
    for row, line in zip(axes, slices, strict=True):
        for ax, (method, posterior) in zip(row, posteriors.items(), strict=True):
            _draw(ax, line, posterior, style.colour(method))
            _mark_rows(ax, line, result, posterior)
            ax.set_xlabel(style.shortened(encoding.features[line.feature]))
        output = style.shortened(encoding.outputs[line.output], 24)
        row[0].set_ylabel(f"probability of {output}" if lead.network.categorical else output)
    for ax, method in zip(axes[0], posteriors, strict=True):
        ax.set_title(title(method), color=style.colour(method), fontweight="bold")
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
    return figure


def _choose(result: Result, lead: Posterior) -> list[Slice]:
    """The inputs along which the prediction changes most, through one real training row."""
    x, encoding = result.train.x[:: 1 + len(result.train) // 2_000], lead.encoding
    if lead.network.categorical:
        anchor = x[
            np.concatenate(lead.map_predictive(x, lambda mixture, _: mixture.entropy)).argmax()
        ]
    else:
        anchor = x[
            np.linalg.norm(
                (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1), axis=1
            ).argmin()
        ]

    def line(feature: int, points: int, margin: float) -> np.ndarray:
        low, high = result.train.x[:, feature].min(), result.train.x[:, feature].max()
        reach = margin * ((high - low) or 1.0)
        rows = np.tile(anchor, (points, 1))
        rows[:, feature] = np.linspace(low - reach, high + reach, points)
        return rows

    influence = np.ones(len(encoding.used))
    if lead.kind == "weights":
        influence = np.square(lead.draws["w0"][:, :200]).mean(axis=(0, 1, 3))
    features = [encoding.used[index] for index in np.argsort(-influence)[:CANDIDATES]]
    means = [_shown(lead, line(feature, 5, 0)).mean(axis=0) for feature in features]
    change = np.ptp(means, axis=1) / encoding.y_sd  # (feature, output)
    if lead.network.categorical or lead.network.outputs == 1:
        pairs = [(index, change[index].argmax()) for index in np.argsort(-change.max(axis=1))]
        if lead.network.outputs == 2:
            pairs = [(index, 1) for index, _ in pairs]
    else:
        pairs = [(change[:, output].argmax(), output) for output in range(lead.network.outputs)]
    return [
        Slice(features[i], int(output), line(features[i], POINTS, 0.25))
        for i, output in pairs[:MAX_SLICES]
    ]


def _shown(posterior: Posterior, x: np.ndarray) -> np.ndarray:
    """(draw, point, output): f, or the class probabilities."""
    f = posterior.functions(x).to_numpy().reshape(-1, len(x), posterior.network.outputs)
    return softmax(f, axis=-1) if posterior.network.categorical else f


def _draw(ax: Any, line: Slice, posterior: Posterior, colour: str) -> None:
    along, values = line.x[:, line.feature], _shown(posterior, line.x)[..., line.output]
    if not posterior.network.categorical:
        mixture = GaussianMixture(values[..., None], posterior.noise()[..., [line.output]])
        outer = (mixture.quantile(probability)[:, 0] for probability in (0.025, 0.975))
        ax.fill_between(along, *outer, color=colour, alpha=0.13, lw=0, label="95% of observations")
    edges = np.quantile(values, [0.025, 0.975], axis=0)
    ax.fill_between(along, *edges, color=colour, alpha=0.28, lw=0, label="95% of functions")
    curves = values[np.linspace(0, len(values) - 1, CURVES).astype(int)]
    ax.plot(along, curves.T, color=colour, lw=0.6, alpha=0.6)[0].set_label("draws")
    sns.lineplot(
        x=along, y=values.mean(axis=0), color=colour, lw=2, label="mean", legend=False, ax=ax
    )
    ax.margins(x=0)


def _mark_rows(ax: Any, line: Slice, result: Result, posterior: Posterior) -> None:
    train, encoding = result.train, posterior.encoding
    rows = np.unique(np.linspace(0, len(train) - 1, MAX_MARKS).astype(int))
    along, look = (
        train.x[rows, line.feature],
        {"color": style.INK, "label": "training rows", "legend": False, "ax": ax},
    )
    if len(encoding.used) > 1:
        sns.rugplot(x=along, height=0.03, alpha=0.25, expand_margins=False, **look)
    else:
        y = encoding.decode_f(encoding.encode_y(train.y[rows]))[:, line.output]
        sns.scatterplot(x=along, y=y, s=7, linewidth=0, alpha=0.7, zorder=3, **look)
