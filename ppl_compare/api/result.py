"""What a comparison returns, and its way to and from a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_compare.adapters.external import as_posterior, distinct_rows, is_module, require_rows_of
from ppl_compare.api.judging import Judging, under_other_priors
from ppl_compare.api.reference import Reference
from ppl_compare.checks.finding import Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.errors import InputError
from ppl_compare.methods.registry import require_method_name
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.reference.graded import GradedDraws
from ppl_compare.report.slices import choose
from ppl_compare.report.summary import of_method, of_recommendation
from ppl_compare.report.tables import grade, standing
from ppl_compare.store.folder import DRAWS, ROWS, RUN, Folder
from ppl_compare.store.keys import digest
from ppl_compare.store.netcdf import is_ours
from ppl_compare.store.posteriors import read_posterior
from ppl_compare.store.run import Run, read_run, write_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Run):
    """What `compare` and `load` return.

    Attributes:
        summary: the verdicts and scores, as in summary.json.
        posteriors: each method's `Posterior`, by name.
        train, test: the rows that were fitted, and those that were scored.
        probes: the inputs at which functions were compared, by region.
    """

    def __repr__(self) -> str:
        verdicts = (f"{name}: {standing(self.summary, name)}" for name in self.summary["methods"])
        return f"Result({self.summary['data']['name']!r}, {', '.join(verdicts)})"

    def __str__(self) -> str:
        """What the command prints."""
        from ppl_compare.report.terminal import first_screen

        return first_screen(self.summary)

    def _repr_html_(self) -> str:
        from ppl_compare.report.page import notebook

        return notebook(self)

    def plot(self) -> dict[str, "Figure"]:
        """The report's figures by name. pyplot does not manage them; save one with `savefig`."""
        from ppl_compare.report.page import figures

        return figures(self)

    @property
    @default_errstate
    def points(self) -> pd.DataFrame:
        """The inputs at which `judge` needs draws: probe points, test rows and plotted lines."""
        return self.train.schema.frame(distinct_rows(self._points()))

    @property
    @default_errstate
    def reference(self) -> Reference:
        """HMC's draws of f with the model and the rows, which can be saved and shared."""
        if (hmc := self.posteriors.get(REFERENCE)) is None:
            raise InputError('This result has no reference; compare with "hmc" among the methods.')
        summary, points = self.summary, self._judging(self.test).points
        facts = {
            "split": summary["data"].get("split"),
            "log_likelihood": summary["methods"][REFERENCE]["log_likelihood"],
            "sampler": summary["methods"][REFERENCE]["settings"],
            "versions": summary["versions"],
        }
        graded = GradedDraws.of(hmc, points, len(self.train), summary["seed"])
        own = self.train, self.test, points, summary["seed"], summary["tolerance"], facts
        name = f"{self.train.name}/{hmc.model.label}"
        return Reference(
            name, graded, hmc.bound, hmc.encoding, *own, [*under_other_priors(hmc, points)]
        )

    @default_errstate
    def judge(
        self,
        draws: Any,
        name: str = "yours",
        *,
        noise_sd: Any = None,
        finite: bool = False,
        trained_on: Dataset | None = None,
    ) -> "Result":
        """A copy of this result with one more method, which was fitted elsewhere to `train`.

        Args:
            draws: draws of f at `points`, (draw, point) or (draw, point, output), in the user's
                units, or logits for classes; the same as a labelled `xarray.DataArray`, with its
                dims and classes in any order; a function from a data frame to such draws; a
                trained `nn.Module`, whose dropout is then on; draws of the sites of `pc.Joint`'s
                models, as a dict or an ArviZ object; or a `Posterior`.
            name: what the summary and the report call it.
            noise_sd: one number, or an array over some of the draws, points and outputs; or a
                function from a data frame to one. Without it, draws and networks take HMC's, or
                else the first method's.
            finite: the draws are all that the method has, as an ensemble's members are.
            trained_on: the rows that it was fitted to, which must be those of `train`. Without
                them, a network is not scored on test rows that `compare` took from its data.
        """
        require_method_name(name, self.posteriors)
        if trained_on is not None:
            require_rows_of(self.lead, trained_on)
        added = as_posterior(draws, name, self.lead, self.train, self._points, noise_sd, finite)
        summary, fits, judging = self.summary, {**self.posteriors}, self._judging(self.test)
        skipped = summary.get("recommendation", {}).get("skipped", {})
        if judging.is_refuted_by(added) and judging.hmc:
            fits[REFERENCE] = judging.hmc
            summary = summary | self._withdrawn(judging, fits)
        given = trained_on is not None or summary["data"].get("split") == "given"
        if may_have_seen := is_module(draws) and self.test is not None and not given:
            judging = replace(self._judging(None), hmc=judging.hmc)
        found = judging.findings(added)
        for check in ("predictions", "calibration") * may_have_seen:
            found[check] = replace(found[check], cause="may_have_seen")
        methods = {**summary["methods"], name: of_method(added, found)}
        grown = {**summary, "methods": methods, "run": digest(summary["run"], added.record.key)}
        grown["recommendation"] = of_recommendation(methods, grade(summary), skipped)
        return replace(self, summary=grown, posteriors={**fits, name: added})

    def _judging(self, test: Dataset | None) -> Judging:
        split = Split(self.train, test, self.summary["seed"])
        return Judging(
            self.posteriors.get(REFERENCE), split, self.probes, self.summary["tolerance"]
        )

    def _withdrawn(self, judging: Judging, fits: Mapping[str, Posterior]) -> dict[str, Any]:
        """The parts of the summary that leant on a reference which is now refuted."""
        methods = {
            name: self.summary["methods"][name]
            | judging.entry(fit, only_fidelity=name != REFERENCE)
            for name, fit in fits.items()
        }
        anew = judging.summary(self.lead, methods)
        return {key: anew[key] for key in ("methods", "reference", "mixture_test")}

    def _points(self) -> list[np.ndarray]:
        lines = (line.x for line in choose(self.train, self.lead))
        return [*self.probes.values(), *([self.test.x] if self.test else ()), *lines]

    def save(self, folder: str | Path, *, overwrite: bool = False, report: bool = True) -> Path:
        """Write the summary, the posteriors, the figures and report.html; return the last's path.

        Args:
            folder: it is made if need be. A file in it that no run wrote is never replaced.
            overwrite: whether to replace a different run, or this one sampled further.
            report: False leaves out the figures, the page and the table, and returns the path of
                summary.json. `ppl-compare report` draws them later.
        """
        target = Folder(Path(folder))
        with target.claimed():
            target.require_room(RUN, None if overwrite else self.summary["run"])
            if not overwrite:
                _refuse_a_longer_run(self, target)
            store(self, target, report=report)
        return target.report if report else target.summary


