"""What a pool of chains has earned: a provisional grade with its errors, or none."""

from dataclasses import replace

import numpy as np

from ppl_compare.data.probes import Probes
from ppl_compare.posterior.certificate import Certificate, places_of
from ppl_compare.posterior.monitor import monitored
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.provisional import EARLIER, Pooled, mean_distance, nested_rhat

KEPT = 64  # draws of each chain, in the later part and in the earlier
PERIOD = 2 * np.pi  # of a weight that only the prior holds


def graded(pool: Posterior, exact: Certificate, probes: Probes, tolerance: float) -> Certificate:
    """`exact` is what the exact chains fell short by."""
    chains, draws = pool.shape
    found = Certificate(
        False, exact.failures, chains, draws, exact.quantities, exact.divergences,
        tolerance=tolerance, start=exact.start, left_mode=exact.left_mode,
        missed_mode=exact.missed_mode,
    )  # fmt: skip
    if pool.groups[EARLIER].sizes["draw"] < KEPT:
        return replace(found, failures=(*exact.failures, "the budget ended early in pooling"))
    pooled = Pooled.of(pool)
    (later, names), (earlier, _) = (
        monitored(pool.bound, pool.encoding, each.draws, group["log_likelihood"].to_numpy(), probes)
        for each, group in (
            (pool, pool.groups["sample_stats"]),
            (pooled.earlier, pool.groups[EARLIER]),
        )
    )
    errors = [
        pooled.errors(later[..., own], earlier[..., own], mean_distance)
        for own in places_of(names).values()
    ]
    rhat = nested_rhat(later)
    if not errors or not np.isfinite([*np.ravel(errors), *rhat]).all():
        return replace(found, failures=(*exact.failures, "the pooled chains do not move"))
    floor, drift = map(float, np.max(errors, axis=0))
    return replace(
        found,
        provisional=True,
        quantities=len(names),
        worst=tuple(names[index] for index in np.argsort(-rhat, kind="stable")[:5]),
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
