"""Where dropout's error comes from."""

from collections.abc import Iterator

import look
import pandas as pd
from internals import grid, log_axis
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""The distance from HMC in the worst region, for a network of 50 ReLUs, with a mark for
each of three seeds. In the best case, M and the drop rates are fitted directly to the draws of f
from half of HMC's chains, and judged against the other half. It is the best of four restarts; the
worst restart shows how much is due to optimisation. The floor is {look.FLOOR}. {look.HOLLOW}"""


def steps(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each row of the figure: its label, whose colour it has, and a cell for each seed."""

    def pick(pattern: str, end: str = "idxmin") -> pd.DataFrame:
        cells = table[table["method"].str.fullmatch(pattern)]
        return cells.loc[cells.groupby("seed")["distance"].agg(end)]

    yield "dropout, tuned", "dropout", pick("dropout")
    yield "dropout, best rate in hindsight", "dropout", pick("dropout at .*")
    yield "mixture, on its true ELBO", "mixture", pick("mixture")
    yield "best case, worst restart", "best", pick("best case", "idxmax")
    yield "best case", "best", (best := pick("best case"))
    yield "best case, at moved points", "best", best.assign(distance=best["distance_elsewhere"])
    yield "best case, inputs dropped too", "best", pick("best case with inputs")
    yield "floor", "hmc", pick("hmc")


def draw(table: pd.DataFrame) -> Figure:
    groups = list(table.groupby("dataset", sort=False))
    figure, (axes,) = grid(1, len(groups), 2.5, look.PAGE, sharex=True, sharey=True)
    for ax, (name, cells) in zip(axes, groups, strict=True):
        rows = list(steps(cells))
        for row, (_, method, found) in enumerate(rows):
            marks = {"color": plotting.colour(method), "marker": plotting.marker(method)}
            if len(found):
                look.each_seed(ax, found["distance"], row, look.doubtful(found), **marks)
        look.tolerance(ax.axvline)
        ax.set_yticks(range(len(rows)), [label for label, *_ in rows])
        ax.set(title=name, ylim=(len(rows) - 0.5, -0.5))
    for ax in axes:
        log_axis(ax, "x")
    figure.supxlabel(f"{look.DISTANCE} (dashed: the tolerance)", size=8)
    return figure
