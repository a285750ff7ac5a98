"""False convictions by a provisional reference."""

import look
import numpy as np
import pandas as pd
from internals import GREY, MARGIN, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The share of cases that a provisional reference would convict on their functions,
against the margin in multiples of its floor plus its drift. The line marks the margin that is used.
A case is one method, judged by one pool of chains at one length."""
TABLE = """Cases that a provisional reference calls unfaithful, out of those that the certified
reference does and does not."""
VERDICTS = {"functions": "verdict", "predictions": "predictive_verdict"}


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def convicted(cases: pd.DataFrame, verdict: str, guilty: bool) -> str:
        own = cases.loc[(cases[f"certified_{verdict}"] == "unfaithful") == guilty, verdict]
        return f"{(own == 'unfaithful').sum()} of {len(own)}"

    groups = table.groupby(table["dataset"] + ", " + table["model"], sort=False)
    rows = [
        {"problem": problem}
        | {
            f"{name}, {'rightly' if guilty else 'falsely'}": convicted(cases, verdict, guilty)
            for name, verdict in VERDICTS.items()
            for guilty in (False, True)
        }
        for problem, cases in [*groups, ("all", table)]
    ]
    return {TABLE: pd.DataFrame(rows)}


def draw(table: pd.DataFrame) -> Figure:
    figure, ((ax,),) = grid(1, 1, 2.2, look.COLUMN)
    margins, guilty = np.linspace(0, 3, 121), table["certified_verdict"] == "unfaithful"
    for label, own, method in (("rightly", guilty, "hmc"), ("falsely", ~guilty, "dropout")):
        needed = table.loc[own, "margin_to_convict"].to_numpy()[:, None]
        shares = (needed > margins).sum(axis=0) / max(len(needed), 1)
        ax.plot(margins, shares, color=plotting.colour(method), label=label)
    ax.axvline(MARGIN, color=GREY, lw=0.8, ls="--")
    ax.set(xlabel="margin", ylabel="share convicted")
    ax.legend()
    return figure
