"""CO₂ and solar irradiance, by deep networks."""

import bands
import pandas as pd
from matplotlib.figure import Figure

CAPTION = f"""Extrapolating the Mauna Loa record, and filling five gaps in solar irradiance. The
networks have three hidden layers of 256 units, and stop after 25,200 steps, before they have
learned all the seasons. {bands.BANDS}"""
NAMES = {"dropout": "MC dropout", "weight-averaging": "Weight averaging", "relu": "ReLU"}
PROCESS = "Squared-exponential GP"


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    named = table.replace(NAMES).astype(str)
    label = named["method"] + ", " + named["activation"] + " at " + named["drop_rate"]
    return table.assign(label=label.where(table["method"] != "gp", PROCESS))


def draw(_: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    curves = labelled(curves)
    averaged, sampled = (
        curves.loc[curves["method"] == method, "label"].unique()
        for method in ("weight-averaging", "dropout")
    )
    return bands.figure_of(curves, [averaged[0], PROCESS, *sampled])


def tables(table: pd.DataFrame, _: pd.DataFrame) -> dict[str, pd.DataFrame]:
    note = """A network predicts with the noise of its training residuals. The GP's log-likelihood
    is computed in closed form."""
    return {f"{bands.SCORES} {note}": bands.score_rows(labelled(table))}
