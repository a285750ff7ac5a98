"""Dropout's posterior: one set of parameters, and the seed of the masks that make its draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import ENOUGH_POINTS, most_points
from ppl_compare.errors import notify
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.networks.base import Network, Site, Weights
from ppl_compare.posterior.evaluation import Evaluator, mask_name
from ppl_compare.posterior.memo import Memo
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior, as_group, from_group
from ppl_compare.seeds import stratified_uniform

MOST_MASKED = 250_000_000  # values of weights that are written out at once: 1 GB
LARGE = 1_000_000  # parameters
COSTLY = 20_000  # multiplications for a row of a graph, which is in single precision anyway


def usual_draws(network: Network) -> int:
    """Each is a forward pass, and a value of every output at every row that is predicted."""
    can_be_acquitted = most_points(network.outputs) >= ENOUGH_POINTS
    return 4_000 if network.size <= LARGE and can_be_acquitted else 1_000


@dataclass(frozen=True, eq=False, repr=False)
class MaskPosterior(WeightPosterior):
    """Each draw has one mask for all rows, so it is one function.

    `draws` holds only the likelihood's parameters.
    """

    kind: ClassVar[str] = "masks"

    means: Weights = field(kw_only=True)  # M, and the network's other parameters
    rates: tuple[float, ...] = field(kw_only=True)  # the drop rate at each of its sites
    mask_seed: int = field(kw_only=True)
    count: int = field(kw_only=True)

    @classmethod
    def of(
        cls,
        bound: BoundModel,
        encoding: Encoding,
        fitted: Mapping[str, np.ndarray],
        record: Record,
        groups: Mapping[str, xr.Dataset],
        *,
        rates: tuple[float, ...],
        mask_seed: int,
        count: int,
    ) -> Self:
        """`fitted` holds one value of each parameter, the likelihood's included."""
        means = {name: np.asarray(fitted[name]) for name in bound.network.parameters}
        own = {
            name: np.broadcast_to(value, (1, count, len(value)))
            for name, value in fitted.items()
            if name not in means
        }
        masks: Any = {"means": means, "rates": rates, "mask_seed": mask_seed, "count": count}
        return cls(bound, encoding, own, record, groups, **masks)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.count

    @cached_property
    def masks(self) -> list[np.ndarray | None]:
        """(draw, unit) for each site. In a Latin hypercube, rare masks get their exact share."""
        rng = np.random.default_rng(self.mask_seed)

        def mask(site: Site, rate: float) -> np.ndarray:
            kept = stratified_uniform(rng, self.count, site.units) >= rate
            return kept / np.float32(1 - rate) if site.inverted else kept

        pairs = zip(self.network.sites, self.rates, strict=True)
        return [mask(site, rate) if rate else None for site, rate in pairs]

    def weights(self) -> xr.Dataset:
        """As for any posterior, but only the first draws where all would pass 1 GB."""
        part = self._affordable()
        own = {name: np.require(values, requirements="W") for name, values in part.draws.items()}
        return replace(part, draws=own).variables()

    def weight_average(self) -> Posterior:
        means = dict(self.means)
        for site, rate in zip(self.network.sites, self.rates, strict=True):
            if site.weights:
                means[site.weights] = means[site.weights] * (1 - rate)
        own = {name: values[:, :1] for name, values in self.draws.items()}
        return self._of_weights({name: mean[None, None] for name, mean in means.items()} | own)

    def with_draws(self, count: int) -> Self:
        """The same fit, with so many masks."""
        own = {n: np.broadcast_to(v[:, :1], (1, count, v.shape[2])) for n, v in self.draws.items()}
        return replace(self, draws=own, count=count)

    def to_arviz(self, data: Dataset | None = None) -> Any:
        return self._affordable().to_arviz(data)

    def input_influence(self) -> np.ndarray | None:
        name = self.network.input_weights
        return None if name is None else np.square(self.means[name]).mean(axis=1)

    def to_arrays(self) -> Groups:
        means = as_group(self.network, self.means)
        stated = {"seed": self.mask_seed, "draws": self.count}
        masks = xr.Dataset({"drop_rate": ("site", list(self.rates))}, attrs=stated)
        return {**super().to_arrays(), "parameters": means, "masks": masks}

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        own, stored, masks = (groups.pop(name) for name in ("posterior", "parameters", "masks"))
        return cls(
            bound,
            encoding,
            {str(name): values.to_numpy() for name, values in own.items()},
            record,
            groups,
            means=from_group(bound.network, stored),
            rates=tuple(masks["drop_rate"].to_numpy().tolist()),
            mask_seed=int(masks.attrs["seed"]),
            count=int(masks.attrs["draws"]),
        )

    def _take(self, chains: np.ndarray, draws: np.ndarray) -> Posterior:
        lead = len(chains), len(draws)
        found = {name: np.broadcast_to(m, (*lead, *m.shape)) for name, m in self.means.items()}
        for index, (site, mask) in enumerate(zip(self.network.sites, self.masks, strict=True)):
            if mask is not None and site.inverted:
                found[mask_name(index)] = np.broadcast_to(mask[draws], (*lead, site.units))
            elif mask is not None and site.weights:
                found[site.weights] = found[site.weights] * mask[draws, :, None]
        return self._of_weights(
            found | {n: v[np.ix_(chains, draws)] for n, v in self.draws.items()}
        )

    def _f(self, x: np.ndarray) -> np.ndarray:
        return self._remembered(super()._f)(x)

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._remembered(super()._marginals())

    def _remembered(self, work: Callable[[np.ndarray], np.ndarray]) -> Callable:
        costly = self.network.row_cost > COSTLY and any(
            site.inverted for site in self.network.sites
        )
        return partial(self._memo, work) if costly else work

    @cached_property
    def _memo(self) -> Memo:
        return Memo()

    def _evaluator(self) -> Evaluator:
        shared = {name: mean[None] for name, mean in self.means.items()}
        return Evaluator(self.bound, shared, self.masks, self.count, self.encoding)

    def _affordable(self) -> Posterior:
        if (most := max(1, MOST_MASKED // self.network.size)) < self.count:
            notify(
                f"Only the first {most:,} draws of the weights fit in 1 GB; `take` gives others."
            )
        return self.take(draws=slice(most))

    def _of_weights(self, draws: Weights) -> WeightPosterior:
        own = self.bound, self.encoding, draws, self.record, self.groups, self.train
        return WeightPosterior(*own, module=self.module)
