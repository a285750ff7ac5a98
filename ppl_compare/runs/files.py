"""Posteriors and rows as netCDF, with JSON for the rest. docs/format.md describes both.

Every file is written whole or not at all, and reading one runs no code.
"""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import Probes
from ppl_compare.data.problem import bind
from ppl_compare.errors import InputError
from ppl_compare.model.network import NOISE
from ppl_compare.model.spec import Model
from ppl_compare.posterior.certificate import Certificate
from ppl_compare.posterior.posterior import Posterior, Record
from ppl_compare.posterior.process import ProcessPosterior
from ppl_compare.posterior.tabulated import TabulatedPosterior

FORMAT = 2
SEAL = b"ppl-compare sha256 "  # then the digest of all before it; HDF5 ignores what follows its end
KINDS = {each.kind: each for each in (Posterior, ProcessPosterior, TabulatedPosterior)}
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class NewerFormatError(InputError):
    """The file is sound, and must not be treated as damaged."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path} cannot be written: {error.strerror or error}. Free some space or choose "
        "another folder; what was stored before is intact."
    )


@contextmanager
def reading(path: Path, faults: tuple[type[Exception], ...] = DAMAGE) -> Iterator[None]:
    """Report whatever goes wrong inside as damage to `path`."""
    try:
        yield
    except NewerFormatError:
        raise
    except faults as error:
        fault = "is damaged" if path.exists() else "is missing"
        raise InputError(f"{path} {fault}; restore it, or run the comparison again.") from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def check_format(description: Mapping[str, Any], path: Path) -> None:
    if description["format"] > FORMAT:
        raise NewerFormatError(
            f"{path} has format {description['format']}, newer than the format {FORMAT} that this "
            "version reads; upgrade ppl-compare."
        )


def format_of(path: Path) -> int:
    with reading(path), xr.open_dataset(path, engine="h5netcdf") as root:
        return json.loads(root.attrs["ppl_compare"])["format"]


def is_ours(path: Path) -> bool:
    """Whether it begins as a netCDF file of this package does, whatever has become of the rest."""
    return b"ppl_compare" in _head(path)


def is_foreign(path: Path) -> bool:
    """Whether it is a netCDF file that something else wrote."""
    return _head(path).startswith((b"\x89HDF", b"CDF")) and not is_ours(path)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**16)


def write_posterior(path: Path, posterior: Posterior) -> None:
    description = {
        "kind": posterior.kind,
        "model": posterior.network.model.to_dict(),
        "encoding": asdict(posterior.encoding),
        "record": asdict(posterior.record),
    }
    _write(path, description, {"posterior": posterior._variables(), **posterior.groups})


def read_posterior(path: Path) -> Posterior:
    with reading(path):
        description, groups = _read(path)
        encoding = Encoding(**_with_tuples(description["encoding"]))
        network, record = bind(Model(**description["model"]), encoding), description["record"]
        if record["certificate"] is not None:
            record["certificate"] = Certificate(**_with_tuples(record["certificate"]))
        kind = KINDS[description.get("kind", "weights")]
        draws = {str(name): values.to_numpy() for name, values in groups.pop("posterior").items()}
        if kind is Posterior:
            shapes = {name: row.shape for name, row in network.parameters.items()}
            if network.learns_noise or NOISE in draws:
                shapes[NOISE] = (network.outputs,)
            lead = draws["w0"].shape[:2]
            draws = {name: draws[name].reshape(lead + shape) for name, shape in shapes.items()}
        return kind(network, encoding, draws, Record(**record), groups)


def write_rows(
    path: Path, run: str, encoding: Encoding, train: Dataset, test: Dataset | None, probes: Probes
) -> None:
    groups = {
        f"probes{i}": xr.Dataset({"x": (("row", "feature"), encoding.blanked(x))})
        for i, x in enumerate(probes.values())
    }
    for name, part in (("train", train), ("test", test)):
        if part is not None:
            y = encoding.class_index(part.y)[:, None] if encoding.classes else part.y.astype(float)
            groups[name] = xr.Dataset(
                {"x": (("row", "feature"), encoding.blanked(part.x)), "y": (("row", "target"), y)}
            )
    _write(path, {"run": run, "name": train.name, "regions": list(probes)}, groups)


def read_rows(path: Path, run: str, encoding: Encoding) -> tuple[Dataset, Dataset | None, Probes]:
    def dataset(group: xr.Dataset) -> Dataset:
        x, y = group["x"].to_numpy(), group["y"].to_numpy()
        return Dataset.of_checked(
            x,
            np.array(encoding.classes)[y] if encoding.classes else y,
            schema=encoding.schema,
            targets=encoding.targets,
            task="classification" if encoding.classes else "regression",
            name=description["name"],
            image=encoding.image,
        )

    with reading(path):
        description, groups = _read(path)
        if description["run"] != run:
            raise ValueError("The rows belong to another run.")
        probes = {
            name: groups[f"probes{i}"]["x"].to_numpy()
            for i, name in enumerate(description["regions"])
        }
        return (
            dataset(groups["train"]),
            dataset(groups["test"]) if "test" in groups else None,
            probes,
        )


def _write(path: Path, description: Mapping[str, Any], groups: Mapping[str, xr.Dataset]) -> None:
    root = xr.Dataset(attrs={"ppl_compare": json.dumps({"format": FORMAT, **description})})
    packing = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    encoding = {
        f"/{name}": dict.fromkeys(group.data_vars, packing) for name, group in groups.items()
    }
    tree = xr.DataTree.from_dict({"/": root, **groups})
    # Built in memory, because HDF5 may crash the process when the disk fills under it.
    with _no_cluster_lock():
        content = tree.to_netcdf(None, engine="h5netcdf", encoding=encoding)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([content, SEAL, hashlib.sha256(content).digest()])


def _no_cluster_lock() -> AbstractContextManager:
    """Under a Dask client or worker, xarray asks the scheduler for a lock, which fails here."""
    dask = sys.modules.get("dask")
    return dask.config.set(scheduler="synchronous") if dask else nullcontext()


def _read(path: Path) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    _check_seal(path.read_bytes())
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        description = json.loads(tree.attrs["ppl_compare"])
        check_format(description, path)
        return description, {
            name: child.to_dataset().load() for name, child in tree.children.items()
        }


def _check_seal(content: bytes) -> None:
    """HDF5's own checksums spare its attributes, where a flipped bit would change predictions."""
    end = -32 - len(SEAL)
    sealed = content[end:-32] == SEAL
    if sealed and hashlib.sha256(memoryview(content)[:end]).digest() != content[-32:]:
        raise ValueError("The file does not match its checksum.")


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in values.items()}
