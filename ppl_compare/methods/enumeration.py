"""Dropout's exact predictive distribution, as a sum over every mask."""

import itertools
from dataclasses import replace

import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.methods.dropout import means
from ppl_compare.posterior.posterior import Posterior

MOST_DROPPED = 16


def every_mask(dropout: Posterior) -> tuple[Posterior, np.ndarray]:
    """A posterior with one draw for each mask, and the probability of each."""
    rates, widths = dropout.record.settings["drop_rate"], dropout.network.widths[:-1]
    by_unit = np.repeat(rates, widths)
    if (dropped := int((by_unit > 0).sum())) > MOST_DROPPED:
        raise InputError(
            f"{dropped} units are dropped, and the masks of at most {MOST_DROPPED} can be listed; "
            "use a smaller network."
        )
    masks = np.array(list(itertools.product(*[(1, 0) if rate else (1,) for rate in by_unit])))
    draws = {name: whole.repeat(len(masks), axis=1) for name, whole in means(dropout).items()}
    for layer, mask in enumerate(np.split(masks, np.cumsum(widths)[:-1], axis=1)):
        draws[f"w{layer}"] = draws[f"w{layer}"] * mask[..., None]
    return replace(dropout, draws=draws), np.where(masks, 1 - by_unit, by_unit).prod(axis=1)
