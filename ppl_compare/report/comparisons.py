"""The approximations against the reference, and all methods against the test rows."""

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.tables import approximations, title
from ppl_compare.store.run import Run


def distances(run: Run) -> Figure | None:
    summary = run.summary
    methods, regions = (
        approximations(summary),
        list(summary["methods"].get(REFERENCE, {}).get("floor", ())),
    )
    if not (methods and regions):
        return None
    figure, ((ax,),) = style.grid(1, 1, 1.4 + 0.1 * max(len(methods), 5) * len(regions))
    rows = np.arange(len(regions))
    for offset, (method, entry) in zip(
        np.linspace(-0.3, 0.3, len(methods) + 2)[1:], methods.items(), strict=False
    ):
        values = np.array([entry["distance"][region] for region in regions])
        errors = np.abs(
            np.array([entry["distance_interval"][region] for region in regions]).T - values
        )
        ax.errorbar(
            values,
            rows + offset,
            xerr=errors,
            fmt=style.marker(method),
            color=style.colour(method),
            label=title(method),
        )
    floor, prior = (
        summary["methods"][REFERENCE]["floor"],
        summary["reference"]["landmarks"]["prior"],
    )
    ax.plot(
        [floor[r] for r in regions],
        rows,
        "o",
        color=style.colour(REFERENCE),
        label="floor: HMC against itself",
    )
    ax.plot([prior[r] for r in regions], rows, "x", color=style.GREY, label="the prior")
    if other := summary["reference"]["landmarks"].get("other_priors"):
        look = {
            "color": style.colour(REFERENCE),
            "mfc": "none",
            "label": "another prior's posterior",
        }
        ax.plot([other[r] for r in regions], rows, "D", **look)
    ax.axvline(summary["tolerance"], color=style.INK, lw=1.2, label="tolerance")
    ax.axvline(1, color=style.GREY, ls=":", label="HMC's mean, no uncertainty")
    style.log_axis(ax, "x")
    ax.set_yticks(rows, regions)
    ax.set(
        xlabel="distance from HMC, in HMC's sds", ylabel="region", ylim=(len(regions) - 0.5, -0.5)
    )
    figure.legend(loc="outside right center")
    return figure


def spreads(run: Run) -> Figure | None:
    methods = list(approximations(run.summary))
    regions = list(run.summary["methods"].get(REFERENCE, {}).get("floor", ()))[:6]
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
            look = {
                "color": style.colour(method),
                "marker": style.marker(method),
                "s": 16,
                "alpha": 0.6,
                "linewidth": 0,
            }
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
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=min(len(methods) + 1, style.MOST_COLUMNS),
    )
    return figure


def calibration(run: Run) -> Figure | None:
    if run.test is None:
        return None
    figure, ((ax,),) = style.grid(1, 1, 3.8, 6.5)
    ax.plot([0, 1], [0, 1], color=style.GREY, lw=1, ls=":", label="calibrated")
    for method, entry in run.summary["methods"].items():
        if (curve := entry.get("calibration")) is None:  # a network that may have seen these rows
            continue
        look = {
            "color": style.colour(method),
            "marker": style.marker(method),
            "label": title(method),
        }
        sns.lineplot(x=curve["stated"], y=curve["observed"], legend=False, ax=ax, **look)
    if run.summary["data"]["task"] == "classification":
        ax.set(xlabel="probability given to the predicted class", ylabel="share predicted rightly")
    else:
        ax.set(xlabel="level of the central interval", ylabel="share of test rows inside it")
    figure.legend(loc="outside right center")
    return figure
