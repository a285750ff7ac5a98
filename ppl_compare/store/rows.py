"""A run's training rows, test rows and probe points, as one file."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare.data.dataset import Blocks, Dataset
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
                | ({"block": ("row", part.blocks.codes)} if part.blocks else {})
            )
    labels = {}
    for index, (name, each) in enumerate(test.groups.items() if test else ()):
        codes, distinct = pd.factorize(each)
        groups["test"][f"group{index}"], labels[name] = ("row", codes), distinct.tolist()
    stated = {"run": run, "name": train.name, "regions": list(probes), "groups": labels}
    netcdf.write(path, stated | {"split": train.blocks and train.blocks[:2]}, groups)


def read_rows(path: Path, run: str, encoding: Encoding) -> tuple[Dataset, Dataset | None, Probes]:
    def dataset(group: xr.Dataset) -> Dataset:
        x, y = group["x"].to_numpy(), group["y"].to_numpy()
        data = Dataset.of_checked(
            x,
            np.array(encoding.classes)[y] if encoding.classes else y,
            schema=encoding.schema,
            targets=encoding.targets,
            task=encoding.task,
            name=description["name"],
            image=encoding.image,
        )
        if "block" in group:
            kind, column = description["split"]
            data.blocks = Blocks(kind, column, group["block"].to_numpy())
        data.groups = {
            name: np.array(labels, object)[group[f"group{index}"]]
            for index, (name, labels) in enumerate(description.get("groups", {}).items())
            if f"group{index}" in group
        }
        return data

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
