"""A reference that needs no sampling: a published one, or one that was saved."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_compare.adapters.external import as_posterior, distinct_rows, is_module, require_rows_of
from ppl_compare.checks.fidelity.check import Fidelity
from ppl_compare.checks.finding import Finding, Split
from ppl_compare.checks.judge import Setting, judge
from ppl_compare.data.dataset import Dataset
from ppl_compare.errors import InputError, require_positive, unknown
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE, Record
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.reference import suite
from ppl_compare.reference.certificate import Certificate
from ppl_compare.report.summary import Entry, of_method
from ppl_compare.store.references import StoredReference, describe, read_reference, write_reference


@dataclass(frozen=True, eq=False, repr=False)
class Reference(StoredReference):
    """HMC's draws of f for one model and one split of the rows. It needs no torch and no JAX.

    >>> reference = Reference.load("diabetes/mlp-50")
    >>> reference.judge(my_draws(reference.train, reference.points))["verdict"]

    Attributes:
        train, test: the rows to fit, and those on which a method is scored.
        provenance: how it was made and checked.
    """

    @classmethod
    @default_errstate
    def load(cls, name_or_path: str | Path) -> Self:
        """One of `references()` by its name, or a file that `save` wrote."""
        return cls(**vars(read_reference(located(name_or_path))))

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write it as one file, which holds the training and test rows too.

        Args:
            path: such as "mine.nc".
            overwrite: whether to replace a different reference. No other file is ever replaced.
        """
        if (path := Path(path)).exists():
            if not (held := path.is_file() and describe(path)):
                raise InputError(f"{path} exists, and holds no reference; choose another name.")
            if held["version"] != self.version and not overwrite:
                raise InputError(
                    f"{path} holds another reference; choose another name, or replace it with "
                    "overwrite=True."
                )
        write_reference(path, self)
        return path

    @property
    def model(self) -> Model:
        return self.bound.spec

    @property
    def grade(self) -> str:
        """ "certified", "provisional" or "none"."""
        return self.graded.grade

    @property
    def certificate(self) -> Certificate:
        return self.graded.certificate

    @property
    def points(self) -> pd.DataFrame:
        """The inputs at which `judge` needs draws: the probe points and the test rows."""
        return self.train.schema.frame(distinct_rows(self._points()))

    @default_errstate
    def judge(
        self,
        draws: Any,
        name: str = "yours",
        *,
        noise_sd: Any = None,
        finite: bool = False,
        trained_on: Dataset | None = None,
    ) -> Entry:
        """A method's verdicts, distances and scores, as under `methods.NAME` in summary.json.

        Args:
            draws, name, noise_sd, finite, trained_on: as for `Result.judge`.
        """
        if trained_on is not None:
            require_rows_of(self._fit, trained_on)
        added = as_posterior(draws, name, self._fit, self.train, self._points, noise_sd, finite)
        given = trained_on is not None or self.provenance["split"] == "given"
        setting = self._setting
        if may_have_seen := is_module(draws) and self.test is not None and not given:
            setting = replace(setting, split=Split(self.train, None, self.seed))
        withheld = Finding("inconclusive", "may_have_seen")
        found = judge(added, setting)
        return of_method(
            added, found | dict.fromkeys(("predictions", "calibration") * may_have_seen, withheld)
        )

    def with_tolerance(self, tolerance: float) -> Self:
        """For verdicts under another tolerance, which must be above its floor."""
        tolerance, floor = require_positive("tolerance", tolerance), self.certificate.floor
        if self.grade == "certified" and floor is not None and floor >= tolerance:
            raise InputError(
                f"The floor of {self.name} is {floor:.3f}, so it cannot resolve a tolerance of "
                f"{tolerance:g}; give a larger one."
            )
        return self if tolerance == self.tolerance else replace(self, tolerance=tolerance)

    def __repr__(self) -> str:
        chains, draws = self.graded.draws.f.shape[:2]
        return f"Reference({self.name!r}, {self.grade}, {chains} × {draws} draws)"

    def _points(self) -> list[np.ndarray]:
        return [self.probed.x, *([self.test.x] if self.test else ())]

    @cached_property
    def _fit(self) -> Posterior:
        """What a candidate is read like, and takes its noise from if it has none."""
        draws, record = self.graded.draws, Record(REFERENCE, self.seed, True, "", {})
        found = TabulatedPosterior.of(draws.f, self.probed.x, self, record)
        own = {n: values.reshape(*found.shape, -1) for n, values in draws.parameters.items()}
        return replace(found.with_parameters(own), train=self.train)

    @cached_property
    def _setting(self) -> Setting:
        fidelity = Fidelity(self.graded, self.tolerance, self.seed, lambda: self.other_priors)
        split = Split(self.train, self.test, self.seed)
        return Setting(fidelity, self.tolerance, split, self.probed)


def located(name_or_path: Any) -> Path:
    """The file of a reference."""
    if not isinstance(name_or_path, str | PathLike):
        raise InputError(
            f"Give a reference's name or path, not a {type(name_or_path).__name__}; "
            "pc.references() lists the names, and Reference.save writes a file."
        )
    if name_or_path in suite.published():
        return suite.path_of(str(name_or_path))
    if not (path := Path(name_or_path)).is_file():
        raise unknown("reference or file", str(name_or_path), suite.published())
    if not describe(path):
        raise InputError(
            f"{path} holds no reference; write one with pc.load(FOLDER).reference.save(PATH)."
        )
    return path


def references() -> pd.DataFrame:
    """The published references, each with what it tests and how far it can be trusted."""

    def row(name: str) -> dict[str, Any]:
        stated = describe(suite.path_of(name))
        certificate, facts = Certificate.of(stated["certificate"]), stated["provenance"]
        return {
            "name": name,
            **{key: facts[key] for key in ("tests", "likelihood", "train_rows", "parameters")},
            "grade": certificate.grade,
            "floor": certificate.floor,
            "nuts_distance": facts["nuts"]["distance"],
            "version": stated["version"],
        }

    return pd.DataFrame(map(row, suite.published()))
