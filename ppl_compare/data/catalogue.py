"""Named data sets. Rows keep their published order, which the published splits assume."""

import gzip
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.download import SOURCES, fetch
from ppl_compare.data.roles import dataset
from ppl_compare.data.tables.cells import folded
from ppl_compare.data.tables.files import naming, read_table
from ppl_compare.data.tables.reading import Reading, names
from ppl_compare.data.tables.table import Table
from ppl_compare.errors import InputError, listed, noting

Columns = tuple[pd.DataFrame, pd.Series]  # inputs and target
CO2_TRAINING_ROWS = 272
YEAR_SHAPE = (515_345, 91)


def load_data(
    name_or_path: str | Path | pd.DataFrame,
    target: str | Sequence[str] | None = None,
    *,
    task: str | None = None,
    **reading: Any,
) -> Dataset:
    """A `Dataset` from a name, a file or a data frame.

    Args:
        name_or_path: a data set such as "concrete"; a CSV, spreadsheet or Parquet file; or a frame.
        target: the column or columns to predict. A named data set has its own.
        task: "regression" or "classification", in place of the guess from the target.
        reading: what would otherwise be detected: `encoding`, `separator`, `decimal`,
            `header_row`, `dates` ("day-first", "month-first" or "year-first") and `sheet`. Also
            `missing` (more marks of a missing value), and the columns to `ignore`, to read as a
            `category`, or to keep as a `number` even where they hold a code such as -999.
    """
    options, targets = Reading.of(**reading), () if target is None else names(target)
    with noting() as notes:
        data = _load(name_or_path, targets, task, options)
    data.notes = tuple(notes)
    return data


def _load(name_or_path: Any, targets: Sequence[str], task: str | None, options: Reading) -> Dataset:
    if isinstance(name_or_path, pd.DataFrame):
        table = replace(Table.of(name_or_path), reading=options)
        return dataset(table, targets if table.named else [f"x{t}" for t in targets], "data", task)
    if not isinstance(name_or_path, str | PathLike):
        raise InputError(
            f"Give a name, a path or a data frame, not a {type(name_or_path).__name__}; "
            "for arrays, use Dataset(x, y)."
        )
    if not (isinstance(name_or_path, str) and name_or_path in CATALOGUE):
        if not os.path.exists(name_or_path):  # noqa: PTH110 (Path.exists raises on a long name)
            raise InputError(
                f"There is no file or data set {str(name_or_path)!r}; give the path of a file "
                f"or one of: {listed(CATALOGUE)}."
            )
        table = read_table(path := Path(name_or_path), options)
        with naming(path):
            return dataset(table, targets, path.stem, task)
    x, y = CATALOGUE[name_or_path]()
    if targets and [*map(folded, targets)] != [folded(y.name)]:
        raise InputError(
            f"The data set {name_or_path} has the target {y.name!r}; leave the target out."
        )
    table = replace(Table.of(x), reading=options)
    data = Dataset(table.take(names=table.unignored), y, name=name_or_path, task=task)
    data.note_others(table)
    return data


