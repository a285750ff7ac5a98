"""Dropout's exact predictive distribution, as a sum over every mask."""

import itertools
from typing import Any

import numpy as np
from internals import with_masks

import ppl_compare as pc

MOST_DROPPED = 16


def every_mask(dropout: Any) -> tuple[pc.Posterior, np.ndarray]:
    """A posterior with one draw for each mask, and the probability of each."""
    rates, widths = dropout.record.settings["drop_rate"], dropout.network.widths[:-1]
    by_unit = np.repeat(rates, widths)
    if (dropped := int((by_unit > 0).sum())) > MOST_DROPPED:
        raise pc.InputError(
            f"{dropped} units are dropped, and the masks of at most {MOST_DROPPED} can be listed; "
            "use a smaller network."
        )
    masks = np.array(list(itertools.product(*[(1, 0) if rate else (1,) for rate in by_unit])))
    means = dropout.means | {name: values[0, 0] for name, values in dropout.draws.items()}
    listed = with_masks(dropout, means, np.split(masks, np.cumsum(widths)[:-1], axis=1))
    return listed, np.where(masks, 1 - by_unit, by_unit).prod(axis=1)
