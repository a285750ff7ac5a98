"""False verdicts on the uses, and failures of the referral bound."""

import look
import pandas as pd
from internals import GREY, grid
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = """The share of trials with a false "helps" or "hurts", for the worst of three uses; and
the share in which a referral threshold's true risk is above the promised 5%. The line is at 5%."""
TABLE = "Verdicts on 600 test rows and 200 novel ones; and thresholds from 2,000 held-out rows."


def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    text = table.drop(columns="kept").convert_dtypes().astype("string").fillna("")
    return {TABLE: text.assign(kept=table["kept"].map("{:.0%}".format, "ignore").fillna(""))}


def draw(table: pd.DataFrame) -> Figure:
    shares = (table["false"] / table["trials"]).groupby(table["control"], sort=False).max()
    figure, ((ax,),) = grid(1, 1, 2.4, look.COLUMN)
    ax.plot(shares, range(len(shares)), "o", color=plotting.colour("hmc"), clip_on=False)
    ax.axvline(0.05, color=GREY, lw=0.8, ls="--")
    ax.set_yticks(range(len(shares)), [*shares.index])
    ax.set(xlabel="share false", xlim=(0, None), ylim=(len(shares) - 0.5, -0.5))
    return figure
