"""Time the default comparison on four data sets, as a user runs it, with nothing cached.

    python benchmarks/main_job.py [DATA ...]

Rows go to benchmarks/results/main_job.csv. Run nothing else meanwhile. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import record

DATA = ("gap", "diabetes", "breast-cancer", "concrete")
ROOT = Path(__file__).resolve().parents[1]


def timed(name: str, folder: Path) -> tuple[float, float | None, float]:
    """Seconds to the end and to the first verdict, and the largest process's gigabytes."""
    command = [sys.executable, "-m", "ppl_compare", "run", name, "--out", str(folder)]
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "ppl_compare"], check=True)
    with tempfile.TemporaryDirectory() as compiled:
        env, began = {**os.environ, "JAX_COMPILATION_CACHE_DIR": compiled}, time.monotonic()
        process = subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE)
        told = [time.monotonic() - began for line in process.stderr or () if b"functions:" in line]
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
    if status:
        sys.exit(f"ppl-compare run {name} failed.")
    return seconds, min(told, default=None), usage.ru_maxrss * 1024 / 1e9


def measure(name: str) -> list[dict]:
    """One row for each method. The run stays under runs/, to be looked at."""
    (ROOT / "runs").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=ROOT / "runs"))
    seconds, first, peak = timed(name, folder)
    summary = json.loads((folder / "summary.json").read_text())
    return [
        {
            "data": name,
            "run_seconds": seconds,
            "first_verdict_seconds": first,
            "peak_gb": peak,
            "certified": summary["reference"]["certified"],
            "rhat_max": summary["reference"]["rhat_max"],
            "ess_bulk_min": summary["reference"]["ess_bulk_min"],
            "method": method,
            "drop_rate": entry["settings"].get("drop_rate", [None])[-1],
            "worst_distance": max(entry["distance"].values()),
            **{
                f"sd_ratio_{region}": entry["sd_ratio"].get(region)
                for region in ("train", "between", "beyond")
            },
            **{
                key: entry.get(key)
                for key in (
                    "verdict",
                    "predictive_verdict",
                    "log_likelihood",
                    "rmse",
                    "accuracy",
                    "seconds",
                )
            },
        }
        for method, entry in summary["methods"].items()
    ]


if __name__ == "__main__":
    for name in sys.argv[1:] or DATA:
        record("main_job", measure(name), by="data")
