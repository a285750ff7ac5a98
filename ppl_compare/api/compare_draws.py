"""Draws from a model that is the user's own, in any library."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ppl_compare.checks.fidelity.check import Fidelity
from ppl_compare.checks.judge import Setting, judge
from ppl_compare.data.tables.table import numbers
from ppl_compare.errors import InputError, listed, require_count, require_positive
from ppl_compare.methods.sites import group_of, sites_in
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.reference.certificate import MIN_CHAINS, MIN_DRAWS, mixing_fault
from ppl_compare.reference.copies import copied_chains
from ppl_compare.reference.graded import GradedDraws
from ppl_compare.report.summary import of_draws, of_reference, plain
from ppl_compare.store import files
from ppl_compare.store.folder import DRAWS, SUMMARY, Folder
from ppl_compare.store.keys import digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_QUANTITIES = 2_000  # points × outputs
GROUPS = ("posterior", "posterior_predictive", "predictions")


@dataclass(frozen=True, repr=False, eq=False)
class DrawComparison:
    """What `compare_draws` returns. Draws are (chain, draw, point, output)."""

    summary: dict[str, Any]
    reference: np.ndarray
    approximations: Mapping[str, np.ndarray]

    def plot(self) -> dict[str, "Figure"]:
        """The report's figures by name. pyplot does not manage them; save one with `savefig`."""
        from ppl_compare.report import draws

        return draws.figures(self.summary, self.reference, self.approximations)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write summary.json, the figures and report.html; return the last's path.

        Args:
            folder: it is made if need be. A file that this method did not write is never replaced.
            overwrite: whether to replace a comparison of other draws.
        """
        from ppl_compare.report import draws

        target = Folder(Path(folder))
        with target.claimed(), target.replacing() as new:
            target.require_room(DRAWS, None if overwrite else self.summary["run"])
            new.write({SUMMARY: json.dumps(self.summary, indent=2).encode()})
            new.write(draws.contents(self.summary, self.plot()))
        return target.report

    def __repr__(self) -> str:
        methods = self.summary["methods"].items()
        lines = (f"{name}: {entry['verdict']}. {entry['reason']}" for name, entry in methods)
        return "\n".join([self.summary["reference"]["status"], *lines])


@default_errstate
def compare_draws(
    reference: Any,
    approximations: Mapping[str, Any],
    *,
    var_name: str = "f",
    tolerance: float = TOLERANCE,
    seed: int = 0,
) -> DrawComparison:
    """Certify a sampler's chains of a function's values, and judge other draws of the same values.

    Args:
        reference: an ArviZ object, a dict of sites, or an array (chain, draw, point[, output]).
        approximations: by name, the same; each may be one chain, or have no axis for chains.
        var_name: the variable to take from an ArviZ object or a dict.
        tolerance: as for `compare`.
        seed: for the directions and the resampling of the verdict.
    """
    tolerance, seed = require_positive("tolerance", tolerance), require_count("seed", seed, 0)
    if not isinstance(approximations, Mapping) or not all(
        isinstance(name, str) and name for name in approximations
    ):
        raise InputError('Give the approximations by name, as in {"svi": draws}.')
    given = _variable(reference, var_name, "The reference")
    chains = numbers(given, "The reference's draws").astype(float)
    if chains.ndim < 3 and not isinstance(given, xr.DataArray):
        chains = chains[None]  # (draw, point), which is refused for its one chain
    shape = chains.shape[2:]
    if (
        not 2 <= chains.ndim <= 4
        or not chains.size
        or len(chains) < 2
        or chains.shape[1] < MIN_DRAWS
    ):
        raise InputError(
            f"The reference has the shape {np.shape(given)}; give (chain, draw, point[, output]) "
            f"with at least {MIN_CHAINS} long chains, as from get_samples(group_by_chain=True)."
        )
    if (count := chains[0, 0].size) > MOST_QUANTITIES:
        raise InputError(
            f"A draw has {count:,} values, above the limit of {MOST_QUANTITIES:,}; keep fewer."
        )
    chains = chains.reshape(*chains.shape[:2], *(*shape, 1, 1)[:2])
    if (pair := copied_chains(chains.reshape(*chains.shape[:2], -1))) is not None:
        which = (
            "chain {} repeats itself"
            if pair[0] == pair[1]
            else "chains {} and {} repeat one another"
        )
        raise InputError(
            f"The reference's {which.format(*pair)}, or nearly so, and no diagnostic can be "
            "trusted then; run each chain from its own start, with its own seed."
        )
    others = {
        name: _like(_variable(each, var_name, name), given, shape, name)
        for name, each in approximations.items()
    }
    outputs = given[given.dims[3]].values if hasattr(given, "dims") and len(shape) > 1 else None
    labels = range(chains.shape[3]) if outputs is None else outputs
    names = [f"{var_name}[{label}]" for label in labels] if len(labels) > 1 else [var_name]
    stats = group_of(reference, "sample_stats")
    divergences = int(stats["diverging"].sum()) if stats and "diverging" in stats else None
    fidelity = Fidelity(GradedDraws.certify(chains, names, divergences, tolerance), tolerance, seed)
    methods = {}
    for name, f in others.items():
        fault = mixing_fault(f, "f") if len(f) > 1 else None
        draws = replace(fidelity.reference.draws, f=f, unconverged=fault or "")
        found = judge(draws, Setting(fidelity, tolerance))["functions"]
        methods[name] = of_draws(found) | {"draws": len(f) * f.shape[1]}
    summary = {
        "format": files.FORMAT,
        "kind": DRAWS,
        "run": digest(names, tolerance, seed, [*others], [chains, *others.values()]),
        "functions": names,
        "points": chains.shape[2],
        "tolerance": tolerance,
        "seed": seed,
        "reference": of_reference(fidelity.of_reference()),
        "methods": methods,
    }
    return DrawComparison(plain(summary), chains, others)


def _variable(given: Any, name: str, whose: str) -> Any:
    groups = [group_of(given, group) for group in GROUPS] + [sites_in(given)]
    if holders := [group for group in groups if group is not None]:
        given = next((group[name] for group in holders if name in group), None)
    if holders and given is None:
        raise InputError(
            f"{whose} has no variable {name!r}, only {listed([*map(str, holders[0])])}; record "
            "the function's values as a deterministic site, and name it with var_name."
        )
    if isinstance(given, xr.DataArray):
        return given.transpose("chain", "draw", "sample", ..., missing_dims="ignore")
    return given


def _like(given: Any, reference: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """(chain, draw, point, output), with labelled points and outputs in the reference's order."""
    if isinstance(given, xr.DataArray) and isinstance(reference, xr.DataArray):
        shared = [dim for dim in reference.dims[2:] if dim in given.dims]
        given = given.transpose(..., *shared) if len(shared) == len(shape) else given
        for dim in (dim for dim in shared if dim in given.indexes and dim in reference.indexes):
            ours, theirs = reference.indexes[dim], given.indexes[dim]
            if not ours.equals(theirs):
                if not theirs.is_unique or set(ours) != set(theirs):
                    raise InputError(f"{name} has other labels on {dim!r} than the reference has.")
                given = given.sel({dim: ours})
    values = numbers(given, f"The draws of {name}").astype(float)
    full = (*shape, 1, 1)[:2]
    for own in (shape, full, full[:1]) if full[1] == 1 else (shape,):
        lead = values.shape[: values.ndim - len(own)]
        if len(lead) in (1, 2) and values.shape[len(lead) :] == own and values.size:
            # Pyro's Predictive gives (draw, 1, point).
            return values.reshape(lead[0] if lead[1:] > (1,) else 1, -1, *full)
    raise InputError(
        f"{name} has the shape {values.shape}; give draws at the reference's points, "
        f"({', '.join(map(str, ('chain', 'draw', *shape)))})."
    )
