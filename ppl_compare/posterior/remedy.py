"""A trained network's predictions, mended without training it again."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior import export
from ppl_compare.posterior.masks import MaskPosterior
from ppl_compare.posterior.posterior import Groups, Posterior
from ppl_compare.posterior.record import HEAD, Record
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.posterior.weights import WeightPosterior

SCALES = SPREAD, TEMPERATURE = "spread", "temperature"  # as for `Likelihood.rescaled`
BASES = {each.kind: each for each in (WeightPosterior, MaskPosterior, TabulatedPosterior)}
SERVED_HEADS = 400


@dataclass(frozen=True, eq=False, repr=False)
class Remedy(Posterior):
    """The `base`'s draws, rescaled; or with a `head`, that on the base's features.

    `draws` holds the scales, the likelihood's parameters, and any head (unit and bias, output).
    """

    kind: ClassVar[str] = "remedy"
    base: Posterior = field(kw_only=True)

    @classmethod
    def of(cls, base: Posterior, record: Record, head: np.ndarray | None = None) -> Self:
        shape = base.shape if head is None else head.shape[:2]
        own = {*base.likelihood.priors, *base.likelihood.fixed} & base.draws.keys()
        draws = {
            name: np.broadcast_to(base.draws[name][0, 0], (*shape, base.likelihood.outputs))
            for name in own
        }
        draws |= dict.fromkeys(SCALES, np.ones(shape)) | ({} if head is None else {HEAD: head})
        base = replace(base, row_parameters=None)
        return cls(base.bound, base.encoding, draws, record, train=base.train, base=base)

    @property
    def scales(self) -> dict[str, float]:
        return {name: float(self.draws[name][0, 0]) for name in SCALES}

    @property
    def prediction_cost(self) -> int | None:
        cost = self.base.prediction_cost
        return cost and cost + np.size(self.draws.get(HEAD, ()))

    @property
    def passes(self) -> int | None:
        return self.base.passes

    def with_parameters(self, parameters: Mapping[str, np.ndarray]) -> Self:
        own = {n: np.full(self.shape, v.item()) for n, v in parameters.items() if n in SCALES}
        found = super().with_parameters({n: v for n, v in parameters.items() if n not in SCALES})
        return replace(found, draws={**found.draws, **own})

    def of_module(self, facts: Mapping[str, Any] | None, output: Any = None) -> Self:
        return replace(super().of_module(facts, output), base=self.base.of_module(facts))

    def knows(self, x: np.ndarray) -> bool:
        return self.base.knows(x)

    def known_along(self, line: np.ndarray, feature: int) -> np.ndarray:
        return self.base.known_along(line, feature)

    def served_draws(self) -> int:
        return SERVED_HEADS if HEAD in self.draws else self.base.served_draws()

    def as_module(self, kept: np.ndarray, wrap: Callable[[int], Any]) -> Any:
        from ppl_compare.model.serving.wrappers import Remedied

        table: dict[str, Any] = self.scales
        if HEAD in self.draws:
            table[HEAD], kept = np.concatenate(self.draws[HEAD])[kept], np.arange(1)
        return Remedied(self.base.as_module(kept, wrap), self.likelihood, table)

    def variables(self) -> xr.Dataset:
        return export.dataset(self.draws, lambda _, rank: ("unit", "output")[2 - rank :])

    def to_arrays(self) -> Groups:
        stated = xr.Dataset(attrs={"kind": self.base.kind, "method": self.base.method})
        own = {f"base.{name}": group for name, group in self.base.to_arrays().items()}
        return {**super().to_arrays(), "base": stated, **own}

    @classmethod
    def from_arrays(
        cls, bound: BoundModel, encoding: Encoding, record: Record, groups: Groups
    ) -> Self:
        draws = {str(name): values.to_numpy() for name, values in groups.pop("posterior").items()}
        kind, method = (groups["base"].attrs[key] for key in ("kind", "method"))
        own = {n.removeprefix("base."): g for n, g in groups.items() if n.startswith("base.")}
        base = BASES[kind].from_arrays(bound, encoding, replace(record, method=method), own)
        return cls(bound, encoding, draws, record, base=base)

    def _take(self, chains: np.ndarray, draws: np.ndarray) -> Posterior:
        base = self.base if HEAD in self.draws else self.base.take(chains=chains, draws=draws)
        return replace(super()._take(chains, draws), base=base)  # type: ignore[call-arg]

    def _f(self, x: np.ndarray) -> np.ndarray:
        return self._from(self.base._f, x)

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        of_base = self.base._marginals()
        return lambda x: self._from(of_base, x)

    def _from(self, of_base: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        likelihood, outputs = self.likelihood, self.likelihood.outputs
        if HEAD in self.draws:
            head = self.draws[HEAD].reshape(math.prod(self.shape), -1, outputs)
            f = np.empty((len(head), len(x), likelihood.functions))
            f[..., :outputs] = self.base.features(x) @ head[:, :-1] + head[:, -1:]
            if likelihood.functions > outputs:
                f[..., outputs:] = of_base(x)[..., outputs:]
        else:
            f = of_base(x)
        scales = {**self.scales, **(self.row_parameters(x) if self.row_parameters else {})}
        return likelihood.rescaled(NUMPY, f, scales[SPREAD], scales[TEMPERATURE])
