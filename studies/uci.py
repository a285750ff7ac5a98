"""The paper's UCI benchmark on its own splits, with HMC as the reference.

Splits whose rows are in the table are not run again, so it may be run in pieces, several at once.
HMC's budgets are for two cores; a worker with fewer gets as much longer.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import filelock
import numpy as np
import pandas as pd
import typer
from harness import DIAGNOSTICS, Study, diagnostics, main
from internals import cores

import ppl_compare as pc

# For each set: its splits, those of them that get HMC, and HMC's seconds on each.
SETS = {
    **dict.fromkeys(("boston", "wine", "concrete", "yacht", "energy"), (20, 5, 240)),
    **dict.fromkeys(("power", "kin8nm", "naval", "protein"), (5, 1, 600)),
    "year": (1, 0, 0),  # only when it is named
}
WIDE = ("protein", "year")
METHODS = ("hmc", "dropout", "meanfield")
AVERAGED = "weight-averaging"  # of the fit of `dropout`
COLUMNS = (
    "dataset", "split", "method", "rmse", "log_likelihood", "certified", "converged", "coverage",
    "cpu_seconds", "distance", "floor", "distance_test", "floor_test", "grade", "verdict",
    "predictive_verdict", "drop_rate", "weight_sd", "noise_sd", *DIAGNOSTICS, "version",
)  # fmt: skip


def run(
    study: Study,
    data: Annotated[str, typer.Option(help="Sets, with commas between.")] = ",".join([*SETS][:-1]),
    splits: Annotated[str, typer.Option(help="Such as 0-4,9. All by default.")] = "0-19",
    methods: Annotated[str, typer.Option(help="With commas between.")] = ",".join(METHODS),
    again: Annotated[bool, typer.Option("--again", help="Also splits that have rows.")] = False,
) -> None:
    names, labels = data.split(","), methods.split(",")
    for given, valid in ((names, SETS), (labels, METHODS)):
        if wrong := set(given) - set(valid):
            raise typer.BadParameter(f"{wrong.pop()!r} is not among {', '.join(valid)}.")
    if study.quick:
        model = pc.Model([3], prior={"weight_sd": "learned"})
        write(study, some_splits(study, "diabetes", model, [0], labels, 60))
        return
    for name in names:
        model = pc.Model.load("mlp-100-learned" if name in WIDE else "mlp-50-learned")
        seconds = SETS[name][2] or 1
        seconds *= 1 if study.scheduler else math.ceil(2 * study.workers / cores())
        with lock(study):
            rows = table(study)
        for needed, todo in to_do(rows, name, numbers(splits), labels, again).items():
            for some in study.batches(todo):
                write(study, some_splits(study, name, model, some, needed, seconds))


def to_do(
    rows: pd.DataFrame, name: str, splits: list[int], labels: list[str], again: bool
) -> dict[tuple[str, ...], list[int]]:
    """The splits that are wanted, under the methods that they need.

    A distance needs both of its fits, so HMC and the other methods of a split go together.
    """
    count, with_hmc, _ = SETS[name]
    found = defaultdict(list)
    for split in (split for split in splits if split < count):
        done = {*rows[(rows["dataset"] == name) & (rows["split"] == split)]["method"]}
        wanted = {label for label in labels if label != "hmc" or split < with_hmc}
        if needed := wanted if again else wanted - done:
            needed |= done if "hmc" in needed else done & {"hmc"}
            found[tuple(label for label in METHODS if label in needed)].append(split)
    return found


def numbers(text: str) -> list[int]:
    try:
        ranges = ([*map(int, part.split("-"))] for part in text.split(","))
        return sorted({number for ends in ranges for number in range(ends[0], ends[-1] + 1)})
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no list of splits such as 0-4,9.") from None


def some_splits(
    study: Study,
    name: str,
    model: pc.Model,
    splits: list[int],
    labels: Sequence[str],
    seconds: float,
) -> pd.DataFrame:
    chosen: dict[str, dict] = {label: {} for label in labels}
    cells = study.grid(name, model, chosen, splits=splits, seeds=1, budget=seconds)
    rows, data = [], pc.load_data(name)
    for split, group in cells.groupby("split"):
        fits = {row.method: study.fit(row) for row in group.itertuples()}
        own = {
            row["method"]: row | chosen_values(fits[row["method"]])
            for row in group.to_dict("records")
        }
        if "dropout" in fits:
            found = averaged(fits["dropout"], fits.get("hmc"), *pc.published_split(data, split))
            own[AVERAGED] = own["dropout"] | found | {"method": AVERAGED}
        # Without a reference there is nothing to certify.
        rows += [
            row | ({} if "hmc" in fits else {"certified": None, "grade": None})
            for row in own.values()
        ]
    return pd.DataFrame(rows).assign(version=pc.__version__).reindex(columns=COLUMNS)


def chosen_values(fit: pc.Posterior) -> dict[str, Any]:
    weight_sd = fit.record.settings.get("weight_sd")
    return diagnostics(fit) | {"noise_sd": np.median(fit.noise()), "weight_sd": weight_sd}


def averaged(
    dropout: pc.Posterior, reference: pc.Posterior | None, train: pc.Dataset, test: pc.Dataset
) -> dict[str, Any]:
    if reference is None:
        return dropout.weight_average().score(test)
    entry = pc.Judge(reference.with_rows(train), test)(dropout.weight_average())
    distances = entry["distance"]
    return entry | {
        "distance": max(distances.values(), default=None),
        "distance_test": distances.get("test"),
        "floor": max(entry["floor"].values(), default=None),
    }


def table(study: Study) -> pd.DataFrame:
    path: Path = study.results / "uci.csv"
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=COLUMNS)


def write(study: Study, rows: pd.DataFrame) -> None:
    key = ["dataset", "split", "method"]
    with lock(study):
        both = pd.DataFrame([*table(study).to_dict("records"), *rows.to_dict("records")])
        study.write("uci", both.drop_duplicates(key, keep="last").sort_values(key))


def lock(study: Study) -> filelock.BaseFileLock:
    """Pieces that run at the same time share the table."""
    return filelock.FileLock(study.work / "uci.lock")


if __name__ == "__main__":
    main(run)
