"""A posterior that is draws of the weights, as HMC and VI give."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Network, Weights
from ppl_compare.posterior import export
from ppl_compare.posterior.evaluation import Evaluator, mask_name
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class WeightPosterior(Posterior):
    kind: ClassVar[str] = "weights"

    def weights(self) -> xr.Dataset:
        return self.variables().copy(deep=True)

    def features(self, x: np.ndarray) -> np.ndarray | None:
        weights, size = self._evaluator().weights, self.network.tile_rows
        rows = np.split(self.encoding.encode_x(x).astype(np.float32), range(size, len(x), size))
        parts: Any = [self.network.features(NUMPY, weights, each) for each in rows]
        return None if parts[0] is None else np.concatenate(parts)

    def as_module(self, kept: np.ndarray, wrap: Callable[[int], Any]) -> Any:
        from ppl_compare.model.serving.draws import NetworkDraws

        own = self._evaluator()
        weights = {name: w[kept] if len(w) > 1 else w for name, w in own.weights.items()}
        masks = [None if mask is None else mask[kept] for mask in own.masks]
        return NetworkDraws(self.bound, self.encoding, len(kept), weights, masks, own.mode or {})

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
