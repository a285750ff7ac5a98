"""Time a default run under each likelihood, beside the Gaussian run on the same rows.

    python benchmarks/likelihoods.py [CASE ...]

Each run is a new process with nothing cached. Rows go to benchmarks/results/likelihoods.csv. Run
nothing else meanwhile.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import record

ROWS = 300
CASES = {  # made rows, and the likelihoods that suit them
    "uneven": ("heteroscedastic",),
    "outliers": ("student-t",),
    "positive": ("log-normal",),
    "counts": ("poisson", "negative-binomial"),
    "labels": ("bernoulli",),
}


def table(case: str) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (ROWS, 3))
    f, noise = np.sin(1.5 * x[:, 0]) + 0.4 * x[:, 1], rng.normal(size=ROWS)
    y = {
        "uneven": f + np.where(x[:, 2] > 0, 0.8, 0.2) * noise,
        "outliers": f + 0.3 * rng.standard_t(3, ROWS),
        "positive": np.exp(f + 0.4 * noise),
        "counts": rng.poisson(np.exp(1 + f)),
        "labels": np.column_stack([f + 0.5 * noise > 0, x[:, 2] + rng.logistic(size=ROWS) > 0]) * 1,
    }[case]
    return pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(y).add_prefix("y"))


def measure(case: str, kind: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        rows, file, out = table(case), Path(scratch, "rows.csv"), Path(scratch, "run")
        rows.to_csv(file, index=False)
        command = [sys.executable, "-m", "ppl_compare", "run", str(file), "--out", str(out)]
        command += [f"--likelihood={kind}", *(f"--target={y}" for y in rows.filter(like="y"))]
        began = time.monotonic()
        subprocess.run(command, env={**os.environ, "PPL_COMPARE_CACHE": scratch}, check=True)
        seconds, summary = time.monotonic() - began, json.loads((out / "summary.json").read_text())
    methods = summary["methods"]
    return {
        "case": case,
        "likelihood": kind,
        "run_seconds": seconds,
        "certified": summary["reference"]["certified"],
        "converged": all(entry["converged"] for entry in methods.values()),
        **{f"{name}_seconds": entry["seconds"] for name, entry in methods.items()},
    }


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        rows = [measure(case, kind) for kind in ("gaussian", *CASES[case])]
        ratios = [row | {"ratio": row["run_seconds"] / rows[0]["run_seconds"]} for row in rows]
        print(record("likelihoods", ratios, by="case").to_string(index=False))
