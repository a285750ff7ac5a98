"""The verdict on predictions at the test rows, for each target or label in its own right."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_compare.checks.fidelity import chances
from ppl_compare.checks.fidelity.chances import Chances
from ppl_compare.checks.fidelity.distances import Distances, Sample
from ppl_compare.checks.fidelity.intervals import Estimate
from ppl_compare.checks.fidelity.marginals import Marginals
from ppl_compare.checks.fidelity.verdict import (
    DIVERGENCE_LIMIT,
    EXTREME,
    RARITY_LIMIT,
    VARIATION_LIMITS,
    Criterion,
    Measured,
    Place,
    decide,
)
from ppl_compare.posterior.draws import FunctionDraws
from ppl_compare.posterior.floor import standardise
from ppl_compare.reference.graded import GradedDraws
from ppl_compare.reference.provisional import Errors, Pooling, mean_distance
from ppl_compare.seeds import generator

OBSERVATIONS = 4_000  # drawn at each row from a finite posterior, however few its members
Pairs = list[tuple[Chances, Chances]]  # the method's and the reference's, for each question


class Predictions:
    """The reference's, ready for any others to be compared."""

    def __init__(self, reference: GradedDraws, tolerance: float, seed: int) -> None:
        self.draws, self.problem = reference.draws, reference.provenance
        self.tolerance, self.seed = tolerance, seed
        self.theirs = self.draws.predictive(self.draws.test_rows)
        self.errors = self._errors(*reference.pool) if reference.pool else {}

    def _errors(self, pooling: Pooling, earlier: FunctionDraws) -> dict[int, Errors]:
        """Of a provisional reference, for each target or question."""
        both, rng = (
            (self.theirs, earlier.predictive(earlier.test_rows)),
            generator(self.seed, "drift"),
        )
        if not self.problem.labels:
            values, distance = [each.comparable(rng, self.theirs) for each in both], mean_distance
        else:
            values, distance = [each.chances for each in both], _mean_variation
        now, before = (each.reshape(*self.draws.f.shape[:2], *each.shape[1:]) for each in values)
        return {
            k: pooling.errors(now[:, :, :, k], before[:, :, :, k], distance)
            for k in range(now.shape[3])
        }

    @cached_property
    def point_estimate_passes(self) -> bool:
        """Whether the reference's mean would pass, with no uncertainty at all."""
        means = {name: v.mean(axis=0, keepdims=True) for name, v in self.draws.parameters.items()}
        mean = replace(
            self.draws, f=self.draws.f.mean(axis=(0, 1), keepdims=True), parameters=means
        )
        return decide(self.measure(mean, True).criteria).verdict == "faithful"

    def under_misjudged_noise(self, rows: int) -> list[Measured]:
        """The reference's own, with its noise at each end of the 95% interval that `rows` give."""
        own, factor = self.draws.parameters, np.exp(1.96 / np.sqrt(2 * rows))
        return [
            self.measure(replace(self.draws, parameters={n: v * k for n, v in own.items()}), False)
            for k in (1 / factor, factor)
        ]

    def measure(self, draws: FunctionDraws, finite: bool) -> Measured:
        assert draws.likelihood is not None
        likelihood, parameters = draws.likelihood, draws.parameters
        f = np.concatenate(draws.f[:, :, draws.test_rows])
        rng, labels = generator(self.seed, "predictive"), self.problem.labels
        if finite and not labels:
            each = rng.permutation(len(f) * -(-OBSERVATIONS // len(f))) % len(f)
            f, parameters = f[each], {name: values[each] for name, values in parameters.items()}
        ours = likelihood.predictive(f, parameters)
        compare = self._variation if labels else self._observations
        criteria, figures = compare(ours, finite, rng)
        if self._their_chances:
            pairs = self._pairs(ours, finite)
            for more, own in (self._rarity(pairs, rng), self._divergence(pairs, rng)):
                criteria, figures = criteria + more, figures | own
        return Measured(criteria, figures)

    def _observations(self, ours: Any, finite: bool, rng: np.random.Generator) -> Measured:
        new, theirs = (each.comparable(rng, self.theirs)[None] for each in (ours, self.theirs))
        criteria, parts, rows = [], [], np.arange(new.shape[2])
        for k in range(new.shape[-1]):
            found = Marginals.between(*map(Sample.of, standardise(new[..., k], theirs[..., k])))
            place, each = self._place(k, new.shape[-1]), found.distances
            criteria += [
                found.on_average(
                    each.mean_over_rows(rows, rng),
                    self.tolerance,
                    place,
                    self.errors.get(k),
                ),
                found.at_worst(each.percentile(0.95), EXTREME * self.tolerance, place),
                *found.in_mass(self.tolerance, place),
            ]
            parts.append(each)
        pooled = criteria[0].estimate
        if len(parts) > 1:
            pooled = Distances.joined(parts).mean_over_rows(np.tile(rows, len(parts)), rng)
        return Measured(criteria, _with_interval("predictive_distance", pooled))

    def _variation(self, ours: Any, finite: bool, rng: np.random.Generator) -> Measured:
        pairs, criteria = self._pairs(ours, finite), []
        found = [chances.estimates(chances.total_variation, *pair, rng) for pair in pairs]
        for k, (mean, p95) in enumerate(found):
            for estimate, which, errors in ((mean, "mean", self.errors.get(k)), (p95, "p95", None)):
                where = (
                    self._place(k, len(pairs)),
                    f"{which}_variation",
                    {"gap": 100 * estimate.value},
                )
                limit = VARIATION_LIMITS[which]
                criteria.append(
                    Criterion(estimate, limit, "total variation", *where, errors=errors)
                )
        agree = [a.mean.argmax(axis=1) == b.mean.argmax(axis=1) for a, b in pairs]
        error = np.abs(ours.mutual_information - self.theirs.mutual_information)
        mean, p95 = map(max, zip(*found, strict=True))  # of the worst question
        figures = {
            **_with_interval("total_variation", mean),
            **_with_interval("total_variation_p95", p95),
            "agreement": float(np.mean(agree)),
            "mutual_information_error": float(error.mean()),
        }
        return Measured(criteria, figures)

    def _rarity(self, pairs: Pairs, rng: np.random.Generator) -> Measured:
        criteria = []
        classes = self.problem.classes if len(pairs) == 1 else None
        rarest = 1 / self.problem.train_rows  # the data cannot tell smaller probabilities apart
        for k, (a, b) in enumerate(pairs):
            found = chances.estimates(chances.relative_error(rarest), a, b, rng)
            for answer, estimate in enumerate(found):
                facts = {"mean": a.mean[:, answer].mean(), "usual": b.mean[:, answer].mean()}
                facts |= {"class": classes[answer]} if classes else {}
                where = self._place(k, len(pairs)), "rarity", facts
                criteria.append(Criterion(estimate, RARITY_LIMIT, "relative error", *where))
        return Measured(
            criteria, _with_interval("relative_error", max(each.estimate for each in criteria))
        )

    def _divergence(self, pairs: Pairs, rng: np.random.Generator) -> Measured:
        """An answer that is unlikely at one row need not be rare over all of them."""
        criteria = []
        for k, pair in enumerate(pairs):
            found, place = chances.divergence(*pair, rng), self._place(k, len(pairs))
            criteria.append(
                Criterion(found, DIVERGENCE_LIMIT, "KL divergence", place, "divergence")
            )
        return Measured(
            criteria, _with_interval("kl_divergence", max(each.estimate for each in criteria))
        )

    def _pairs(self, ours: Any, finite: bool) -> Pairs:
        own = (Chances.of(each, finite) for each in np.moveaxis(ours.chances, 2, 0))
        return list(zip(own, self._their_chances, strict=True))

    @cached_property
    def _their_chances(self) -> list[Chances]:
        found = self.theirs.chances
        return [] if found is None else [*map(Chances.of, np.moveaxis(found, 2, 0))]

    def _place(self, target: int, targets: int) -> Place:
        return Place(function=self.problem.targets[target] if targets > 1 else None)


def _mean_variation(draws: np.ndarray, reference: np.ndarray) -> float:
    """Between the mean chances of two sets (chain, draw, row, answer), averaged over the rows."""
    return float(
        np.abs(draws.mean(axis=(0, 1)) - reference.mean(axis=(0, 1))).sum(axis=1).mean() / 2
    )


def _with_interval(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": [estimate.low, estimate.high]}
