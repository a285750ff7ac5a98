"""The best prediction that ignores the inputs, under a fit's own likelihood."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Posterior):
    kind: ClassVar[str] = "constant"

    @classmethod
    def of(cls, like: Posterior, rows: Dataset) -> Self:
        likelihood, units = like.likelihood, like.likelihood.f_units(like.encoding.units)
        f, logs = likelihood.constant(like.encoding.encode_y(rows.y))
        draws = {"f": f * units.sd + units.mean, **likelihood.split(np.exp(logs))}
        record = Record(cls.kind, 0, True, "", {}, finite=True)
        return cls(like.bound, like.encoding, {n: v[None, None] for n, v in draws.items()}, record)

    def _f(self, x: np.ndarray) -> np.ndarray:
        return np.repeat(self.draws["f"], len(x), axis=1)
