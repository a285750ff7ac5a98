"""A reference's chains as a posterior from which they can go on, and back again.

Until there is a pool, the posterior's draws are the exact chains'. Then they are the pool's, and
the exact chains' move to the group "exact", for a larger budget may still certify them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.methods.sampling import chains, pool
from ppl_compare.methods.sampling.pool import PoolState
from ppl_compare.methods.sampling.search import Mode
from ppl_compare.methods.sampling.state import Kept, State
from ppl_compare.posterior import export
from ppl_compare.posterior.posterior import Groups
from ppl_compare.posterior.record import Record
from ppl_compare.reference.chains import EARLIER, HMCPosterior

REVISION = 2


def posterior_of(
    problem: Problem, record: Record, exact: State, pooled: PoolState | None, seconds: float
) -> HMCPosterior:
    """`seconds` are those that the exact chains have taken."""
    facts = {"problem": problem.fingerprint, "revision": REVISION, "seconds": seconds}
    groups: Groups = {"sampler": exact.checkpoint().assign_attrs(facts)}
    kept = exact.kept if exact.adaptation.warm else exact.later_half()
    if pooled is None:
        return _posterior(problem, record, kept, chains.STATISTICS, groups)
    return of_pool(problem, record, pooled, groups | ({"exact": _dataset(kept)} if kept else {}))


def of_pool(problem: Problem, record: Record, pooled: PoolState, groups: Groups) -> HMCPosterior:
    earlier, later = pooled.halves()
    own = {EARLIER: _dataset(earlier).assign_attrs(rows=problem.rows)}
    found = _posterior(
        problem, record, later, pool.STATISTICS, groups | {"pool": pooled.checkpoint()}
    )
    return replace(found, groups={**own, **found.groups})


def states_of(
    earlier: HMCPosterior, problem: Problem, seed: int, count: int
) -> tuple[State, PoolState | None, float]:
    """What `posterior_of` was given."""
    groups, checkpoint = {**earlier.groups, **earlier.checkpoint}, earlier.checkpoint["sampler"]
    if checkpoint.attrs.get("revision") != REVISION:
        raise InputError(
            "The fit to resume was made by another version of the sampler; start afresh."
        )
    stated = (checkpoint.attrs["problem"], earlier.record.seed, checkpoint.sizes["chain"])
    if stated != (problem.fingerprint, seed, count):
        raise InputError(
            "The fit to resume has another model, data, seed or number of chains; "
            "give the same ones, or start afresh."
        )
    kept, pooled = {**earlier.draws, **_arrays(groups["sample_stats"])}, None
    if EARLIER in groups:
        pooled = PoolState.restored(groups["pool"], _arrays(groups[EARLIER]), kept)
        kept = _arrays(groups.get("exact", {}))
    else:  # 0.1.0 kept neither
        kept.setdefault("energy", np.nan * kept["log_likelihood"])
        kept.setdefault("halvings", 0 * kept["n_steps"])
    seconds = checkpoint.attrs.get("seconds", earlier.record.seconds)
    return State.restored(checkpoint, kept), pooled, float(seconds)


def of_mode(mode: Mode) -> xr.Dataset:
    facts = {"gain": mode.gain, "log_mass": mode.log_mass}
    return xr.Dataset({"z": (("run", "coordinate"), mode.z)}, attrs=facts)


def mode_of(group: xr.Dataset) -> Mode:
    return Mode(group["z"].to_numpy(), float(group.attrs["gain"]), float(group.attrs["log_mass"]))


def is_selected(stored: HMCPosterior) -> bool:
    """0.1.0 began again after each divergence, so what it kept avoids the hard regions."""
    settings, stats = stored.record.settings, stored.groups["sample_stats"]
    restarts = settings.get("restarts_after_divergence")
    return restarts is not None and bool(restarts or (settings["draws"] and stats.diverging.any()))


def _posterior(
    problem: Problem, record: Record, kept: Kept, statistics: tuple[str, ...], groups: Groups
) -> HMCPosterior:
    stats = _dataset({name: kept[name] for name in statistics})
    draws = {name: values for name, values in kept.items() if name not in statistics}
    return HMCPosterior(
        problem.bound, problem.encoding, draws, record, {"sample_stats": stats}, checkpoint=groups
    )


def _dataset(kept: Kept) -> xr.Dataset:
    return export.dataset(kept, lambda name, rank: tuple(f"{name}_{i}" for i in range(rank)))


def _arrays(group: Any) -> Kept:
    return {str(name): values.to_numpy() for name, values in group.items()}
