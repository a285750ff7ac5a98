"""The fewest of a posterior's draws that will do, for serving."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_compare.data.probes import make_probes
from ppl_compare.posterior.floor import TOLERANCE, by_quantity, standardise, wasserstein

FEWEST, GROWTH = 16, 2**0.5  # of the numbers of draws that are tried
OWN_TOLERANCE = TOLERANCE / 2  # from all its draws, where no verdict is at hand


def positions(posterior: Any, count: int) -> np.ndarray:
    """In each chain, of about so many draws in all."""
    chains, draws = posterior.shape
    each = min(math.ceil(count / chains), draws)
    return np.arange(each) * draws // each


def fewest(posterior: Any, suffice: Callable[[np.ndarray], bool]) -> int:
    """By bisection. `suffice` is given their `positions`."""
    total = math.prod(posterior.shape)
    counts = [round(FEWEST * GROWTH**k) for k in range(math.ceil(math.log(total / FEWEST, GROWTH)))]
    index = bisect_left(counts, True, key=lambda count: suffice(positions(posterior, count)))
    return [*counts, total][index]


def usual_count(posterior: Any) -> int:
    """Those that a run found faithful, or else those that stand for all of them in each region."""
    record, train = posterior.record, posterior.train
    if posterior.faithful_draws or record.finite or not train or not posterior.prediction_cost:
        return posterior.faithful_draws or math.prod(posterior.shape)
    regions = make_probes(posterior.encoding, train.x, None, record.seed).values()
    each = (f for x in regions for f in np.moveaxis(posterior.judged_at(x), -1, 0))
    functions = [own for f in each if (own := standardise(f, f)[0]).size]

    def suffice(kept: np.ndarray) -> bool:
        distances = (wasserstein(by_quantity(f[:, kept]), by_quantity(f)) for f in functions)
        return all(each.mean() < OWN_TOLERANCE for each in distances)

    return fewest(posterior, suffice)
