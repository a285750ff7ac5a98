"""Thirteen methods on the published references."""

import pandas as pd
from internals import grid_figures, grid_tables, leaderboard
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """Nine built-in approximations and four from other libraries, on the sixteen published
references, with three seeds. There is a small mark for each problem, and the mean with its 95%
interval. The dashed line is the tolerance. Langevin's defaults were developed on some of these data
sets."""
BY_PROBLEM = """The distance from HMC in the worst region, as a geometric mean over the seeds. It is
blank where a method cannot fit the problem."""


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    logs = leaderboard.by_problem(table)["distance"].rename(columns=plotting.title)
    text = logs.apply("exp").map(lambda value: "" if pd.isna(value) else f"{value:.2f}")
    halves = (text.iloc[:, :7], text.iloc[:, 7:])
    captions = (BY_PROBLEM, "The same, for the other methods.")
    pairs = zip(captions, halves, strict=True)
    each = {caption: half.reset_index() for caption, half in pairs if half.size}
    return dict([leaderboard.ranking(table)]) | each


def draw(table: pd.DataFrame) -> Figure:
    return grid_figures.ranking(grid_tables.finished(table))
