"""What a comparison returns, and its way to and from a folder."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes, held_out_probes
from ppl_compare.errors import InputError
from ppl_compare.evidence.judge import Judge
from ppl_compare.methods import REFERENCE, require_method_name
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs import files
from ppl_compare.runs.cache import digest
from ppl_compare.runs.folder import Folder
from ppl_compare.runs.guests import admit, distinct_rows
from ppl_compare.runs.slices import choose
from ppl_compare.runs.summary import entry_of, plain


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

    def _repr_html_(self) -> str:
        from ppl_compare.report.page import notebook

        return notebook(self)

    @property
    def points(self) -> pd.DataFrame:
        """The inputs at which `judge` needs draws: probe points, test rows and plotted lines."""
        return self._reference.encoding.schema.frame(self._points())

    def judge(self, draws: Any, name: str = "yours", *, noise_sd: Any = None) -> "Result":
        """A copy of this result with one more method, which was fitted elsewhere to `train`.

        Args:
            draws: draws of f at `points`, (draw, point) or (draw, point, output), in the user's
                units, or logits for classes; a function from a data frame to such draws; a trained
                `nn.Sequential`, whose dropout is then on; or a `Posterior`.
            noise_sd: one number, one for each output, or one for each draw. Without it, draws and
                networks take the reference's.
        """
        require_method_name(name, self.posteriors)
        summary, reference = self.summary, self._reference
        guest = admit(draws, name, reference, self.train, self._points, noise_sd)
        rows = None if self.test is None else held_out_probes(self.test.x, summary["seed"])
        judge = Judge(reference, self.probes, rows, summary["tolerance"], summary["seed"])
        methods = {**summary["methods"], name: plain(entry_of(guest, judge, self.test))}
        grown = {**summary, "methods": methods, "run": digest(summary["run"], guest.record.key)}
        return replace(self, summary=grown, posteriors={**self.posteriors, name: guest})

    @property
    def _reference(self) -> Posterior:
        if REFERENCE not in self.posteriors:
            raise InputError("This result has no reference; add hmc to its methods.")
        return self.posteriors[REFERENCE]

    def _points(self) -> np.ndarray:
        lines = (line.x for line in choose(self.train, self._reference))
        return distinct_rows([*self.probes.values(), *([self.test.x] if self.test else ()), *lines])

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
    train, test, probes = files.read_rows(source.rows, summary["run"], encoding)
    posteriors = {name: replace(each, train=train) for name, each in posteriors.items()}
    return Result(summary, posteriors, train, test, probes)


def load_posterior(path: str | Path) -> Posterior:
    """One stored fit: a run's METHOD.nc, or a grid's fits/KEY.nc."""
    if not Path(path).is_file():
        raise InputError(f"{path} is no file; give a run's METHOD.nc or a grid's fits/KEY.nc.")
    return files.read_posterior(Path(path))
