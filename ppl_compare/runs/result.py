"""What a comparison returns, and its way to and from a folder."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes
from ppl_compare.errors import InputError
from ppl_compare.methods import REFERENCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs import files
from ppl_compare.runs.folder import Folder


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    summary: dict[str, Any]  # as in summary.json
    posteriors: Mapping[str, Posterior]
    train: Dataset
    test: Dataset | None
    probes: Probes

    def __repr__(self) -> str:
        verdicts = (
            f"{name}: {entry['verdict']}" for name, entry in self.summary["methods"].items()
        )
        return f"Result({self.summary['data']['name']!r}, {', '.join(verdicts)})"

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the summary, the posteriors, the figures and report.html; return the last's path.

        A folder that holds a different run, or this one sampled further, is refused, unless
        `overwrite` is true.
        """
        target = Folder(Path(folder))
        with target.claimed(None if overwrite else self.summary["run"]):
            if not overwrite:
                _refuse_a_longer_run(self, target)
            store(self, target)
            # The report is drawn from results, so it sits above this module and is loaded late.
            from ppl_compare.report.page import write_report

            return write_report(self, target)


def _refuse_a_longer_run(result: Result, folder: Folder) -> None:
    def transitions(summary: Mapping[str, Any]) -> int:
        settings = summary["methods"].get(REFERENCE, {}).get("settings", {})
        return settings.get("warm_up", 0) + settings.get("draws", 0)

    if folder.summary.exists() and transitions(folder.read_summary()) > transitions(result.summary):
        raise InputError(
            f"{folder.path} holds this run with a longer reference; choose another folder, "
            "or replace it with overwrite=True."
        )


def store(result: Result, folder: Folder) -> None:
    """The caller holds the folder."""
    with suppress(InputError):
        for method in folder.read_summary()["methods"].keys() - result.posteriors.keys():
            folder.posterior(method).unlink(missing_ok=True)
    # The summary goes first: it marks the folder as this run's, should the writing be cut short.
    text = json.dumps(result.summary, indent=2, ensure_ascii=False, allow_nan=False)
    files.write_bytes(folder.summary, f"{text}\n".encode())
    folder.report.unlink(missing_ok=True)
    for method, posterior in result.posteriors.items():
        files.write_posterior(folder.posterior(method), posterior)
    encoding = next(iter(result.posteriors.values())).encoding
    files.write_rows(
        folder.rows, result.summary["run"], encoding, result.train, result.test, result.probes
    )


def load(folder: str | Path) -> Result:
    """The result that `Result.save` or `ppl-compare run` wrote to `folder`."""
    source = Folder(Path(folder))
    summary = source.read_summary()
    posteriors = {method: source.read_posterior(method) for method in summary["methods"]}
    encoding = next(iter(posteriors.values())).encoding
    return Result(summary, posteriors, *files.read_rows(source.rows, summary["run"], encoding))


def load_posterior(path: str | Path) -> Posterior:
    """One stored fit: a run's METHOD.nc, or a grid's fits/KEY.nc."""
    if not Path(path).is_file():
        raise InputError(f"{path} is no file; give a run's METHOD.nc or a grid's fits/KEY.nc.")
    return files.read_posterior(Path(path))
