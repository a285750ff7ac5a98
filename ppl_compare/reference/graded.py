"""A reference as a value: draws of f, and how far they can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.spec import Model
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.posterior.floor import is_pinned
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.certificate import Certificate, certify
from ppl_compare.reference.chains import HMCPosterior
from ppl_compare.reference.monitor import Quantity, prior_weights
from ppl_compare.reference.provisional import Pooling
from ppl_compare.seeds import generator

PRIOR_DRAWS = 1_000
ALL_POINTS = "all"  # the one region of draws from a model that is not ours


class Provenance(NamedTuple):
    """The problem that its draws are of. Of a model that is not ours, only the names are known."""

    functions: Sequence[str]  # the names of those that are judged
    targets: Sequence[str] = ()
    classes: Sequence[Any] | None = None
    labels: bool = False  # whether the targets are classes or labels, and not numbers
    model: Model | None = None
    train_rows: int = 0

    @classmethod
    def of(cls, bound: BoundModel, encoding: Encoding, train_rows: int) -> Self:
        names, labels = bound.likelihood.judged_names(encoding.outputs), bool(encoding.labels)
        return cls(names, encoding.targets, encoding.classes, labels, bound.spec, train_rows)


@dataclass(frozen=True, eq=False, repr=False)
class GradedDraws:
    draws: FunctionDraws
    certificate: Certificate
    status: str  # the certificate's, with any advice of the sampler's
    provenance: Provenance
    prior: FunctionDraws | None = None  # at the same points, as a landmark
    pool: tuple[Pooling, FunctionDraws] | None = None  # if provisional; with its earlier draws

    @property
    def grade(self) -> str:
        return self.certificate.grade

    @classmethod
    def of(cls, fit: Posterior, points: Points, train_rows: int, seed: int) -> Self:
        """With the grade that the fit's chains have earned. Only HMC's have any."""
        certificate, pool = Certificate.failing("unadjusted", "it is not HMC's", *fit.shape), None
        if isinstance(fit, HMCPosterior) and fit.certificate:
            certificate = fit.certificate
            if certificate.provisional and (earlier := fit.earlier):
                pool = Pooling.of(fit), earlier.function_draws(points)
        encoding, count = fit.encoding, min(fit.network.affordable_draws, PRIOR_DRAWS)
        weights = prior_weights(fit.network, count, generator(seed, "prior"))
        f = WeightPosterior(fit.bound, encoding, weights, fit.record).at(points.x)
        draws, source = fit.function_draws(points), Provenance.of(fit.bound, encoding, train_rows)
        prior = replace(draws, f=f, parameters={})
        return cls(draws, certificate, fit.record.status, source, prior, pool)

    @classmethod
    def certify(
        cls, f: np.ndarray, names: Sequence[str], divergences: int | None, tolerance: float
    ) -> Self:
        """Another sampler's chains (chain, draw, point, function)."""
        found = certify(*quantities(f, names), divergences=divergences, tolerance=tolerance)
        draws = FunctionDraws(f, {ALL_POINTS: slice(0, f.shape[2])})
        return cls(draws, found, found.status, Provenance(names))


def quantities(f: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, list[Quantity]]:
    """(chain, draw, quantity), less those that the model fixes."""
    every = [Quantity(name, None, point) for point in range(f.shape[2]) for name in names]
    flat = f.reshape(*f.shape[:2], -1)
    kept = np.flatnonzero(~is_pinned(f)).tolist() or [0]
    return flat[..., kept], [every[index] for index in kept]
