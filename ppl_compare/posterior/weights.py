"""A posterior that is draws of the weights, as HMC and VI give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.posterior import export
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class WeightPosterior(Posterior):
    kind: ClassVar[str] = "weights"

    def weights(self) -> xr.Dataset:
        return self.variables().copy(deep=True)

    def input_influence(self) -> np.ndarray | None:
        if (name := self.network.input_weights) is None:
            return None
        return np.square(self.draws[name][:, :200]).mean(axis=(0, 1, 3))

    def variables(self) -> xr.Dataset:
        table, output = self.network.parameters, (self.network.output_dim,)
        return export.dataset(
            self.draws, lambda name, _: table[name].dims if name in table else output
        )

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        """With each array checked against the model."""
        stored, likelihood = groups.pop("posterior"), bound.likelihood
        shapes = {name: row.shape for name, row in bound.network.parameters.items()}
        own = [*likelihood.priors, *(name for name in likelihood.fixed if name in stored)]
        shapes |= dict.fromkeys(own, (likelihood.outputs,))
        lead = stored.sizes["chain"], stored.sizes["draw"]
        draws = {name: stored[name].to_numpy().reshape(lead + shapes[name]) for name in shapes}
        return cls(bound, encoding, draws, record, groups)

    def _f(self, x: np.ndarray) -> np.ndarray:
        return self._evaluator()(self.encoding.encode_x(x))

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        evaluator = self._evaluator()
        return lambda x: evaluator.serial(self.encoding.encode_x(x))

    def _evaluator(self) -> Evaluator:
        return Evaluator.of(self.bound, self.draws, self.encoding)
