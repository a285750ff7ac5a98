"""The errors of a provisional reference: many unadjusted chains, pooled though they have not mixed.

Chains 2k and 2k + 1 share a start, and the second takes steps half as long. The draws are the last
half of each chain. Those of the quarter before are kept as the group "earlier", so that the errors
can be measured at any points.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ppl_compare.posterior.floor import by_quantity, standardise, wasserstein
from ppl_compare.posterior.posterior import Posterior

EARLIER = "earlier"
MARGIN = 1.0  # times the floor and the drift; measured by studies/provisional.py
DOUBLINGS = 3  # for which a noise that is falling is taken to go on falling
Distance = Callable[[np.ndarray, np.ndarray], float]  # of draws (chain, draw, ...) from others


class Errors(NamedTuple):
    floor: float
    drift: float

    @property
    def margin(self) -> float:
        """By which a distance must pass its limit, to convict."""
        return MARGIN * (self.floor + self.drift)


@dataclass(frozen=True, eq=False)
class Pooled:
    later: Posterior
    earlier: Posterior
    ranking: np.ndarray  # of the starts, by how well their chains fit the data; the best first
    noise_fall: float  # nats a row gained since the chains were half as long; 0 if within error

    @classmethod
    def of(cls, reference: Posterior) -> Self:
        stored, fits = reference.groups[EARLIER], reference.groups["sample_stats"]
        earlier = {name: stored[name].to_numpy() for name in reference.draws}
        now, before = (
            each["log_likelihood"].to_numpy().reshape(reference.shape[0] // 2, -1).mean(axis=1)
            for each in (fits, stored)
        )
        gain = (now - before) / (stored.attrs["rows"] * reference.likelihood.outputs)
        falling = gain.mean() > 3 * gain.std(ddof=1) / np.sqrt(len(gain))
        fall = float(gain.mean()) if falling else 0.0
        return cls(reference, replace(reference, draws=earlier), np.argsort(-now), fall)

    def errors(self, later: np.ndarray, earlier: np.ndarray, distance: Distance) -> Errors:
        """Of some values at each of the two sets of draws."""
        pairs = later.reshape(-1, 2 * later.shape[1], *later.shape[2:])
        # Pooling weighs a mode by its basin, not its mass, so chains are also split by their fit.
        floor = max(
            distance(*(pairs[group] for group in np.array_split(order, 2)[::-1]))
            for order in (np.arange(len(pairs)), self.ranking)
        )
        # Full steps earlier and half steps later have covered the same time.
        drift = max(distance(earlier, later), distance(earlier[::2], later[1::2]))
        return Errors(floor, drift + DOUBLINGS * self.noise_fall)


def mean_distance(draws: np.ndarray, reference: np.ndarray) -> float:
    """W₂ in the reference's sds, averaged over the quantities that vary."""
    each = wasserstein(*map(by_quantity, standardise(draws, reference)))
    return float(each.mean()) if len(each) else 0.0


def nested_rhat(values: np.ndarray) -> np.ndarray:
    """For (chain, draw, quantity); a pair of chains is a superchain (Margossian et al. 2024)."""
    pairs = values.reshape(-1, 2, *values.shape[1:])
    means = pairs.mean(axis=2)
    within = means.var(axis=1, ddof=1) + pairs.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(all="ignore"):
        return np.sqrt(1 + means.mean(axis=1).var(axis=0, ddof=1) / within.mean(axis=0))
