"""The errors of a provisional reference: many unadjusted chains, pooled though they have not mixed.

Chains 2k and 2k + 1 share a start, and the second takes steps half as long. The draws are the last
half of each chain. Those of the quarter before are kept as the group "earlier", so that the errors
can be measured at any points.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ppl_compare.data.probes import Probes
from ppl_compare.posterior.floor import by_quantity, standardise, wasserstein
from ppl_compare.reference.certificate import Certificate
from ppl_compare.reference.chains import EARLIER, HMCPosterior
from ppl_compare.reference.monitor import places_of

KEPT = 64  # draws of each chain, in the later part and in the earlier
PERIOD = 2 * np.pi  # of a weight that only the prior holds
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


class Pooling(NamedTuple):
    """How a pool's chains fit the data."""

    ranking: np.ndarray  # of the starts; the best first
    noise_fall: float  # nats a row gained since the chains were half as long; 0 if within error

    @classmethod
    def of(cls, pool: HMCPosterior) -> Self:
        earlier = pool.groups[EARLIER]
        now, before = (
            each.reshape(pool.shape[0] // 2, -1).mean(axis=1)
            for each in (pool.log_likelihood, earlier["log_likelihood"].to_numpy())
        )
        gain = (now - before) / (earlier.attrs["rows"] * pool.likelihood.outputs)
        falling = gain.mean() > 3 * gain.std(ddof=1) / np.sqrt(len(gain))
        return cls(np.argsort(-now), float(gain.mean()) if falling else 0.0)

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


def graded(pool: HMCPosterior, exact: Certificate, probes: Probes, tolerance: float) -> Certificate:
    """`exact` is what the exact chains fell short by."""
    chains, draws = pool.shape
    found = Certificate(
        False, exact.failures, chains, draws, exact.quantities, exact.divergences,
        tolerance=tolerance, start=exact.start, left_mode=exact.left_mode,
        missed_mode=exact.missed_mode,
    )  # fmt: skip
    if (before := pool.earlier) is None or before.shape[1] < KEPT:
        return replace(
            found, failures={**exact.failures, "pool": "the budget ended early in pooling"}
        )
    (later, names), (earlier, _) = pool.monitored(probes), before.monitored(probes)
    pooled = Pooling.of(pool)
    errors = [
        pooled.errors(later[..., own], earlier[..., own], mean_distance)
        for own in places_of(names).values()
    ]
    rhat = nested_rhat(later)
    if not errors or not np.isfinite([*np.ravel(errors), *rhat]).all():
        return replace(found, failures={**exact.failures, "pool": "the pooled chains do not move"})
    floor, drift = map(float, np.max(errors, axis=0))
    return replace(
        found,
        provisional=True,
        quantities=len(names),
        worst=tuple(str(names[index]) for index in np.argsort(-rhat, kind="stable")[:5]),
        floor=floor,
        drift_max=drift,
        nested_rhat=float(np.quantile(rhat, 0.95)),
        noise_fall=pooled.noise_fall,
    )


def is_settled(found: Certificate, time: float) -> bool:
    """Whether longer chains would change few verdicts. `time` is their steps × their step size."""
    floor, drift, tolerance = found.floor or 0, found.drift_max or 0, found.tolerance or 0
    # Chains whose steps are tiny do not drift either, until they have had the time to.
    stuck_apart = drift < min(tolerance, floor / 3) and not found.noise_fall and time > PERIOD
    return found.provisional and (floor + drift < tolerance or stuck_apart)
