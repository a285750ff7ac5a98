"""Which grade of reference, and which verdicts, a run reaches with 50 ReLUs on the UCI sets.

    python benchmarks/references.py [DATA:SPLIT:BUDGET[:METHODS] ...]

Each case is one `ppl-compare run` on a published split. The budgets are less than the default
where that is enough. Run nothing else meanwhile.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import record

import ppl_compare as pc

CASES = [
    *(f"{data}:0:600" for data in ("boston", "wine", "concrete")),
    *(f"{data}:0:120" for data in ("energy", "yacht")),
    *(f"{data}:0:200" for data in ("kin8nm", "power", "naval")),
    "protein:0:300",
    *(f"concrete:{split}:600:hmc" for split in range(1, 5)),
]
OF_REFERENCE = ("grade", "floor", "drift_max", "nested_rhat", "noise_fall", "rhat_max")
OF_METHOD = ("seconds", "converged", "verdict", "predictive_verdict", "log_likelihood")


def measure(
    data: str, split: str, budget: str, methods: str = "dropout,meanfield,hmc"
) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{part}.csv") for part in ("train", "test")]
        for path, rows in zip(
            paths, pc.published_split(pc.load_data(data), int(split)), strict=True
        ):
            rows.inputs.assign(target=rows.y.ravel()).to_csv(path, index=False)
        options = {"target": "target", "task": "regression", "test": paths[1], "out": scratch}
        options |= {"budget": budget, "methods": methods}
        command = [sys.executable, "-m", "ppl_compare", "run", str(paths[0])]
        began = time.monotonic()
        subprocess.run(
            [*command, *(f"--{key}={value}" for key, value in options.items())], check=True
        )
        seconds = time.monotonic() - began
        summary = json.loads(Path(scratch, "summary.json").read_text(encoding="utf-8"))
    return [
        {"case": f"{data}:{split}", "budget": budget, "run_seconds": seconds}
        | {key: summary["reference"][key] for key in OF_REFERENCE}
        | {"method": method, "distance": max(entry["distance"].values())}
        | {key: entry[key] for key in OF_METHOD}
        for method, entry in summary["methods"].items()
    ]


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        record("references", measure(*case.split(":")), by="case")
