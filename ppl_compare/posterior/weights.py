"""A posterior that is draws of the weights, as HMC and VI give."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.errors import require_count
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.networks.base import Network, Weights
from ppl_compare.posterior import export, thinning
from ppl_compare.posterior.evaluation import Evaluator, mask_name
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class WeightPosterior(Posterior):
    kind: ClassVar[str] = "weights"

    def weights(self) -> xr.Dataset:
        return self.variables().copy(deep=True)

    def to_torch(self, draws: int | None = None) -> Any:
        from ppl_compare.model.served import Inputs, Served

        count = thinning.usual_count(self) if draws is None else require_count("draws", draws)
        kept, (chains, each) = thinning.positions(self, count), self.shape
        flat = (each * np.arange(chains)[:, None] + kept).ravel()
        evaluator, encoding = self._evaluator(), self.encoding
        inputs = (encoding.used, encoding.indicates, encoding.fill, encoding.x_mean, encoding.x_sd)
        return Served(
            self.bound,
            Inputs(len(encoding.features), *inputs),
            self.likelihood.f_units(encoding.units),
            {name: w[flat] if len(w) > 1 else w for name, w in evaluator.weights.items()},
            [None if mask is None else mask[flat] for mask in evaluator.masks],
            evaluator.mode or {},
            {name: values[flat] for name, values in self.likelihood_parameters().items()},
            kept.tolist(),
            len(flat),
        )

    def input_influence(self) -> np.ndarray | None:
        if (name := self.network.input_weights) is None:
            return None
        return np.square(self.draws[name][:, :200]).mean(axis=(0, 1, 3))

    def variables(self) -> xr.Dataset:
        dims = {name: row.dims for name, row in self.network.parameters.items()}
        dims |= {mask_name(i): (f"masked{i}",) for i in range(len(self.network.sites))}
        return export.dataset(
            self.draws, lambda name, _: dims.get(name, (self.network.output_dim,))
        )

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        """With each array checked against the model."""
        stored = groups.pop("posterior")
        shapes = shapes_of(bound, stored)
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


def as_group(network: Network, weights: Weights) -> xr.Dataset:
    """One set of the weights, as it is stored."""
    return xr.Dataset({name: (network.parameters[name].dims, w) for name, w in weights.items()})


def from_group(network: Network, group: xr.Dataset) -> dict[str, np.ndarray]:
    return {n: group[n].to_numpy().reshape(row.shape) for n, row in network.parameters.items()}


def shapes_of(bound: BoundModel, present: Container) -> dict[str, tuple[int, ...]]:
    """Of one draw: all that is learned, and any fixed parameters and masks that are `present`."""
    network, likelihood = bound.network, bound.likelihood
    shapes = {name: row.shape for name, row in network.parameters.items()}
    own = [*likelihood.priors, *(name for name in likelihood.fixed if name in present)]
    shapes |= dict.fromkeys(own, (likelihood.outputs,))
    masks = {mask_name(i): (site.units,) for i, site in enumerate(network.sites)}
    return shapes | {name: shape for name, shape in masks.items() if name in present}
