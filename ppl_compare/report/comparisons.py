"""The approximations against the reference and their costs, and all against the test rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.tables import approximations, grade, ranked, title, worst_distance
from ppl_compare.store.run import Run

FEWEST = 3  # approximations, between which there is a choice to draw
COSTS = {"seconds": "seconds to fit", "prediction_cost": "multiplications to predict a row"}


def distances(run: Run) -> Figure | None:
    summary = run.summary
    methods, floor = approximations(summary), _floor(run)
    regions = [*floor]
    if not (methods and regions):
        return None
    figure, ((ax,),) = style.grid(1, 1, 1.4 + 0.1 * max(len(methods), 5) * len(regions))
    rows = np.arange(len(regions))
    offsets = np.linspace(-0.3, 0.3, len(methods) + 2)[1:-1]

    def in_order(by_region: Mapping[str, Any]) -> np.ndarray:
        return np.array([by_region[region] for region in regions])

    for offset, (method, entry) in zip(offsets, methods.items(), strict=True):
        values, look = in_order(entry["distance"]), style.look(method)
        errors = np.abs(in_order(entry["distance_interval"]).T - values)
        ax.errorbar(values, rows + offset, xerr=errors, ls="", label=title(method), **look)
    landmarks, hmc = summary["reference"]["landmarks"], style.colour(REFERENCE)
    ax.plot(in_order(floor), rows, "o", color=hmc, label="floor: HMC against itself")
    ax.plot(in_order(landmarks["prior"]), rows, "x", color=style.GREY, label="the prior")
    if other := landmarks.get("other_priors"):
        label = "another prior's posterior"
        ax.plot(in_order(other), rows, "D", color=hmc, mfc="none", label=label)
    ax.axvline(summary["tolerance"], color=style.INK, lw=1.2, label="tolerance")
    ax.axvline(1, color=style.GREY, ls=":", label="HMC's mean, no uncertainty")
    style.log_axis(ax, "x")
    ax.set_yticks(rows, regions)
    ax.set(
        xlabel="distance from HMC, in HMC's sds", ylabel="region", ylim=(len(regions) - 0.5, -0.5)
    )
    figure.legend(loc="outside right center")
    return figure


def _floor(run: Run) -> dict[str, float]:
    """By region; empty without a reference."""
    return run.summary["methods"].get(REFERENCE, {}).get("floor", {})


def spreads(run: Run) -> Figure | None:
    methods, regions = [*approximations(run.summary)], [*_floor(run)][:6]
    if not (methods and regions):
        return None
    figure, (axes,) = style.grid(
        1, len(regions), 3.5, min(style.WIDTH, 2 + 3 * len(regions)), sharex=True, sharey=True
    )
    shown, functions = [], len(run.lead.likelihood.judged_names(run.lead.encoding.outputs))

    def sd(method: str, region: str) -> np.ndarray:
        f = run.posteriors[method].judged_at(run.probes[region])
        return f[..., :functions].std(axis=(0, 1)).ravel()

    for ax, region in zip(axes, regions, strict=True):
        shown.append(reference := sd(REFERENCE, region))
        for method in methods:
            # A method with no spread at all would fall off a logarithmic axis.
            shown.append(spread := np.maximum(sd(method, region), reference / 1_000))
            look = style.look(method) | {"s": 16, "alpha": 0.6, "linewidth": 0}
            sns.scatterplot(x=reference, y=spread, label=title(method), legend=False, ax=ax, **look)
        ax.set_title(region)
    values = np.concatenate(shown)
    limits = (values[values > 0].min() / 1.4, values.max() * 1.4)
    unit = run.posteriors[REFERENCE].likelihood.judged_name
    for ax in axes:
        ax.plot(limits, limits, color=style.colour(REFERENCE), lw=1, label="equal to HMC")
        ax.set(xlim=limits, ylim=limits, xlabel=f"HMC's sd of {unit}")
        style.log_axis(ax, "x")
        style.log_axis(ax, "y")
    axes[0].set_ylabel(f"the method's sd of {unit}")
    style.legend(figure, min(len(methods) + 1, style.MOST_COLUMNS))
    return figure


def calibration(run: Run) -> Figure | None:
    if run.test is None:
        return None
    figure, ((ax,),) = style.grid(1, 1, 3.8, 6.5)
    ax.plot([0, 1], [0, 1], color=style.GREY, lw=1, ls=":", label="calibrated")
    for method, entry in run.summary["methods"].items():
        if (curve := entry.get("calibration")) is None:  # a network that may have seen these rows
            continue
        look = style.look(method) | {"label": title(method)}
        sns.lineplot(x=curve["stated"], y=curve["observed"], legend=False, ax=ax, **look)
    if run.summary["data"]["task"] == "classification":
        ax.set(xlabel="probability given to the predicted class", ylabel="share predicted rightly")
    else:
        ax.set(xlabel="level of the central interval", ylabel="share of test rows inside it")
    figure.legend(loc="outside right center")
    return figure


def against_cost(run: Run) -> Figure | None:
    """Without a reference, the test log-likelihood stands in for fidelity."""
    summary, methods = run.summary, run.summary["methods"]
    judged = REFERENCE in methods and grade(summary) != "none"
    heights = {
        name: worst_distance(methods[name]) if judged else methods[name]["log_likelihood"]
        for name in ranked(summary)
    }
    shown = {
        n: y for n, y in heights.items() if y is not None and methods[n].get("prediction_cost")
    }
    if len(shown.keys() & approximations(summary)) < FEWEST:
        return None
    figure, (axes,) = style.grid(1, 2, 3.8, sharey=True)
    best, looks = summary.get("recommendation", {}).get("method"), style.looks(shown)
    for ax, (cost, label) in zip(axes, COSTS.items(), strict=True):
        for name, height in shown.items():
            if not (value := methods[name][cost]):  # a network that was trained elsewhere
                continue
            off = methods[name].get("calibration_verdict") == "miscalibrated"
            fill = "none" if off else looks[name]["color"]
            ax.plot(value, height, ls="", ms=9, mfc=fill, label=title(name), **looks[name])
            if name == best:
                ax.plot(value, height, "o", ms=15, mfc="none", color=style.INK, label="recommended")
        if judged:
            ax.axhline(summary["tolerance"], color=style.INK, lw=1.2, label="tolerance")
        ax.set_xlabel(label)
        style.log_axis(ax, "x")
        ax.xaxis.set_major_formatter(EngFormatter(sep="") if cost != "seconds" else "{x:g}")
        ax.margins(0.1)
    if judged:
        style.log_axis(axes[0], "y")
    axes[0].set_ylabel(
        "distance from HMC, in the worst region" if judged else "test log-likelihood"
    )
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside right center")
    return figure
