"""What every check gives: entries of summary.json, from posteriors and rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.probes import Probes, held_out_probes
from ppl_compare.posterior.posterior import Posterior

NO_REFERENCE = "No reference was fitted; add hmc to the methods for a verdict."
Entries = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the posteriors of a run are measured against."""

    reference: Posterior | None
    test: Dataset | None
    probes: Probes
    test_points: np.ndarray | None  # the inputs at which the predictive verdict is taken
    tolerance: float
    seed: int
    train: Dataset | None = None
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)  # test rows' labels, by column
    clusters: np.ndarray | None = None  # test rows' groups, where whole ones were held out

    @classmethod
    def of(
        cls,
        reference: Posterior | None,
        train: Dataset,
        test: Dataset | None,
        probes: Probes,
        tolerance: float,
        seed: int,
    ) -> Self:
        if test is None:
            return cls(reference, None, probes, None, tolerance, seed, train)
        clusters = test.blocks.codes if test.blocks and test.blocks.kind == "group" else None
        points = None if reference is None else held_out_probes(reference.encoding, test.x, seed)
        return cls(reference, test, probes, points, tolerance, seed, train, test.groups, clusters)


class Check:
    """It is made once for a run. A subclass overrides `of_method`, `of_run` or both."""

    # If it needs a reference and there is none, it is not made, and these two are reported.
    needs_reference: ClassVar[bool] = False
    of_method_without_reference: ClassVar[Entries] = {}
    of_run_without_reference: ClassVar[Entries] = {}

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    @property
    def reference(self) -> Posterior:
        assert self.setting.reference is not None
        return self.setting.reference

    def of_method(self, posterior: Posterior) -> Entries:
        """What it adds to `methods.NAME`."""
        return {}

    def of_run(self) -> Entries:
        """What it adds to the top of the summary."""
        return {}
