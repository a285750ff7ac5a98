"""What the benchmarks share: their data, a clean process for each measurement, and their tables."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ppl_compare as pc
from ppl_compare.data.problem import Problem

RESULTS = Path(__file__).parent / "results"
SEEDS = (0, 1, 2)
SPAN, REPEATS = 0.3, 3  # the least seconds of a timing, and how many the median is taken of


def posed(name: str, model: str = "mlp-50") -> tuple[Problem, np.ndarray]:
    """Split 0 of a named set, and its test inputs in the user's units."""
    if name != "two-clusters":
        train, test = pc.published_split(pc.load_data(name), 0)
        return Problem.pose(pc.Model.load(model), train), test.x
    folder = Path(os.environ["PPL_COMPARE_DATA"], "hmc-reference")
    rows, line = (pd.read_csv(folder / f"two_clusters_{part}.csv") for part in ("train", "hmc"))
    stated = pc.Model(standardize=False, likelihood={"noise_sd": 0.1})
    data = pc.Dataset(rows[["x1", "x2"]].to_numpy(), rows["y"])
    return Problem.pose(stated, data), line[["x1", "x2"]].to_numpy()


def leapfrog(
    problem: Problem, device: str = "cpu", energy: Callable | None = None
) -> Callable[[int], object]:
    """A function that takes so many of HMC's steps, on the fastest surrogate or on `energy`."""
    from ppl_compare.methods.devices import Device
    from ppl_compare.methods.sampling import density, sampler, transition

    place = density.Density.of(problem, density.jax_device(Device.parse(device)))
    mover = sampler.Sampler.of(place, 0)
    if energy:
        mover = replace(mover, transitions=transition.compiled(problem.bound, energy))
    return partial(mover.rehearse, mover.start(0))


def in_a_new_process(
    script: str, *arguments: object, env: Mapping[str, str] = {}, timeout: float | None = None
) -> dict[str, Any]:
    """What `script --one ARGUMENTS` prints as JSON on its last line."""
    command = [sys.executable, script, "--one", *map(str, arguments)]
    done = subprocess.run(
        command, env={**os.environ, **env}, stdout=subprocess.PIPE, check=True, timeout=timeout
    )
    return json.loads(done.stdout.splitlines()[-1])


def machine() -> str:
    """A virtual machine may hide its processor's name, but not the family and the model."""
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    lines = path.read_text(encoding="utf-8").splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return " ".join(facts.get(key, "") for key in ("model name", "cpu family", "model"))


def record(name: str, rows: list[dict[str, Any]], by: str) -> pd.DataFrame:
    """Write the rows to results/NAME.csv, in place of those with the same value of `by`."""
    path, table = RESULTS / f"{name}.csv", pd.DataFrame(rows).assign(machine=machine())
    if path.exists():
        earlier = pd.read_csv(path)
        table = pd.concat([earlier[~earlier[by].isin(table[by])], table], ignore_index=True)
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(path, index=False, float_format="%.5g")
    return table


def milliseconds(run: Callable[[int], object]) -> float:
    """For one step, where `run(count)` takes so many and waits for them."""

    def seconds(count: int) -> float:
        began = time.perf_counter()
        run(count)
        return time.perf_counter() - began

    run(1)
    count, overhead = 1, min(seconds(1), seconds(1))
    while seconds(1 + count) < overhead + SPAN:
        count *= 2
    return 1e3 * (float(np.median([seconds(1 + count) for _ in range(REPEATS)])) - overhead) / count
