"""Draws of a model's named sites, from Pyro, NumPyro or ArviZ, as a posterior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.data.tables.table import numbers
from ppl_compare.errors import InputError, listed
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior, shapes_of
from ppl_compare.reference.certificate import mixing_fault


def group_of(given: Any, name: str) -> xr.Dataset | None:
    """Of an InferenceData or a DataTree."""
    if isinstance(given, xr.DataTree):
        return given[name].to_dataset() if name in given.children else None
    return getattr(given, name, None) if type(given).__name__ == "InferenceData" else None


def sites_in(given: Any) -> Mapping | None:
    """Its draws by name, if it has names."""
    if (posterior := group_of(given, "posterior")) is not None:
        return posterior
    if isinstance(given, xr.DataTree):
        return given.to_dataset()
    return given if isinstance(given, Mapping) else None


def of_sites(
    sites: Mapping, like: Posterior | Problem, train: Dataset, record: Record
) -> Posterior:
    """Sites that the model does not have, such as f and a guide's own, are passed over."""
    network, likelihood = like.bound.network, like.likelihood
    if missing := [name for name in network.parameters if name not in sites]:
        raise InputError(
            f"The draws have no site {listed(missing)}, only {listed([*map(str, sites)])}. Sample "
            "the model of pc.Joint(model, result.train), with Predictive's return_sites if need "
            "be; or give draws of f at result.points."
        )
    own = [name for name in (*likelihood.priors, *likelihood.fixed) if name in sites]
    shapes = {name: shape for name, shape in shapes_of(like.bound, sites).items() if name in sites}
    dims = {name: row.dims for name, row in network.parameters.items()}
    found = {n: _site(sites[n], n, shape, dims.get(n, ())) for n, shape in shapes.items()}
    leads = {name: each.shape[: each.ndim - len(shapes[name])] for name, each in found.items()}
    if len(set(leads.values())) > 1:
        counts = listed([f"{name} {lead}" for name, lead in leads.items()])
        raise InputError(f"The sites have different numbers of draws, {counts}; give one fit's.")
    for name in (*own, *(name for name, row in network.parameters.items() if row.positive)):
        if found[name].min() <= 0:
            raise InputError(f"{name} must be positive; give its values, not their logarithms.")
    lead = next(iter(leads.values()))
    draws = {name: each.reshape((1, 1, *lead)[-2:] + shapes[name]) for name, each in found.items()}
    posterior = WeightPosterior(like.bound, like.encoding, draws, record)
    return with_chains_checked(posterior, train.x) if len(lead) == 2 else posterior


def with_chains_checked(posterior: Posterior, train: np.ndarray) -> Posterior:
    """Chains that do not mix in f or in the noise have not converged."""
    if not (fault := _fault_of_chains(posterior, train)):
        return posterior
    status = f"{posterior.record.status} {fault}"
    return replace(posterior, record=replace(posterior.record, converged=False, status=status))


def _fault_of_chains(posterior: Posterior, train: np.ndarray) -> str | None:
    probes = make_probes(posterior.encoding, train, None, posterior.record.seed)
    f = posterior.judged_at(np.concatenate(list(probes.values())))
    if f.shape[1] > 1 and not np.ptp(f, axis=1).any():
        return "Its chains never moved."
    own = [name for name in posterior.likelihood.priors if name in posterior.draws]
    chains = {"f": f, **{name: posterior.draws[name] for name in own}}
    return next(filter(None, (mixing_fault(each, name) for name, each in chains.items())), None)


def _site(given: Any, name: str, shape: tuple[int, ...], dims: tuple[str, ...]) -> np.ndarray:
    """With up to two axes before its own shape."""
    if isinstance(given, xr.DataArray):
        given = given.transpose("chain", "draw", "sample", ..., *dims, missing_dims="ignore")
    values = numbers(given, f"The draws of {name}")
    lead = values.shape[: max(0, values.ndim - len(shape))]
    while lead[-1:] == (1,):  # Pyro's Predictive leaves an axis for the plate
        lead = lead[:-1]
    if values.shape[values.ndim - len(shape) :] != shape or len(lead) > 2 or not values.size:
        own = "".join(f", {size}" for size in shape)
        raise InputError(
            f"{name} has the shape {values.shape}; give (draw{own}) or (chain, draw{own})."
        )
    return values.reshape(lead + shape)
