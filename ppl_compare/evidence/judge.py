"""A reference at its probe points, and the judgement of any posterior against it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from ppl_compare.data.probes import Probes
from ppl_compare.evidence import fidelity, verdict
from ppl_compare.evidence.bootstrap import Estimate
from ppl_compare.evidence.fidelity import Fidelity
from ppl_compare.evidence.verdict import Verdict
from ppl_compare.posterior.monitor import latent, prior_weights
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.predictive import CategoricalMixture
from ppl_compare.seeds import generator, stratified_normal

PRIOR_DRAWS = 1_000


@dataclass(frozen=True)
class Judgement:
    function: Verdict
    predictive: Verdict
    regions: Mapping[str, Fidelity] = field(default_factory=dict)
    at_test_rows: Mapping[str, Any] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        regions = self.regions.items()
        return {
            "verdict": self.function.word,
            "reason": self.function.reason,
            "predictive_verdict": self.predictive.word,
            "predictive_reason": self.predictive.reason,
            "distance": {name: found.distance.value for name, found in regions},
            "distance_interval": {name: list(found.distance[1:]) for name, found in regions},
            "sd_ratio": {name: found.sd_ratio for name, found in regions},
            "mean_shift": {name: found.mean_shift for name, found in regions},
            "joint_distance": {name: found.joint_distance for name, found in regions},
            **self.at_test_rows,
        }


def undecided(reason: str) -> Judgement:
    return Judgement(Verdict("inconclusive", reason), Verdict("inconclusive", reason))


class Judge:
    def __init__(
        self,
        reference: Posterior,
        probes: Probes,
        test: np.ndarray | None,
        tolerance: float,
        seed: int,
    ) -> None:
        """`test` holds the inputs at which the predictive verdict is taken."""
        self.reference, self.test, self.tolerance, self.seed = reference, test, tolerance, seed
        values = {name: _latent(reference, x) for name, x in probes.items()}
        self.values = {name: f for name, f in values.items() if fidelity.varies(f).any()}
        self.probes = {name: probes[name] for name in self.values}
        both = {name: fidelity.floors(f) for name, f in self.values.items()}
        self.floor = {name: pair[0] for name, pair in both.items()}
        self.joint_floor = {name: pair[1] for name, pair in both.items()}

    def landmarks(self) -> dict[str, dict[str, float]]:
        """The distances of the prior, and of the reference's own mean with no uncertainty."""
        network = self.reference.network
        count = min(network.affordable_draws, PRIOR_DRAWS)
        weights = prior_weights(network, count, generator(self.seed, "prior"))
        prior = replace(self.reference, draws=weights)
        regions = self.values.items()
        return {
            "prior": {n: fidelity.distance(_latent(prior, self.probes[n]), f) for n, f in regions},
            "no_uncertainty": {
                n: fidelity.distance(f.mean((0, 1), keepdims=True), f) for n, f in regions
            },
        }

    def judge(self, posterior: Posterior) -> Judgement:
        regions = {
            name: fidelity.fidelity(
                _latent(posterior, x),
                self.values[name],
                generator(self.seed, "bootstrap", name),
            )
            for name, x in self.probes.items()
        }
        function = verdict.function_verdict(regions, self.tolerance)
        predictive, figures = self._at_test_rows(posterior)
        if not self.reference.converged:
            function = predictive = Verdict("inconclusive", "The HMC reference is not certified.")
        elif not posterior.converged:
            reason = "The fit has not converged, so the method may not be to blame."
            function = predictive = Verdict("inconclusive", reason)
        return Judgement(function, predictive, regions, figures)

    def judge_reference(self) -> dict[str, Any]:
        """Its own entry: the certificate for a verdict, and the floor for a distance."""
        entry = undecided("It is the reference, and it is not certified.")
        if self.reference.converged:
            certified = Verdict("faithful", "It is the reference, and it is certified.")
            entry = Judgement(certified, certified)
        return entry.summary() | {
            "distance": dict(self.floor),
            "joint_distance": dict(self.joint_floor),
        }

    def _at_test_rows(self, posterior: Posterior) -> tuple[Verdict, dict[str, Any]]:
        if self.test is None:
            return Verdict("inconclusive", "There are no test rows to predict."), {}
        pair, rng = (posterior, self.reference), generator(self.seed, "predictive")
        ours, theirs = (each.at(self.test) for each in pair)
        if not self.reference.network.categorical:
            found = fidelity.fidelity(
                _noisy(posterior, ours, rng), _noisy(self.reference, theirs, rng), rng
            )
            figures = _with_interval("predictive_distance", found.distance)
            return verdict.predictive_verdict(found, self.tolerance), figures
        variation = fidelity.total_variation(softmax(ours, axis=-1), softmax(theirs, axis=-1), rng)
        a, b = (CategoricalMixture(f.reshape(-1, *f.shape[2:])) for f in (ours, theirs))
        return verdict.class_verdict(variation), {
            **_with_interval("total_variation", variation["mean"]),
            **_with_interval("total_variation_p95", variation["p95"]),
            "agreement": float(
                (a.probabilities.argmax(axis=1) == b.probabilities.argmax(axis=1)).mean()
            ),
            "mutual_information_error": float(
                np.abs(a.mutual_information - b.mutual_information).mean()
            ),
        }


def _latent(posterior: Posterior, x: np.ndarray) -> np.ndarray:
    return latent(posterior.network, posterior.at(x))


def _noisy(posterior: Posterior, f: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A new observation for each draw of f."""
    noise = posterior.noise()
    return f + (noise * stratified_normal(rng, len(noise), *f.shape[2:])).reshape(f.shape)


def _with_interval(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": list(estimate[1:])}
