"""Laplace's posterior: draws of the weights, in a network that is linear in them."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.networks.base import Weights
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.posterior.posterior import Groups
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior, as_group, from_group, shapes_of


@dataclass(frozen=True, eq=False, repr=False)
class LinearisedPosterior(WeightPosterior):
    """f(x; w) = f(x; m) + J(x) (w − m) around the mode m. `draws` holds the weights that vary."""

    kind: ClassVar[str] = "linearised"

    mode: Weights = field(kw_only=True)

    @property
    def prediction_cost(self) -> int:
        return (1 + self.shape[1]) * self.network.row_cost

    @property
    def passes(self) -> int:
        return 1 + self.shape[1]

    def weights(self) -> xr.Dataset:
        fixed = {n: np.broadcast_to(m, (*self.shape, *m.shape)) for n, m in self.mode.items()}
        own = {name: values.copy() for name, values in self.draws.items()}
        return replace(self, draws=fixed | own).variables()

    def input_influence(self) -> np.ndarray | None:
        name = self.network.input_weights
        return None if name is None else np.square(self.mode[name]).mean(axis=1)

    def to_arrays(self) -> Groups:
        return {**super().to_arrays(), "parameters": as_group(self.network, self.mode)}

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        stored, centre = groups.pop("posterior"), groups.pop("parameters")
        shapes, lead = shapes_of(bound, stored), (stored.sizes["chain"], stored.sizes["draw"])
        draws = {n: stored[n].to_numpy().reshape(lead + shapes[n]) for n in shapes if n in stored}
        return cls(bound, encoding, draws, record, groups, mode=from_group(bound.network, centre))

    def _evaluator(self) -> Evaluator:
        return Evaluator.of(self.bound, self.draws, self.encoding, self.mode)
