"""Finding the fits and runs of formats 1 and 2, whose keys were hashed otherwise.

Their keys for HMC and for a run hashed probe points: format 1's are no longer made, and the last
bits of format 2's depend on the processor. So the contents must tell.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import USUAL_REGIONS, Probes
from ppl_compare.errors import InputError
from ppl_compare.methods.plan import Plan
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK, REFERENCE
from ppl_compare.store import keys
from ppl_compare.store.files import DAMAGE
from ppl_compare.store.posteriors import read_posterior
from ppl_compare.store.run import read_rows


def key_of(plan: Plan) -> str:
    """Format 1 left out how new rows are read, and gave a large network fewer draws of dropout."""
    network = plan.problem.network
    if plan.name == "dropout" and plan.options.draws == usual_draws(network):
        plan = replace(plan, options=replace(plan.options, draws=network.affordable_draws))
    return keys.key_of_draws(plan)


def holds_chains_of(path: Path, plan: Plan) -> bool:
    if plan.name == REFERENCE:
        with suppress(*DAMAGE):
            version, *ours, draws = _chains(path.absolute(), path.stat().st_mtime_ns)
            wanted = [
                plan.problem.fingerprint,
                plan.method.revision,
                plan.seed,
                plan.options.chains,
            ]
            return version < 3 and ours == wanted and draws <= (plan.options.draws or draws)
    return False


@cache  # a grid may ask about each of its references for each of the others
def _chains(path: Path, _modified: int) -> tuple:
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        stored, sampler = json.loads(tree.attrs["ppl_compare"]), tree["sampler"].to_dataset()
    seed, settings = stored["record"]["seed"], stored["record"]["settings"]
    made = stored["format"], sampler.attrs["problem"], sampler.attrs["revision"], seed
    return *made, sampler.sizes["chain"], settings["draws"]


def holds_run(
    folder: Path,
    plans: Mapping[str, Plan],
    test: Dataset | None,
    probes: Probes,
    tolerance: float,
    network: Posterior | None,
) -> bool:
    """Whether it is the run of this command, which audits any `network`."""
    with suppress(InputError, *DAMAGE):
        summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        methods, names = summary["methods"], {*plans, *[NETWORK] * bool(network)}
        if (
            summary["format"] > 2
            or not plans
            or (summary["tolerance"], {*methods}) != (tolerance, names)
        ):
            return False
        encoding = next(iter(plans.values())).problem.encoding
        _, rows, points = read_rows(folder / "data.nc", summary["run"], encoding)
        ours, theirs = (
            [] if each is None else [encoding.blanked(each.x), encoding.observed(each.y)]
            for each in (test, rows)
        )
        if summary["format"] == 2:
            ours += map(encoding.blanked, probes.values())
            theirs += map(encoding.blanked, points.values())
        if network:
            stored = read_posterior(folder / f"{NETWORK}.nc")
            f, before = (each.at(points["train"]) for each in (network, stored))
            if not np.allclose(f, before, 1e-4, 1e-4 * f.std()):
                return False
        return (
            {*points} <= {*USUAL_REGIONS}
            and all(
                np.allclose(*pair, 1e-9, 1e-12, True) for pair in zip(ours, theirs, strict=True)
            )
            and all(
                methods[name]["key"] in (key_of(plan), keys.key_of(plan))
                or holds_chains_of(folder / "hmc.nc", plan)
                for name, plan in plans.items()
            )
        )
    return False


def adopted(stored: Posterior, plan: Plan) -> Posterior:
    """The fit, as this plan would have made it."""
    if isinstance(stored, MaskPosterior):
        stored = stored.with_draws(plan.options.draws)
    return replace(stored, encoding=plan.problem.encoding)
