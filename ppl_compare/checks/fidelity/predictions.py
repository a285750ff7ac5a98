"""The verdict on predictions at the test rows, for each target or label in its own right."""

from collections.abc import Sequence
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
    Verdict,
    decide,
    decide_on_few,
)
from ppl_compare.data.probes import most_points, too_few
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.posterior.floor import standardise
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.provisional import Errors, Pooled, mean_distance
from ppl_compare.seeds import generator

OBSERVATIONS = 4_000  # drawn at each row from a finite posterior, however few its members
MORE_ROWS = "More test rows would narrow the interval."
Found = tuple[list[Criterion], dict[str, Any]]
Pairs = list[tuple[Chances, Chances]]  # the method's and the reference's, for each question


class Predictions:
    """The reference's at the rows `x`. It was fitted to `training_rows` rows."""

    def __init__(
        self, reference: Posterior, x: np.ndarray, training_rows: int, tolerance: float, seed: int
    ) -> None:
        self.reference, self.x, self.tolerance, self.seed = reference, x, tolerance, seed
        self.rarest = 1 / training_rows  # the data cannot tell smaller probabilities apart
        self.theirs: Any = reference.predictive_at(x)
        self.errors: dict[int, Errors] = {}  # for each target or question

    def allow_for(self, pooled: Pooled) -> None:
        """Take the reference as provisional."""
        both: Any
        both, rng = (
            (self.theirs, pooled.earlier.predictive_at(self.x)),
            generator(self.seed, "drift"),
        )
        if not self.reference.encoding.labels:
            values, distance = [each.comparable(rng, self.theirs) for each in both], mean_distance
        else:
            values, distance = [each.chances for each in both], _mean_variation
        later, earlier = (each.reshape(*self.reference.shape, *each.shape[1:]) for each in values)
        self.errors = {
            k: pooled.errors(later[:, :, :, k], earlier[:, :, :, k], distance)
            for k in range(later.shape[3])
        }

    def judge(
        self, posterior: Posterior, finite: bool, others: Sequence[Sequence[Criterion]] = ()
    ) -> tuple[Verdict, dict[str, Any]]:
        """`others` are as for `decide`."""
        criteria, figures = self.measure(posterior, finite)
        encoding = self.reference.encoding
        if few := too_few(encoding, [self.x]):
            return decide_on_few(criteria, few, others), figures
        has_room = len(self.x) < most_points(len(encoding.outputs))
        return decide(criteria, MORE_ROWS * has_room, others), figures

    def measure(self, posterior: Posterior, finite: bool) -> Found:
        f = np.concatenate(posterior.at(self.x))
        return self._measure(posterior.likelihood, f, posterior.likelihood_parameters(), finite)

    @cached_property
    def point_estimate_passes(self) -> bool:
        """Whether the reference's mean would be faithful, with no uncertainty at all."""
        parameters = self.reference.likelihood_parameters().items()
        means = {name: values.mean(axis=0, keepdims=True) for name, values in parameters}
        f = self.reference.at(self.x).mean(axis=(0, 1))[None]
        return (
            decide(self._measure(self.reference.likelihood, f, means, True)[0]).word == "faithful"
        )

    def _measure(
        self, likelihood: Likelihood, f: np.ndarray, parameters: Parameters, finite: bool
    ) -> Found:
        rng, labels = generator(self.seed, "predictive"), self.reference.encoding.labels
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
        return criteria, figures

    def _observations(self, ours: Any, finite: bool, rng: np.random.Generator) -> Found:
        new, theirs = (each.comparable(rng, self.theirs)[None] for each in (ours, self.theirs))
        criteria, parts, rows = [], [], np.arange(len(self.x))
        for k in range(new.shape[-1]):
            found = Marginals.between(*map(Sample.of, standardise(new[..., k], theirs[..., k])))
            place, each = self._place(k, new.shape[-1]), found.distances
            criteria += [
                found.on_average(
                    each.mean_over_rows(rows, rng),
                    self.tolerance,
                    place,
                    "predictions",
                    self.errors.get(k),
                ),
                found.at_worst(
                    each.percentile(0.95), EXTREME * self.tolerance, place, "predictions"
                ),
                *found.in_mass(self.tolerance, place, "predictions"),
            ]
            parts.append(each)
        pooled = criteria[0].estimate
        if len(parts) > 1:
            pooled = Distances.joined(parts).mean_over_rows(np.tile(rows, len(parts)), rng)
        return criteria, _with_interval("predictive_distance", pooled)

    def _variation(self, ours: Any, finite: bool, rng: np.random.Generator) -> Found:
        pairs, criteria = self._pairs(ours, finite), []
        found = [chances.estimates(chances.total_variation, *pair, rng) for pair in pairs]
        fault = "it gives the wrong probabilities"
        for k, (mean, p95) in enumerate(found):
            for estimate, limit, span, errors in (
                (mean, VARIATION_LIMITS["mean"], "on average", self.errors.get(k)),
                (p95, VARIATION_LIMITS["p95"], "at the 95th percentile of the rows", None),
            ):
                gap = f"{100 * estimate.value:.1f} percentage points"
                words = f"its probabilities are {gap} from HMC's {span}"
                place = self._place(k, len(pairs))
                criterion = Criterion(estimate, limit, "total variation", place, fault, words)
                criteria.append(criterion._replace(errors=errors))
        agree = [a.mean.argmax(axis=1) == b.mean.argmax(axis=1) for a, b in pairs]
        error = np.abs(ours.mutual_information - self.theirs.mutual_information)
        mean, p95 = map(max, zip(*found, strict=True))  # of the worst question
        return criteria, {
            **_with_interval("total_variation", mean),
            **_with_interval("total_variation_p95", p95),
            "agreement": float(np.mean(agree)),
            "mutual_information_error": float(error.mean()),
        }

    def _rarity(self, pairs: Pairs, rng: np.random.Generator) -> Found:
        criteria = []
        classes = self.reference.encoding.classes if len(pairs) == 1 else None
        for k, (a, b) in enumerate(pairs):
            found = chances.estimates(chances.relative_error(self.rarest), a, b, rng)
            for answer, estimate in enumerate(found):
                mean, usual = a.mean[:, answer].mean(), b.mean[:, answer].mean()
                name = f"the {'rarer' if usual < 0.5 else 'more common'} outcome"
                name = f"the class {classes[answer]}" if classes else name
                fault = f"it misjudges the chance of {name}"
                detail = f"it gives {name} {mean:.2%} on average, and HMC gives it {usual:.2%}"
                place = self._place(k, len(pairs))
                criteria.append(
                    Criterion(estimate, RARITY_LIMIT, "relative error", place, fault, detail)
                )
        return criteria, _with_interval("relative_error", max(each.estimate for each in criteria))

    def _divergence(self, pairs: Pairs, rng: np.random.Generator) -> Found:
        """An answer that is unlikely at one row need not be rare over all of them."""
        criteria, fault = [], "it is too sure that some outcomes will not happen"
        for k, pair in enumerate(pairs):
            found, place = chances.divergence(*pair, rng), self._place(k, len(pairs))
            detail = f"it loses {found.value:.2f} nats of log-likelihood a row if HMC is right"
            criteria.append(
                Criterion(found, DIVERGENCE_LIMIT, "KL divergence", place, fault, detail)
            )
        return criteria, _with_interval("kl_divergence", max(each.estimate for each in criteria))

    def _pairs(self, ours: Any, finite: bool) -> Pairs:
        own = (Chances.of(each, finite) for each in np.moveaxis(ours.chances, 2, 0))
        return list(zip(own, self._their_chances, strict=True))

    @cached_property
    def _their_chances(self) -> list[Chances]:
        found = self.theirs.chances
        return [] if found is None else [*map(Chances.of, np.moveaxis(found, 2, 0))]

    def _place(self, target: int, targets: int) -> str:
        name = f" of {self.reference.encoding.targets[target]}" if targets > 1 else ""
        return f"in its predictions{name} at the test rows"


def _mean_variation(draws: np.ndarray, reference: np.ndarray) -> float:
    """Between the mean chances of two sets (chain, draw, row, answer), averaged over the rows."""
    return float(
        np.abs(draws.mean(axis=(0, 1)) - reference.mean(axis=(0, 1))).sum(axis=1).mean() / 2
    )


def _with_interval(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": [estimate.low, estimate.high]}
