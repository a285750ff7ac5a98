"""All that a comparison leaves, and its way to and from a folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store import format_1
from ppl_compare.store.files import write_bytes
from ppl_compare.store.folder import Folder
from ppl_compare.store.posteriors import write_posterior
from ppl_compare.store.rows import read_rows, write_rows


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
    posteriors = {
        name: format_1.with_range(replace(each, train=train)) for name, each in posteriors.items()
    }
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
