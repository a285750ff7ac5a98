"""Error rates of the verdicts."""

import look
import numpy as np
import pandas as pd
from faults import OF_DEPENDENCE
from internals import GREY, INK, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The verdicts on true draws that were spoilt by a known amount, against the size of the
error in multiples of its limit. Each mark is a case, jittered vertically. The lines are at 1 and
1.5 times the limit. The left panel omits faults in the dependence between points."""
BY_SIZE = """The verdicts on {cases:,} sets of draws, against {references} references. The size of
an error is in multiples of its limit. Each cell counts faithful / inconclusive / unfaithful."""
BY_FAULT = """The same cases by their fault, at all its sizes. Some faults leave the predictions
right, and a wrong noise leaves the functions right."""
WORDS = ("faithful", "inconclusive", "unfaithful")
VERDICTS = {
    "functions": ("verdict", "size"),
    "predictions": ("predictive_verdict", "predictive_size"),
}
BANDS = {"under 0.5": 0.5, "0.5 to 1": 1, "1 to 1.5": 1.5, "1.5 or more": np.inf}
DEPENDENCE = "wrong dependence"


def counts(words: pd.Series) -> str:
    return " / ".join(str((words == word).sum()) for word in WORDS) if len(words) else ""


def kinds(table: pd.DataFrame, size: str) -> pd.Series:
    """True draws by their name, and the others by the size of their error."""
    bands = pd.cut(table[size], [0, *BANDS.values()], right=False, labels=[*BANDS]).astype(object)
    if size == "size":
        bands = bands.mask(table["fault"].isin(OF_DEPENDENCE), DEPENDENCE)
    return bands.fillna(table["fault"])


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    true = table.loc[table["size"].isna(), "fault"].unique()
    by_size = [
        {"draws, or size of error": kind}
        | {
            name: counts(table.loc[kinds(table, size) == kind, verdict])
            for name, (verdict, size) in VERDICTS.items()
        }
        for kind in (*true, *BANDS, DEPENDENCE)
    ]
    by_fault = [
        {"fault": fault} | {name: counts(own[verdict]) for name, (verdict, _) in VERDICTS.items()}
        for fault, own in table.dropna(subset="size").groupby("fault", sort=False)
    ]
    references = table.groupby(["posterior", "seed"]).ngroups
    caption = BY_SIZE.format(cases=len(table), references=references)
    return {caption: pd.DataFrame(by_size), BY_FAULT: pd.DataFrame(by_fault)}


def draw(table: pd.DataFrame) -> Figure:
    figure, (axes,) = grid(1, len(VERDICTS), 2, look.PAGE, sharex=True, sharey=True)
    rng = np.random.default_rng(0)
    for ax, (title, (verdict, size)) in zip(axes, VERDICTS.items(), strict=True):
        shown = table[table[size].notna() & (kinds(table, size) != DEPENDENCE)]
        heights = shown[verdict].map(WORDS.index) + rng.uniform(-0.3, 0.3, len(shown))
        ax.scatter(shown[size].clip(0, 4), heights, 4, plotting.colour("hmc"), alpha=0.5, lw=0)
        ax.axvline(1, color=GREY, lw=0.8, ls="--")
        ax.axvline(1.5, color=INK, lw=0.8, ls="--")
        ax.set(title=title, xlabel="error / limit, cut off at 4")
    axes[0].set_yticks(range(len(WORDS)), WORDS)
    return figure
