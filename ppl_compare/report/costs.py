"""Fidelity against cost, to fit and to predict."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ppl_compare.checks.ranking import worst_distance
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report import style
from ppl_compare.report.tables import approximations, grade, ranked, title
from ppl_compare.store.run import Run

FEWEST = 3  # approximations, between which there is a choice to draw
COSTS = {"seconds": "seconds to fit", "prediction_cost": "multiplications to predict a row"}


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
