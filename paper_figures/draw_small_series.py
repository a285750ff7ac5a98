"""CO₂ and solar irradiance, beside HMC."""

import bands
import pandas as pd
from matplotlib.figure import Figure

from ppl_compare import plotting

CAPTION = f"""The three methods on one layer of 50 units, with the default prior and a learned
noise. Dropout's rate is tuned. {bands.BANDS}"""


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    activation = table["activation"].replace("relu", "ReLU")
    return table.assign(label=table["method"].map(plotting.title) + ", " + activation)


def draw(_: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    curves = labelled(curves)
    return bands.figure_of(curves, curves["label"].unique())


def tables(table: pd.DataFrame, _: pd.DataFrame) -> dict[str, pd.DataFrame]:
    references = table.query("method == 'hmc'")["certified"]
    note = (
        "Distance is from HMC at the test rows, and HMC's own is the floor. "
        f"{references.sum()} of the {len(references)} references are certified."
    )
    return {f"{bands.SCORES} {note}": bands.score_rows(labelled(table), distance="distance")}
