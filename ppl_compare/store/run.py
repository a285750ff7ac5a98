"""All that a comparison leaves, and its way to and from a folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare.data.dataset import Blocks, Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import Probes
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store import netcdf
from ppl_compare.store.files import reading, write_bytes
from ppl_compare.store.folder import Folder
from ppl_compare.store.posteriors import write_posterior

Rows = tuple[Dataset, Dataset | None, Probes]  # for training, for testing, and the probe points


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    summary: dict[str, Any]  # as in summary.json
    posteriors: Mapping[str, Posterior]
    train: Dataset
    test: Dataset | None
    probes: Probes

    @property
    def lead(self) -> Posterior:
        """The reference, or else the first fit."""
        return self.posteriors.get(REFERENCE) or next(iter(self.posteriors.values()))


def read_run(folder: Folder) -> Run:
    summary = folder.read_summary()
    posteriors = {method: folder.read_posterior(method) for method in summary["methods"]}
    encoding = next(iter(posteriors.values())).encoding
    train, test, probes = read_rows(folder.rows, summary["run"], encoding)
    for name, each in posteriors.items():
        # Format 1 stored no range of the training rows.
        ranged = each.encoding if each.encoding.least else each.encoding.with_range(train.x)
        posteriors[name] = replace(each, train=train, encoding=ranged)
    return Run(summary, posteriors, train, test, probes)


def write_run(run: Run, folder: Folder, cached: Path) -> None:
    """Into an empty folder. Fits that are among the `cached` ones are not written again."""
    text = json.dumps(run.summary, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(folder.summary, f"{text}\n".encode())
    for method, posterior in run.posteriors.items():
        twin = cached / f"{posterior.record.key}.nc"
        write_posterior(folder.posterior(method), posterior, twin)
    encoding = next(iter(run.posteriors.values())).encoding
    write_rows(folder.rows, run.summary["run"], encoding, run.train, run.test, run.probes)


def write_rows(
    path: Path, run: str, encoding: Encoding, train: Dataset, test: Dataset | None, probes: Probes
) -> None:
    stated, groups = row_groups(encoding, train, test, probes)
    netcdf.write(path, {"run": run, **stated}, groups)


def read_rows(path: Path, run: str, encoding: Encoding) -> Rows:
    with reading(path):
        description, groups = netcdf.read(path)
        if description["run"] != run:
            raise ValueError("The rows belong to another run.")
        return rows_in(description, groups, encoding)


def row_groups(
    encoding: Encoding, train: Dataset, test: Dataset | None, probes: Probes
) -> tuple[dict[str, Any], Groups]:
    """Their description, and their arrays."""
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
    stated = {"name": train.name, "regions": list(probes), "groups": labels}
    return stated | {"split": train.blocks and train.blocks[:2]}, groups


def rows_in(description: Mapping[str, Any], groups: Groups, encoding: Encoding) -> Rows:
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

    regions = enumerate(description["regions"])
    probes = {name: groups[f"probes{i}"]["x"].to_numpy() for i, name in regions}
    return dataset(groups["train"]), dataset(groups["test"]) if "test" in groups else None, probes
