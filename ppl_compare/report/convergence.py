"""Whether each fit was finished: HMC's chains, and the training of the others."""

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from scipy.stats import rankdata

from ppl_compare.posterior.record import REFERENCE
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.report import style
from ppl_compare.report.tables import title
from ppl_compare.store.run import Run

RANK_BINS, MOST_CHAINS = 20, 8


def chains(run: Run) -> Figure | None:
    """Traces and ranks of the slowest output, the log-likelihood, and the noise or scales."""
    if not isinstance(reference := run.posteriors.get(REFERENCE), HMCPosterior):
        return None
    values, quantities = reference.monitored(run.probes)
    names, outputs = [*map(str, quantities)], [str(q) for q in quantities if q.point is not None]
    worst = reference.certificate.worst if reference.certificate else ()
    slowest = [name for name in worst if name in outputs]
    chosen = [*(slowest or outputs)[:1], *names[len(outputs) :][::-1][:3]]
    return traces(values[:: max(1, len(values) // MOST_CHAINS)], names, chosen)


def traces(values: np.ndarray, names: list[str], chosen: list[str]) -> Figure:
    """Of the `chosen` among the named quantities (chain, draw, quantity)."""
    figure, axes = style.grid(
        len(chosen), 2, 0.6 + 1.7 * len(chosen), width_ratios=(3, 2), sharex="col"
    )
    # Shades of the reference's own colour, so that no chain is taken for another method.
    shades = sns.blend_palette(["#9AD0F0", style.colour(REFERENCE), "#00121F"], len(values))
    for (trace, ranks), name in zip(axes, chosen, strict=True):
        draws = values[..., names.index(name)]
        rank = (rankdata(draws).reshape(draws.shape) - 0.5) / draws.size
        for chain, shade in enumerate(shades):
            trace.plot(draws[chain], color=shade, lw=0.5, alpha=0.75)
            counts, edges = np.histogram(rank[chain], RANK_BINS, (0, 1))
            even = draws.shape[1] / RANK_BINS
            ranks.stairs(chain + 0.5 * counts / even, edges, baseline=chain, fill=True, color=shade)
            ranks.axhline(chain + 0.5, color=style.GREY, lw=0.6, ls="--")
        trace.set_title(style.shortened(name, 70), loc="left")
        trace.margins(x=0)
        ranks.set_yticks(np.arange(len(shades)) + 0.25, [f"chain {i}" for i in range(len(shades))])
    axes[-1, 0].set_xlabel("kept draw")
    axes[-1, 1].set_xlabel("rank among all draws")
    return figure


def training(run: Run) -> Figure | None:
    panels = [
        (method, group, posterior)
        for method, posterior in run.posteriors.items()
        for group in ("tuning", "training")
        if group in posterior.groups
    ]
    if not panels:
        return None
    figure, (axes,) = style.wrapped(1, len(panels), 3, min(style.WIDTH, 4.5 * len(panels)), False)
    for ax, (method, group, posterior) in zip(axes, panels, strict=True):
        table = posterior.groups[group].to_dataframe().reset_index()
        look = style.look(method) | {"data": table, "ax": ax}
        if group == "training":
            sns.lineplot(x="step", y="objective", **look)
            ax.set(ylabel="objective, nats a row")
        else:
            x = "drop_rate" if table["drop_rate"].nunique() > 1 else "weight_sd"
            several = x == "drop_rate" and table["weight_sd"].nunique() > 1
            sns.lineplot(x=x, y="log_likelihood", style="weight_sd" if several else None, **look)
            finalists = table[table["finalist"]] if "finalist" in table else table
            best = finalists.loc[finalists["log_likelihood"].idxmax()]
            ax.plot(best[x], best["log_likelihood"], "o", ms=13, mfc="none", color=style.INK)
            ax.set(xlabel=x.replace("_", " "), ylabel="validation log-likelihood")
        ax.ticklabel_format(axis="y", useOffset=False)
        style.log_axis(ax, "x")
        ax.set_title(f"{title(method)}: {group}")
    return figure
