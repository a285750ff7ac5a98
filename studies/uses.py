"""Does MC dropout help? Ten trained networks, each against itself with its dropout off.

Each is audited as its owner would, with no reference. The audits are kept, for
benchmarks/remedies.py. The text needs NLTK's corpora; see ordinary.py.
"""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from harness import Study, main
from ordinary import CASES, trained

import ppl_compare as pc

FIGURES = ("verdict", "dropout", "plain", "difference", "rows")


def audited(name: str, seed: int, work: Path, quick: bool) -> list[dict[str, Any]]:
    torch.set_num_threads(1)
    case, folder = trained(name, seed, work / "networks", quick), work / "uses" / f"{name}-{seed}"
    if quick or not (folder / "summary.json").exists():
        with warnings.catch_warnings(action="ignore"):
            sets: Any = {"test": case.test, "probes": {"novel": case.novel}}
            result = pc.audit(
                case.net, case.train, **sets, draws=case.draws, budget=1e-6, seed=seed
            )
        result.save(folder, overwrite=True, report=False)
    summary = json.loads((folder / "summary.json").read_text())
    uses = summary["uses"] | {"novelty": summary["uses"]["novelty"]["novel"]}
    return [
        {"network": name, "kind": case.kind, "seed": seed, "use": use}
        | {key: found[key] for key in FIGURES}
        | dict(zip(("low", "high"), found["interval"], strict=True))
        for use, found in uses.items()
    ]


def run(study: Study) -> None:
    names = ["digits"] if study.quick else [*CASES][::-1]  # the slowest first
    jobs = [(name, seed, study.work, study.quick) for name in names for seed in study.seeds]
    study.write("uses", [row for rows in study.each(audited, jobs) for row in rows])


if __name__ == "__main__":
    main(run)
