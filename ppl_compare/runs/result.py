"""What a comparison returns, and its way to and from a folder."""

import json
from collections.abc import Mapping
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
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.runs import files
from ppl_compare.runs.cache import digest
from ppl_compare.runs.folder import Folder
from ppl_compare.runs.guests import admit, distinct_rows, is_module, require_rows_of
from ppl_compare.runs.slices import choose
from ppl_compare.runs.summary import entry_of, plain

MAY_HAVE_SEEN = (
    "It is not scored, for it may have been trained on the test rows. Give compare other rows as "
    "test; or train it on result.train, and say so with trained_on=result.train."
)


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
    @default_errstate
    def points(self) -> pd.DataFrame:
        """The inputs at which `judge` needs draws: probe points, test rows and plotted lines."""
        return self.train.schema.frame(self._points())

    @default_errstate
    def judge(
        self,
        draws: Any,
        name: str = "yours",
        *,
        noise_sd: Any = None,
        trained_on: Dataset | None = None,
    ) -> "Result":
        """A copy of this result with one more method, which was fitted elsewhere to `train`.

        Args:
            draws: draws of f at `points`, (draw, point) or (draw, point, output), in the user's
                units, or logits for classes; a function from a data frame to such draws; a trained
                `nn.Sequential`, whose dropout is then on; or a `Posterior`.
            name: what the summary and the report call it.
            noise_sd: one number, one for each output, or one for each draw. Without it, draws and
                networks take the reference's.
            trained_on: the rows that it was fitted to, which must be those of `train`. Without
                them, a network is not scored on test rows that `compare` took from its data.
        """
        require_method_name(name, self.posteriors)
        summary, reference, test = self.summary, self._reference, self.test
        if trained_on is not None:
            require_rows_of(reference, trained_on)
        guest = admit(draws, name, reference, self.train, self._points, noise_sd)
        given = trained_on is not None or summary["data"].get("split") == "given"
        if may_have_seen := is_module(draws) and test is not None and not given:
            test = None
        rows = None if test is None else held_out_probes(test.x, summary["seed"])
        judge = Judge(reference, self.probes, rows, summary["tolerance"], summary["seed"])
        entry = entry_of(guest, judge, test)
        if may_have_seen:
            entry["predictive_reason"] = MAY_HAVE_SEEN
        methods = {**summary["methods"], name: plain(entry)}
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
        `overwrite` is true. A file that no run wrote is never replaced.
        """
        target = Folder(Path(folder))
        with target.claimed():
            target.require_room(self.posteriors, None if overwrite else self.summary["run"])
            if not overwrite:
                _refuse_a_longer_run(self, target)
            store(self, target)
        return target.report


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
    # The report is drawn from results, so it sits above this module and is loaded late.
    from ppl_compare.report.page import write_report

    text = json.dumps(result.summary, indent=2, ensure_ascii=False, allow_nan=False)
    encoding = next(iter(result.posteriors.values())).encoding
    with folder.replacing(whole=True) as new:
        files.write_bytes(new.summary, f"{text}\n".encode())
        for method, posterior in result.posteriors.items():
            files.write_posterior(new.posterior(method), posterior)
        files.write_rows(
            new.rows, result.summary["run"], encoding, result.train, result.test, result.probes
        )
        write_report(result, new)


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
