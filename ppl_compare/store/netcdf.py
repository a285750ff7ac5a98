"""Groups of arrays with a JSON description, in one netCDF file. Reading one runs no code."""

import hashlib
import json
import sys
from collections.abc import Container, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from ppl_compare.store.files import FORMAT, check_format, reading, write_bytes

SEAL = b"ppl-compare sha256 "  # then the digest of all before it; HDF5 ignores what follows its end


def write(
    path: Path,
    description: Mapping[str, Any],
    groups: Mapping[str, xr.Dataset],
    random: Container[str] = (),
) -> None:
    """The floats of the `random` groups are not compressed: it is slow, and saves little."""
    root = xr.Dataset(attrs={"ppl_compare": _stated(description)})
    packing = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    encoding = {
        f"/{name}": {
            key: packing
            for key, values in group.items()
            if not (name in random and values.dtype.kind == "f")
        }
        for name, group in groups.items()
    }
    tree = xr.DataTree.from_dict({"/": root, **groups})
    # Built in memory, because HDF5 may crash the process when the disk fills under it.
    with _no_cluster_lock():
        content = tree.to_netcdf(None, engine="h5netcdf", encoding=encoding)
    write_bytes(path, content, SEAL, hashlib.sha256(content).digest())


def holds(path: Path, description: Mapping[str, Any], groups: Iterable[str]) -> bool:
    """Whether it was written with this description, and groups of these names."""
    with h5netcdf.File(path) as root:
        return (root.attrs["ppl_compare"], {*root.groups}) == (_stated(description), {*groups})


def _stated(description: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **description})


def _no_cluster_lock() -> AbstractContextManager:
    """Under a Dask client or worker, xarray asks the scheduler for a lock, which fails here."""
    dask = sys.modules.get("dask")
    return dask.config.set(scheduler="synchronous") if dask else nullcontext()


def read(path: Path) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    _check_seal(path.read_bytes())
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        description = json.loads(tree.attrs["ppl_compare"])
        check_format(description, path)
        return description, {
            name: child.to_dataset().load() for name, child in tree.children.items()
        }


def description_of(path: Path) -> dict[str, Any]:
    """Without reading its arrays, or checking its seal."""
    with reading(path), xr.open_dataset(path, engine="h5netcdf") as root:
        return json.loads(root.attrs["ppl_compare"])


def format_of(path: Path) -> int:
    with reading(path):
        return description_of(path)["format"]


def is_ours(path: Path) -> bool:
    """Whether it begins as a netCDF file of this package does, whatever has become of the rest."""
    with path.open("rb") as file:
        return b"ppl_compare" in file.read(2**16)


def _check_seal(content: bytes) -> None:
    """HDF5's own checksums spare its attributes, where a flipped bit would change predictions."""
    end = -32 - len(SEAL)
    if content[end:] != SEAL + hashlib.sha256(memoryview(content)[:end]).digest():
        raise ValueError("The file does not match its checksum.")
