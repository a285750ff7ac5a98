"""A run's training rows, test rows and probe points, as one file."""

from pathlib import Path

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import Probes
from ppl_compare.store import netcdf
from ppl_compare.store.files import reading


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
    netcdf.write(path, {"run": run, "name": train.name, "regions": list(probes)}, groups)


def read_rows(path: Path, run: str, encoding: Encoding) -> tuple[Dataset, Dataset | None, Probes]:
    def dataset(group: xr.Dataset) -> Dataset:
        x, y = group["x"].to_numpy(), group["y"].to_numpy()
        return Dataset.of_checked(
            x,
            np.array(encoding.classes)[y] if encoding.classes else y,
            schema=encoding.schema,
            targets=encoding.targets,
            task=encoding.task,
            name=description["name"],
            image=encoding.image,
        )

    with reading(path):
        description, groups = netcdf.read(path)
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
