"""Which method should be used? Ours and four other libraries', on the published references.

The peers need the packages in benchmarks/peers.txt. The table is a link to the one that the package
carries, and the rows of methods that are not run stay in it.
"""

from typing import Annotated

import pandas as pd
import peers
import typer
from harness import Study, main

import ppl_compare as pc

OURS = (
    "dropout", "meanfield", "lowrank", "mixture", "map", "ensemble", "laplace", "langevin", "gp",
)  # fmt: skip
PEERS = ("laplace_torch", "posteriors_sghmc", "pyro_autonormal", "blackjax_mclmc")
COLUMNS = (
    "dataset", "split", "model", "method", "seed", "problem", "version", "certified", "converged",
    "verdict", "predictive_verdict", "calibration_verdict", "distance", "mass_covered",
    *(f"rank_agreement_{region}" for region in ("train", "test", "between", "beyond")),
    "log_likelihood", "log_likelihood_gain", "rmse", "accuracy", "crps", "coverage",
    "calibration_error", "seconds", "cpu_seconds", "error",
)  # fmt: skip


def run(study: Study, methods: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    chosen = methods or (["laplace", "gp"] if study.quick else [*OURS, *PEERS])
    table = pc.benchmark(
        [getattr(peers, name) if name in PEERS else name for name in chosen],
        "diabetes" if study.quick else None,
        study.work / "leaderboard",
        seeds=study.seeds,
        workers=None if study.scheduler else study.workers,
        scheduler=study.scheduler,
        progress=not study.quick,
    ).reindex(columns=COLUMNS)
    if (path := study.results / "leaderboard.csv").exists():
        earlier = pd.read_csv(path, dtype={"version": str})
        table = pd.concat([earlier[~earlier["method"].isin(chosen)], table])
    study.write("leaderboard", table.sort_values(["problem", "method", "seed"]))


if __name__ == "__main__":
    main(run)
