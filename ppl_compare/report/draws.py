"""The figures and the page of a comparison of bare draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.reference.graded import ALL_POINTS, quantities
from ppl_compare.report import convergence, style, templates
from ppl_compare.store.folder import REPORT

Summary = Mapping[str, Any]
Draws = Mapping[str, np.ndarray]
MOST_FUNCTIONS = 4  # that are drawn


@default_errstate
def figures(summary: Summary, reference: np.ndarray, others: Draws) -> dict[str, Figure]:
    values, monitored = quantities(reference, summary["functions"])
    names = [*map(str, monitored)]
    with style.styled():
        found = {
            "functions": _intervals(summary, reference, others),
            "chains": convergence.traces(
                values, names, summary["reference"]["worst"][:3] or names[:1]
            ),
        }
        if others and np.ptp(values, axis=(0, 1)).any():
            found |= {"distance": _distances(summary), "spread": _spreads(reference, others)}
    return found


def contents(summary: Summary, drawn: Mapping[str, Figure]) -> dict[str, bytes]:
    """The report's files, by their paths within the folder."""
    images = templates.images(drawn)
    page = templates.render("draws.html.jinja", **summary, images=images, region=ALL_POINTS)
    return templates.png_files(images) | {REPORT: page.encode()}


def _intervals(summary: Summary, reference: np.ndarray, others: Draws) -> Figure:
    names, looks = summary["functions"][:MOST_FUNCTIONS], style.looks(others)
    figure, axes = style.grid(len(names), 1, 1 + 2.4 * len(names), sharex=True)
    points, ends = np.arange(reference.shape[2]), (0.025, 0.975)
    edges = np.arange(len(points) + 1) - 0.5
    for k, (ax, name) in enumerate(zip(axes[:, 0], names, strict=True)):
        mean = reference[..., k].mean(axis=(0, 1))
        low, high = np.quantile(reference[..., k], ends, axis=(0, 1)) - mean
        band = {"color": style.colour(REFERENCE), "alpha": 0.25, "label": "reference"}
        ax.stairs(high, edges, baseline=low, fill=True, **band)
        for method, draws in others.items():
            low, high = np.quantile(draws[..., k], ends, axis=(0, 1)) - mean
            ax.stairs(high, edges, baseline=None, color=looks[method]["color"], label=f" {method}")
            ax.stairs(low, edges, baseline=None, color=looks[method]["color"])
        ax.set_ylabel(f"{style.shortened(name)} − reference's mean")
        ax.use_sticky_edges = False
    axes[-1, 0].set_xlabel("point")
    axes[-1, 0].xaxis.get_major_locator().set_params(integer=True)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _distances(summary: Summary) -> Figure:
    methods = summary["methods"]
    figure, ((ax,),) = style.grid(1, 1, 1.4 + 0.4 * len(methods))
    for row, (entry, look) in enumerate(
        zip(methods.values(), style.looks(methods).values(), strict=True)
    ):
        ax.hlines(row, *entry["distance_interval"][ALL_POINTS], color=look["color"])
        ax.plot(entry["distance"][ALL_POINTS], row, **look)
    ax.axvline(entry["floor"][ALL_POINTS], color=style.colour(REFERENCE), ls=":", label="floor")
    ax.axvline(summary["tolerance"], color=style.INK, lw=1.2, label="tolerance")
    ax.set_yticks(range(len(methods)), [*map(style.shortened, methods)])
    ax.set(xlabel="distance from the reference, in its sds", ylim=(len(methods) - 0.5, -0.5))
    ax.set_xlim(left=0)
    figure.legend(loc="outside right center")
    return figure


def _spreads(reference: np.ndarray, others: Draws) -> Figure:
    figure, ((ax,),) = style.grid(1, 1, 3.8, 6.5)
    sd = reference.std(axis=(0, 1)).ravel()
    for (name, draws), look in zip(others.items(), style.looks(others).values(), strict=True):
        ax.scatter(sd, draws.std(axis=(0, 1)).ravel(), s=16, alpha=0.6, label=f" {name}", **look)
    ax.axline((0, 0), slope=1, color=style.colour(REFERENCE), lw=1, label="equal")
    ax.set(xlabel="the reference's sd", ylabel="the method's sd")
    figure.legend(loc="outside right center")
    return figure
