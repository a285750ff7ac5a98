"""The UCI benchmark: does a better score go with being nearer the posterior?"""

from collections.abc import Iterator

import look
import pandas as pd
import published
from matplotlib.figure import Figure

from ppl_compare.report import style
from ppl_compare.report.tables import number

CAPTION = f"""Each approximation's test log-likelihood, less HMC's on the same split, against its
distance from HMC at the test rows. There is a mark for each split that has HMC. ρ is the rank
correlation among the methods of a split, averaged over splits; it is negative where the nearer
method scores better. In brackets it leaves out weight averaging, which has no uncertainty about the
function. {look.HOLLOW}"""
METHODS = {
    "hmc": ("HMC", style.colour("hmc"), "o"),
    "meanfield": ("Mean-field VI", style.colour("meanfield"), "^"),
    "dropout": ("MC dropout", style.colour("dropout"), "s"),
    "dropout-tuned": ("MC dropout, tuned freely", "#E69F00", "D"),
    "weight-averaging": ("Weight averaging", style.INK, "X"),
}
NOTE = (
    "Means over splits, with standard errors. Distance is from HMC in the worst region, on the "
    "splits that have HMC, certified or not; HMC's own is the floor. Done counts certified splits "
    "for HMC, and converged ones for the rest. HMC and VI learn a prior scale for each layer; "
    "dropout chooses one for all layers, among four, on validation rows. "
    "Rows marked published are from: "
    + "; ".join(f"{name}: {source}" for name, source in published.SOURCES.items())
    + "."
)
SHARED = "The same, on only the splits that all the methods share, where those are fewer."


def draw(table: pd.DataFrame) -> Figure:
    reference = table.query("method == 'hmc'")[["dataset", "split", "log_likelihood"]]
    cells = table.query("method != 'hmc'").merge(
        reference, on=["dataset", "split"], suffixes=("", "_hmc")
    )
    cells["gain"] = cells["log_likelihood"] - cells["log_likelihood_hmc"]
    groups = list(cells.groupby("dataset"))
    rows = -(-len(groups) // 3)
    figure, axes = style.grid(rows, 3, 0.7 + 1.7 * rows, look.PAGE)
    for ax, (name, own) in zip(axes.flat, groups, strict=False):
        for method, each in own.groupby("method"):
            label, colour, marker = METHODS[method]
            faces = ["white" if doubt else colour for doubt in look.doubtful(each)]
            marks = {"marker": marker, "edgecolors": colour, "facecolors": faces, "label": label}
            ax.scatter(each["distance_test"], each["gain"], 10, lw=0.7, **marks)
        sampled = own[own["method"] != "weight-averaging"]
        title = f"{name}, ρ = {_correlation(own):.2f} ({_correlation(sampled):.2f})"
        ax.set_title(title.replace("-", "−"))
        ax.axhline(0, color=style.colour("hmc"), lw=0.8)
        style.log_axis(ax, "x")
    for ax in axes.flat[len(groups) :]:
        ax.set_axis_off()
    for ax in axes.flat[max(len(groups) - 3, 0) : len(groups)]:
        ax.set_xlabel(look.DISTANCE)
    figure.supylabel("test log-likelihood less HMC's, nats", size=8)
    look.legend(figure, 4)
    return figure


def _correlation(cells: pd.DataFrame) -> float:
    ranks = cells.groupby("split")[["distance_test", "gain"]].corr("spearman")
    return float(ranks.xs("gain", level=1)["distance_test"].mean())


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    with_hmc = table[
        table.groupby(["dataset", "split"])["method"]
        .transform(lambda m: "hmc" in {*m})
        .astype(bool)
    ]
    fewer = (
        with_hmc.groupby("dataset").size()
        < table.groupby("dataset").size()[with_hmc["dataset"].unique()].sort_index()
    )
    frames = {NOTE: pd.DataFrame([*_rows(table, cite=True)])}
    if fewer.any():
        frames[SHARED] = pd.DataFrame(
            [*_rows(with_hmc[with_hmc["dataset"].map(fewer)], cite=False)]
        )
    return frames


def _rows(table: pd.DataFrame, cite: bool) -> Iterator[dict[str, str]]:
    names = {*table["dataset"], *(published.UCI if cite else ())}
    for name in sorted(names):
        own = table[table["dataset"] == name]
        rows = [
            {"method": label, **_measured(cells)}
            for method, (label, *_) in METHODS.items()
            if len(cells := own[own["method"] == method])
        ] or [{"method": "not run"}]
        for source, (rmse, score, *error) in zip(
            published.SOURCES, published.UCI.get(name, ()) * cite, strict=False
        ):
            shown = f"{score:.2f}" + "".join(f" ± {each:.2f}" for each in error)
            rows.append(
                {
                    "method": f"published: {source}",
                    "RMSE": f"{rmse:.{4 if 0 < rmse < 0.005 else 2}f}",
                    "log-lik.": shown,
                }
            )
        yield from ({"data": name * (index == 0), **row} for index, row in enumerate(rows))


def _measured(cells: pd.DataFrame) -> dict[str, str]:
    size = cells["rmse"].mean()
    return {
        "splits": str(len(cells)),
        "done": str(int(cells["converged"].sum())),
        "RMSE": look.spread(cells["rmse"], 2 if size > 0.3 else 3 if size > 0.03 else 5),
        "log-lik.": look.spread(cells["log_likelihood"]),
        "95% coverage": f"{cells['coverage'].mean():.2f}",
        "CPU s": number(float(cells["cpu_seconds"].mean()), 2),
        "distance": look.spread(cells["distance"]),
    }
