"""The fits to several folds as one posterior, which predicts each row by a fit that lacked it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from ppl_compare.model.likelihoods.predictive import Columns
from ppl_compare.posterior.posterior import Posterior, Value


@dataclass(frozen=True, eq=False, repr=False)
class OutOfFold(Posterior):
    """A row of inputs ends with one more column, which holds its fold. It is never stored."""

    kind: ClassVar[str] = "folds"
    fits: Sequence[Posterior] = field(kw_only=True)

    @classmethod
    def of(cls, whole: Posterior, fits: Sequence[Posterior]) -> Self:
        return cls(whole.bound, whole.encoding, {}, whole.record, fits=fits)

    @property
    def shape(self) -> tuple[int, int]:
        return self.fits[0].shape

    def map_predictive(self, x: np.ndarray, use: Callable[[Any, slice], Value]) -> list[Value]:
        def of_run(fit: Posterior, run: slice) -> list[Value]:
            def shifted(predictive: Any, at: slice) -> Value:
                stop = min(run.start + at.stop, run.stop)
                return use(predictive, slice(run.start + at.start, stop))

            return fit.map_predictive(x[run, :-1], shifted)

        return [each for run in self._runs(x) for each in of_run(*run)]

    def exact_log_scores(self, x: np.ndarray, y: np.ndarray) -> Columns:
        parts = [fit.exact_log_scores(x[run, :-1], y[run]) for fit, run in self._runs(x)]
        return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}

    def _f(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError("The folds have no draws in common.")

    def _runs(self, x: np.ndarray) -> Iterator[tuple[Posterior, slice]]:
        ends = [0, *np.flatnonzero(np.diff(x[:, -1])) + 1, len(x)]
        return ((self.fits[int(x[a, -1])], slice(a, b)) for a, b in pairwise(ends))
