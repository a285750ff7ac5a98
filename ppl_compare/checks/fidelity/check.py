"""A reference at its probe points, and the judgement of any posterior against it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np

from ppl_compare.checks.base import NO_REFERENCE, Check, Entries, Setting
from ppl_compare.checks.fidelity import distances, verdict
from ppl_compare.checks.fidelity.bootstrap import Estimate
from ppl_compare.checks.fidelity.distances import Fidelity
from ppl_compare.checks.fidelity.verdict import Verdict
from ppl_compare.posterior.monitor import prior_weights
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.seeds import generator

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


class FidelityCheck(Check):
    needs_reference: ClassVar[bool] = True
    of_method_without_reference: ClassVar[Entries] = undecided(NO_REFERENCE).summary() | {
        "floor": {},
        "joint_floor": {},
    }
    of_run_without_reference: ClassVar[Entries] = {
        "reference": {"certified": False, "status": NO_REFERENCE}
    }

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.tolerance, self.seed = setting.tolerance, setting.seed
        values = {name: self.reference.judged_at(x) for name, x in setting.probes.items()}
        self.values = {name: f for name, f in values.items() if distances.varies(f).any()}
        self.probes = {name: setting.probes[name] for name in self.values}
        both = {name: distances.floors(f) for name, f in self.values.items()}
        self.floor = {name: pair[0] for name, pair in both.items()}
        self.joint_floor = {name: pair[1] for name, pair in both.items()}

    def of_method(self, posterior: Posterior) -> Entries:
        own = posterior is self.reference
        entries = self._own_entries() if own else self.judge(posterior).summary()
        return entries | {"floor": self.floor, "joint_floor": self.joint_floor}

    def of_run(self) -> Entries:
        record = self.reference.record
        assert record.certificate is not None
        more = {"status": record.status, "landmarks": self.landmarks()}
        return {"reference": asdict(record.certificate) | more}

    def landmarks(self) -> dict[str, dict[str, float]]:
        """The distances of the prior, and of the reference's own mean with no uncertainty."""
        like, regions = self.reference, self.values.items()
        count = min(like.network.affordable_draws, PRIOR_DRAWS)
        weights = prior_weights(like.network, count, generator(self.seed, "prior"))
        prior = WeightPosterior(like.bound, like.encoding, weights, like.record)
        return {
            "prior": {
                n: distances.distance(prior.judged_at(self.probes[n]), f) for n, f in regions
            },
            "no_uncertainty": {
                n: distances.distance(f.mean((0, 1), keepdims=True), f) for n, f in regions
            },
        }

    def judge(self, posterior: Posterior) -> Judgement:
        regions = {
            name: distances.fidelity(
                posterior.judged_at(x),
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

    def _own_entries(self) -> dict[str, Any]:
        """The reference's: the certificate for a verdict, and the floor for a distance."""
        entry = undecided("It is the reference, and it is not certified.")
        if self.reference.converged:
            certified = Verdict("faithful", "It is the reference, and it is certified.")
            entry = Judgement(certified, certified)
        return entry.summary() | {
            "distance": dict(self.floor),
            "joint_distance": dict(self.joint_floor),
        }

    def _at_test_rows(self, posterior: Posterior) -> tuple[Verdict, dict[str, Any]]:
        if (x := self.setting.test_points) is None:
            return Verdict("inconclusive", "There are no test rows to predict."), {}
        compare = PREDICTIVE_DISTANCES[self.reference.likelihood.distance]
        rng = generator(self.seed, "predictive")
        return compare(posterior, self.reference, x, self.tolerance, rng)


def _by_wasserstein(
    ours: Posterior, theirs: Posterior, x: np.ndarray, tolerance: float, rng: np.random.Generator
) -> tuple[Verdict, dict[str, Any]]:
    def observations(posterior: Posterior) -> np.ndarray:
        predictive: Any = posterior.predictive_at(x)
        return predictive.sample(rng).reshape(*posterior.shape, len(x), -1)

    found = distances.fidelity(observations(ours), observations(theirs), rng)
    figures = _with_interval("predictive_distance", found.distance)
    return verdict.predictive_verdict(found, tolerance), figures


def _by_total_variation(
    ours: Posterior, theirs: Posterior, x: np.ndarray, tolerance: float, rng: np.random.Generator
) -> tuple[Verdict, dict[str, Any]]:
    a: Any = ours.predictive_at(x)
    b: Any = theirs.predictive_at(x)
    variation = distances.total_variation(
        ours.likelihood.response(a.f).reshape(*ours.shape, len(x), -1),
        theirs.likelihood.response(b.f).reshape(*theirs.shape, len(x), -1),
        rng,
    )
    agree = a.probabilities.argmax(axis=-1) == b.probabilities.argmax(axis=-1)
    error = np.abs(a.mutual_information - b.mutual_information)
    return verdict.class_verdict(variation), {
        **_with_interval("total_variation", variation["mean"]),
        **_with_interval("total_variation_p95", variation["p95"]),
        "agreement": float(agree.mean()),
        "mutual_information_error": float(error.mean()),
    }


PREDICTIVE_DISTANCES = {"wasserstein": _by_wasserstein, "total-variation": _by_total_variation}


def _with_interval(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": list(estimate[1:])}
