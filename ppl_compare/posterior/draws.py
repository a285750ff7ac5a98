"""Draws of f at fixed points: all that a verdict on fidelity needs of a method or a reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_compare.data.probes import Probes
from ppl_compare.model.likelihoods.base import Likelihood, Parameters


class Points(NamedTuple):
    """The probe points, region after region; and then any test rows that are not among them."""

    x: np.ndarray
    regions: Mapping[str, slice]
    test_rows: slice | None = None  # at which predictions are compared

    @classmethod
    def of(cls, probes: Probes, test: np.ndarray | None = None) -> Self:
        parts = [*probes.values()]
        is_probed = test is not None and np.array_equal(probes.get("test", ()), test, True)
        parts += [] if test is None or is_probed else [test]
        slices = [slice(*ends) for ends in pairwise(accumulate(map(len, parts), initial=0))]
        regions = dict(zip(probes, slices, strict=False))
        rows = None if test is None else regions["test"] if is_probed else slices[-1]
        return cls(np.concatenate(parts), regions, rows)

    @property
    def diagnosed(self) -> Probes:
        """A reference is certified wherever a verdict leans on it."""
        found = {name: self.x[at] for name, at in self.regions.items()}
        is_apart = self.test_rows not in (None, *self.regions.values())
        return found | ({"held-out": self.x[self.test_rows]} if is_apart else {})


@dataclass(frozen=True, eq=False, repr=False)
class FunctionDraws:
    f: np.ndarray  # (chain, draw, point, function), in the user's units
    regions: Mapping[str, slice]  # this and the next are as for `Points`
    test_rows: slice | None = None
    likelihood: Likelihood | None = None  # None for a model that is not ours
    parameters: Parameters = field(default_factory=dict)  # the likelihood's, (draw, 1, output)
    finite: bool = False  # they are the whole distribution, as an ensemble's members are
    unconverged: str = ""  # the status of their fit, if it has not converged
    joint: bool = True  # a draw is one function, so that the points' dependence means something

    @property
    def probed(self) -> np.ndarray:
        """f in all the regions."""
        return self.f[:, :, : max(at.stop for at in self.regions.values())]

    @property
    def judged(self) -> np.ndarray:
        """The part of that which data can tell, such as centred logits."""
        return self.likelihood.judged(self.probed) if self.likelihood else self.probed

    def predictive(self, points: slice | None) -> Any:
        assert self.likelihood is not None
        return self.likelihood.predictive(np.concatenate(self.f[:, :, points]), self.parameters)
