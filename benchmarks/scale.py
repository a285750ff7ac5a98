"""Time and memory against the number of rows, on generated data.

    python benchmarks/scale.py [rows] [large] [predict]

Each measurement has a process of its own. Run nothing else meanwhile. Linux only.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import in_a_new_process, leapfrog, record

import ppl_compare as pc

ROWS, COLUMNS = (1_000, 10_000, 100_000), 8
LARGE, PREDICTED = (500_000, 90), 1_000_000
PREDICTION_DRAWS = 500  # memory does not depend on them, and time is in proportion
GB = 1024 / 1e9  # of ru_maxrss


def generated(rows: int, columns: int, seed: int = 0) -> pc.Dataset:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.3 * x[:, 3] + 0.5 * rng.normal(size=rows)
    return pc.Dataset(pd.DataFrame(x, copy=False).add_prefix("x"), y)


def measure(work: str, rows: int, columns: int) -> dict:
    data, found = generated(rows, columns), {}
    if work == "hmc step":
        from ppl_compare.data.problem import Problem

        problem = Problem.pose(pc.Model(), data)
        rehearse, steps = leapfrog(problem), 10**8 // rows
        rehearse(1)
        began = time.perf_counter()
        rehearse(steps)
        return {"seconds": (time.perf_counter() - began) / steps}
    if work == "hmc forecast":
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "HMC needs")
            began = time.perf_counter()
            try:
                pc.fit(pc.Model(), data, "hmc", budget=1e-3)
            except UserWarning as warning:
                found = {"seconds": time.perf_counter() - began, "note": str(warning).split(",")[0]}
    else:
        result = pc.compare(pc.Model(), data, test=generated(1_000, columns, 1), methods=[work])
        entry = result.summary["methods"][work]
        found = {name: entry[name] for name in ("seconds", "converged", "rmse")}
        found["note"] = result.posteriors[work].record.status.split(":")[0]
    return found | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * GB}


def fits(work: str, rows: int, columns: int) -> dict:
    found = in_a_new_process(__file__, work, rows, columns)
    return {"work": work, "rows": rows, "columns": columns, **found}


def by_rows() -> Iterator[dict]:
    for work in ("dropout", "meanfield", "hmc step", "hmc forecast"):
        yield from (fits(work, rows, COLUMNS) for rows in ROWS)
    yield from (fits("hmc", rows, COLUMNS) for rows in ROWS[:2])


def large() -> Iterator[dict]:
    yield from (fits(work, *LARGE) for work in ("dropout", "meanfield"))


def predict() -> Iterator[dict]:
    """The command, from a CSV file to CSV."""
    options = {"dropout": {"draws": PREDICTION_DRAWS, "drop_rate": 0.05}}
    result = pc.compare(
        pc.Model(), generated(2_000, LARGE[1]), methods=["dropout"], options=options
    )
    with tempfile.TemporaryDirectory() as name:
        result.save(folder := Path(name, "run"))
        block = pd.DataFrame(generated(ROWS[0], LARGE[1]).x).add_prefix("x")
        header, body = block.to_csv(index=False, float_format="%.6g").split("\n", 1)
        for rows in (*ROWS[1:], PREDICTED):
            with (path := Path(name, "new.csv")).open("w") as file:
                file.writelines([header, "\n", *[body] * (rows // len(block))])
            command = [
                "-m",
                "ppl_compare",
                "predict",
                str(folder),
                str(path),
                "--method",
                "dropout",
            ]
            began = time.perf_counter()
            process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            found = {"seconds": time.perf_counter() - began, "peak_gb": usage.ru_maxrss * GB}
            yield {"work": "predict", "rows": rows, "columns": LARGE[1], **found}


PARTS = {"rows": by_rows, "large": large, "predict": predict}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2], *map(int, sys.argv[3:]))))
    else:
        for part in sys.argv[1:] or PARTS:
            table = record("scale", [{"part": part, **row} for row in PARTS[part]()], by="part")
            print(table.to_string(index=False), flush=True)