def _refuse_a_longer_run(result: Result, folder: Folder) -> None:
    def transitions(summary: Mapping[str, Any]) -> int:
        settings = summary["methods"].get(REFERENCE, {}).get("settings", {})
        return settings.get("warm_up", 0) + settings.get("draws", 0)

    if folder.kind and transitions(folder.read_summary()) > transitions(result.summary):
        raise InputError(
            f"{folder.path} holds this run with a longer reference; choose another folder, "
            "or replace it with overwrite=True."
        )


def store(result: Result, folder: Folder, *, report: bool = True) -> None:
    """The caller holds the folder."""
    with folder.replacing() as new:
        write_run(result, new, folder.unfinished)
        if report:
            from ppl_compare.report.page import contents  # Matplotlib is slow to import

            new.write(contents(result))


def load_run(folder: str | Path) -> Result:
    run = Folder(Path(folder))
    if run.kind == DRAWS:
        raise InputError(f"{folder} is from compare_draws, and holds no fit; open its report.html.")
    return Result(**vars(read_run(run)))


def load_posterior(path: str | Path, train: Dataset | None = None) -> Posterior:
    """One stored fit.

    Args:
        path: a run's METHOD.nc, or a grid's fits/KEY.nc.
        train: the rows that it was fitted to, which the file does not hold. `Judge` needs its
            reference's. Any other rows are refused.
    """
    wanted = "give a run's METHOD.nc or a grid's fits/KEY.nc"
    if not isinstance(path, str | PathLike) or not Path(path).is_file():
        raise InputError(f"{path} is no file; {wanted}.")
    path = Path(path)
    try:
        posterior = read_posterior(path)
    except InputError as error:
        if path.name != ROWS and is_ours(path):
            raise
        raise InputError(f"{path} holds no posterior that ppl-compare stored; {wanted}.") from error
    return posterior if train is None else posterior.with_rows(train)
