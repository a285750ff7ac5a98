"""Finding the fits and runs of format 1, whose keys were hashed otherwise."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.methods.plan import Plan
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.files import DAMAGE
from ppl_compare.store.keys import key_of_draws
from ppl_compare.store.run import read_rows


def key_of(plan: Plan) -> str:
    """It left out how new rows are read, and gave a large network fewer draws of dropout."""
    network = plan.problem.network
    if plan.name == "dropout" and plan.options.draws == usual_draws(network):
        plan = replace(plan, options=replace(plan.options, draws=network.affordable_draws))
    return key_of_draws(plan)


def holds_chains_of(path: Path, plan: Plan) -> bool:
    """Its key for HMC hashed probe points that are no longer made, so the contents must tell."""
    if plan.name == REFERENCE:
        with suppress(*DAMAGE):
            *ours, draws = _chains(path.absolute(), path.stat().st_mtime_ns)
            wanted = [
                plan.problem.fingerprint,
                plan.method.revision,
                plan.seed,
                plan.options.chains,
            ]
            return ours == [1, *wanted] and draws <= (plan.options.draws or draws)
    return False


@cache  # a grid may ask about each of its references for each of the others
def _chains(path: Path, _modified: int) -> tuple:
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        stored, sampler = json.loads(tree.attrs["ppl_compare"]), tree["sampler"].attrs
    seed, settings = stored["record"]["seed"], stored["record"]["settings"]
    made = stored["format"], sampler["problem"], sampler["revision"], seed
    return *made, settings["chains"], settings["draws"]


def holds_run(
    folder: Path, plans: Mapping[str, Plan], test: Dataset | None, tolerance: float
) -> bool:
    """Whether it is the run of this command. Its identity, too, hashed those probe points."""
    with suppress(*DAMAGE):
        summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        methods = summary["methods"]
        if (summary["format"], summary["tolerance"], {*methods}) != (1, tolerance, {*plans}):
            return False
        encoding = next(iter(plans.values())).problem.encoding
        _, theirs, probes = read_rows(folder / "data.nc", summary["run"], encoding)
        ours, stored = (
            [] if each is None else [encoding.blanked(each.x), encoding.observed(each.y)]
            for each in (test, theirs)
        )
        return (
            {*probes} <= {"train", "test", "between", "beyond"}
            and all(
                np.array_equal(*pair, equal_nan=True) for pair in zip(ours, stored, strict=True)
            )
            and all(
                methods[name]["key"] == key_of(plan) or holds_chains_of(folder / "hmc.nc", plan)
                for name, plan in plans.items()
            )
        )
    return False


def adopted(stored: Posterior, plan: Plan) -> Posterior:
    """The fit, as this plan would have made it."""
    if isinstance(stored, MaskPosterior):
        stored = stored.with_draws(plan.options.draws)
    return replace(stored, encoding=plan.problem.encoding)
