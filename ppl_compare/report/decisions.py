"""What each method's uncertainty is worth: for referral, for novel inputs, and on images."""

import numpy as np
from matplotlib.figure import Figure

from ppl_compare.posterior.record import PLAIN
from ppl_compare.report import style
from ppl_compare.report.tables import Summary, ranked, title
from ppl_compare.store.run import Run


def _having(summary: Summary, key: str) -> dict[str, Summary]:
    entries = {name: summary["methods"][name] for name in ranked(summary)}
    entries.setdefault(PLAIN, summary.get("baselines", {}).get(PLAIN, {}))
    return {name: entry[key] for name, entry in entries.items() if key in entry}


def risk_coverage(run: Run) -> Figure | None:
    if not (curves := _having(run.summary, "risk_coverage")):
        return None
    figure, ((ax,),) = style.grid(1, 1, 3.6, 6.5)
    for (name, curve), look in zip(curves.items(), style.looks(curves).values(), strict=True):
        ax.plot(curve["coverage"], curve["risk"], ms=4, label=title(name), **look)
    error = "error rate" if run.lead.encoding.labels else "mean absolute error"
    ax.set(xlabel="share of the rows that is kept", ylabel=f"{error} of those", xlim=(0, 1.02))
    ax.set_ylim(bottom=0)
    figure.legend(loc="outside right center")
    return figure


def histograms(run: Run) -> Figure | None:
    if not (found := _having(run.summary, "uncertainty_histogram")):
        return None
    width = min(style.WIDTH, 2 + 3 * len(found))
    figure, (axes,) = style.wrapped(1, len(found), 3.2, width, shared=False)
    for ax, (name, own) in zip(axes, found.items(), strict=True):
        ax.stairs(own["test"], own["edges"], fill=True, color="0.8", label="test rows")
        for (other, shares), colour in zip(own["sets"].items(), style.SET_COLOURS, strict=False):
            ax.stairs(
                shares, own["edges"], color=colour, lw=1.6, label=f" {style.shortened(other)}"
            )
        ax.set_title(title(name), color=style.colour(name), fontweight="bold")
        ax.set_xlabel("predictive entropy" if run.lead.encoding.labels else "predictive sd")
    axes[0].set_ylabel("share of the rows")
    style.legend(figure, style.MOST_COLUMNS)
    return figure


def maps(run: Run) -> Figure | None:
    if (found := run.lead.groups.get("maps")) is None:
        return None
    rows, classes = found.sizes["row"], len(run.lead.encoding.labels)
    figure, axes = style.grid(rows, 4, 0.4 + 1.9 * rows, 8.5)
    for column, (name, values) in zip(axes.T, found.items(), strict=True):
        look = {"cmap": "magma", "vmax": max(float(values.max()), 1e-9)}
        if is_class := name in ("label", "predicted"):
            look = {"cmap": "tab10" if classes <= 10 else "turbo", "vmax": max(classes, 10) - 1}
        for ax, image in zip(column, np.asarray(values), strict=True):
            shown = ax.imshow(image, vmin=0, interpolation="nearest", **look)
            ax.set_axis_off()
        column[0].set_title(str(name).replace("_", " "))
        if not is_class:
            figure.colorbar(shown, ax=column, shrink=0.5)
    return figure
