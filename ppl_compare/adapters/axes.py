"""Which axis is which, in an array that another library made."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.data.schema import positions
from ppl_compare.data.tables.table import numbers
from ppl_compare.errors import InputError, listed

AXES = ("chain", "draw", "point", "output")
ROLES = {name: name for name in AXES} | {
    "sample": "draw", "member": "draw", "row": "point", "class": "output", "target": "output",
}  # fmt: skip


def how_to_label(outputs: Sequence[str]) -> str:
    dims, coords = AXES[1 : 3 + (len(outputs) > 1)], ', coords={"output": names}'
    return (
        f"label it, as in xarray.DataArray(values, dims={[*dims]}{coords * (len(outputs) > 1)}), "
        "with the dims in the order of your axes"
    ).replace("'", '"')


def is_labelled(given: Any) -> bool:
    return isinstance(given, xr.DataArray) and any(map(role_of, given.dims))


def labelled(given: xr.DataArray, points: int, outputs: Sequence[str], what: str) -> xr.DataArray:
    """With the dims `AXES`, its points in order, and any names of its outputs spelled as ours."""
    roles = {dim: role_of(dim) for dim in given.dims}
    for dim in [dim for dim, role in roles.items() if not role]:
        # ArviZ numbers the dims that a model does not name, as in f_dim_0.
        size, free = given.sizes[dim], {*AXES[2:]} - {*roles.values()}
        fits = free & {"point" if size == points else "output"}
        if size == points == len(outputs) and len(free) > 1:
            fits = {"output"} if _names(given, dim, outputs) else set()
        roles[dim] = next(iter(fits), None)
    if None in roles.values() or len({*roles.values()}) < len(roles):
        raise InputError(
            f"{what} have the dims {dict(given.sizes)}; name each one of {listed(AXES)}."
        )
    found = xr.DataArray(numbers(given, what), dims=[*roles.values()])
    for dim, role in roles.items():
        if role == "point" and (order := _permutation(given, dim)) is not None:
            found = found.isel(point=order)
        if role == "output" and (names := _names(given, dim, outputs)):
            found = found.assign_coords(output=names)
    absent = [axis for axis in AXES if axis not in found.dims]
    return found.expand_dims(absent).transpose(*AXES)


def in_order(values: xr.DataArray, outputs: Sequence[str], what: str) -> np.ndarray:
    if "output" not in values.coords:
        return values.to_numpy()
    if sorted(names := values["output"].to_numpy().tolist()) != sorted(outputs):
        raise InputError(f"{what} are of {listed(names)}; give one each of: {listed(outputs)}.")
    return values.sel(output=[*outputs]).to_numpy()


def broadcast(values: np.ndarray, sizes: Mapping[str, int]) -> np.ndarray | None:
    """With the four `AXES`, if its shape leaves just one way to read it."""
    shape, chains = values.squeeze().shape, sizes["chain"]
    readings = set()
    for lead in ((chains, sizes["draw"]), (chains * sizes["draw"],)):
        groups = [lead, (sizes["point"],), (sizes["output"],)]
        for present in itertools.product((False, True), repeat=3):
            own = [size for group in itertools.compress(groups, present) for size in group]
            if tuple(size for size in own if size > 1) == shape:
                kept = (present[0], *present)
                readings.add(tuple(sizes[a] if k else 1 for a, k in zip(AXES, kept, strict=True)))
    if len(readings) != 1 or len({*shape}) < len(shape):
        return None

    return values.reshape(readings.pop())


def role_of(dim: Any) -> str | None:
    name = str(dim).lower()
    return next(
        (role for word, role in ROLES.items() if name in (word, f"{word}s", f"{word}es")), None
    )


def _permutation(given: xr.DataArray, dim: Any) -> np.ndarray | None:
    """Points that are numbered as in `Result.points` may come in any order."""
    labels = given[dim].to_numpy()
    numbered = labels.dtype.kind in "iu" and (np.sort(labels) == np.arange(len(labels))).all()
    return labels.argsort() if numbered else None


def _names(given: xr.DataArray, dim: Any, outputs: Sequence[str]) -> list[str] | None:
    """None where its labels only count, or there is a single output and so no order."""
    if dim not in given.coords or len(outputs) == 1:
        return None
    labels = given[dim].to_numpy().tolist()
    found = positions(labels, outputs)
    if labels == [*range(len(labels))] and (None in found or len(labels) < len(outputs)):
        return None
    return [str(own) if at is None else outputs[at] for own, at in zip(labels, found, strict=True)]