def _gap(rows: int = 200, seed: int = 0) -> Columns:
    """A wave seen in two clusters, with nothing between them."""
    rng = np.random.default_rng(seed)
    x = np.concatenate([rng.uniform(-2, -0.7, rows // 2), rng.uniform(0.7, 2, rows // 2)])
    return pd.DataFrame({"x": x}), pd.Series(
        np.sin(2 * x) + 0.3 * x + 0.15 * rng.normal(size=rows), name="y"
    )


def _moons() -> Columns:
    from sklearn.datasets import make_moons

    x, y = make_moons(200, noise=0.2, random_state=0)
    return pd.DataFrame(x, columns=["x1", "x2"]), pd.Series(
        np.array(["upper", "lower"])[y], name="moon"
    )


def _bundled(name: str, target: str, **options: Any) -> Columns:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **options)
    labelled = "target_names" in bunch
    return bunch.data, pd.Series(
        bunch.target_names[bunch.target] if labelled else bunch.target, name=target
    )


def _uci(
    name: str, target: str, columns: str = "", drop: Sequence[str] = (), **options: Any
) -> Columns:
    """`columns` names those of a file that has no header, or an unwieldy one."""
    path = fetch(SOURCES[name])
    if path.suffix.startswith(".xls"):
        table = pd.read_excel(path, engine="calamine", **options)
    else:
        table = pd.read_csv(path, **options)
    if columns:
        table.columns = columns.split()
    table = table.astype(float)
    return table.drop(columns=[target, *drop]), table[target]


def _year() -> Columns:
    path = fetch(SOURCES["year"])
    try:
        table = pd.read_csv(path, header=None, dtype=float).add_prefix("timbre")
    except ValueError:
        table = pd.DataFrame()
    if table.shape != YEAR_SHAPE:
        raise InputError(f"{path} is not the published table of shape {YEAR_SHAPE}; delete it.")
    return table.iloc[:, 1:], table.iloc[:, 0].rename("year")


def _series(name: str) -> Columns:
    import h5py

    with h5py.File(fetch(SOURCES[name])) as file:
        return pd.DataFrame({"x": file["data"][:, 0]}), pd.Series(file["label"][:, 0], name="y")


def _later_co2() -> Columns:
    x, y = _co2_record()
    return x[CO2_TRAINING_ROWS:], y[CO2_TRAINING_ROWS:]


def _co2_record() -> Columns:
    """All the months, under the transform that made the paper's series from the first ones."""
    from scipy.io import loadmat

    ppm, seen = loadmat(fetch(SOURCES["mauna-loa"]))["y"][:, 0], slice(CO2_TRAINING_ROWS)
    month = np.arange(len(ppm))
    x = (month - month[seen].mean()) / month[seen].std()
    residual = ppm - np.polyval(np.polyfit(x[seen], ppm[seen], 1), x)
    y = residual / residual[seen].std()
    return pd.DataFrame({"x": x}), pd.Series(y, name="y")


def _mnist(part: str) -> Columns:
    images, labels = (
        np.frombuffer(
            gzip.decompress(fetch(SOURCES[f"{part}-{kind}"]).read_bytes()), np.uint8, offset=header
        )
        for kind, header in (("images", 16), ("labels", 8))
    )
    pixels = pd.DataFrame(images.reshape(len(labels), -1) / 255, copy=False).add_prefix("pixel")
    return pixels, pd.Series(labels.astype(int), name="digit")


_spaced = partial(_uci, sep=r"\s+", header=None)

CATALOGUE: dict[str, Callable[[], Columns]] = {
    "gap": _gap,
    "gap-test": partial(_gap, 2_000, 1),
    "moons": _moons,
    "diabetes": partial(_bundled, "diabetes", "progression", scaled=False),
    "breast-cancer": partial(_bundled, "breast_cancer", "diagnosis"),
    "iris": partial(_bundled, "iris", "species"),
    "digits": partial(_bundled, "digits", "digit"),
    "boston": partial(
        _spaced, "boston", "MEDV", "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT MEDV"
    ),
    "concrete": partial(
        _uci,
        "concrete",
        "strength",
        "cement slag fly_ash water superplasticizer coarse_aggregate fine_aggregate age strength",
    ),
    "energy": partial(_uci, "energy", "Y1", drop=["Y2"]),
    "kin8nm": partial(_uci, "kin8nm", "y"),
    "naval": partial(
        _spaced,
        "naval",
        "compressor_decay",
        " ".join([*(f"x{i}" for i in range(16)), "compressor_decay turbine_decay"]),
        drop=["turbine_decay"],
    ),
    "power": partial(_uci, "power", "PE", sheet_name="Sheet5"),
    "protein": partial(_uci, "protein", "RMSD"),
    "wine": partial(_uci, "wine", "quality", sep=";"),
    "yacht": partial(
        _spaced,
        "yacht",
        "resistance",
        "buoyancy prismatic length_displacement beam_draught length_beam froude resistance",
    ),
    "year": _year,
    "co2": partial(_series, "co2"),
    "co2-test": _later_co2,
    "solar": partial(_series, "solar"),
    "solar-test": partial(_series, "solar-test"),
    "mnist": partial(_mnist, "train"),
    "mnist-test": partial(_mnist, "t10k"),
}
