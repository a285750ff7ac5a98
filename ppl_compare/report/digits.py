"""Predictions, rounded to the digits that Monte Carlo error leaves."""

import numpy as np
import pandas as pd

from ppl_compare.posterior.posterior import Posterior

DIGITS = 3  # of an sd, which a few thousand draws give to about 1%
MOST_DIGITS = 7  # of a mean, in predictive sds: the networks work in single precision


def rounded(table: pd.DataFrame, posterior: Posterior) -> pd.DataFrame:
    """A table from `predict`."""
    floats, targets = table.select_dtypes(float), posterior.encoding.targets
    places = {name: _places(column, DIGITS) for name, column in floats.items()}
    if posterior.encoding.labels:
        for name, p in floats.filter(regex="^p_").items():
            places[name] = _places(np.minimum(p, 1 - p), DIGITS + 1)
    else:
        positive = not posterior.likelihood.is_signed()
        for suffix in [f"_{name}" for name in targets] if targets[1:] else [""]:
            usual, function_sd = places[f"predictive_sd{suffix}"], table[f"function_sd{suffix}"]
            finer = _places(function_sd, DIGITS - 1).clip(usual, usual + MOST_DIGITS - DIGITS)
            for name, own in {"mean": finer, "lower": usual, "upper": usual}.items():
                # A positive value, however small beside the sd, must not become 0.
                if (name := name + suffix) in places:
                    places[name] = np.maximum(own, places[name] - 1) if positive else own
    return table.assign(
        **{
            str(name): [*map(round, table[name].tolist(), own.tolist())]
            for name, own in places.items()
        }
    )


def _places(values: pd.Series, digits: int) -> np.ndarray:
    """The decimal places that give so many significant digits."""
    sizes = np.abs(values.to_numpy())
    return digits - 1 - np.floor(np.log10(np.where(sizes > 0, sizes, 1))).astype(int)
