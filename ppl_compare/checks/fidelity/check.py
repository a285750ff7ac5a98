"""A reference at its probe points, and the judgement of any posterior against it."""

from collections import Counter
from dataclasses import asdict, replace
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from ppl_compare.checks.base import NO_REFERENCE, Check, Entries, Setting
from ppl_compare.checks.fidelity.contrasts import rounding_steps
from ppl_compare.checks.fidelity.functions import BY_REGION, PLACES, Functions
from ppl_compare.checks.fidelity.predictions import Predictions
from ppl_compare.checks.fidelity.verdict import Criterion, Verdict
from ppl_compare.data.probes import too_few
from ppl_compare.errors import InputError
from ppl_compare.posterior import thinning
from ppl_compare.posterior.monitor import prior_weights
from ppl_compare.posterior.other_priors import chose_its_prior, other_priors
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.provisional import Pooled
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.seeds import generator

PRIOR_DRAWS = 1_000
SAYS_NOTHING = (
    "A point estimate with no uncertainty at all passes too, so this says nothing for the method."
)


def _entries(function: Verdict, predictive: Verdict | None = None) -> dict[str, Any]:
    """Every key that a method always has, with no figures yet."""
    predictive = predictive or function
    return {
        "verdict": function.word,
        "reason": function.reason,
        "worst_region": None,
        "predictive_verdict": predictive.word,
        "predictive_reason": predictive.reason,
        "point_estimate_passes": None,
        **{key: {} for key in (*BY_REGION, "distance_by_function", "floor", "joint_floor")},
    }


class FidelityCheck(Check):
    needs_reference: ClassVar[bool] = True
    of_method_without_reference: ClassVar[Entries] = _entries(Verdict("inconclusive", NO_REFERENCE))
    of_run_without_reference: ClassVar[Entries] = {
        "reference": {"certified": False, "grade": "none", "status": NO_REFERENCE}
    }

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        reference, rows = self.reference, setting.test_points
        # In one call, since a Gaussian process draws a new function at each.
        self.points = np.concatenate([*setting.probes.values()])
        self.functions = Functions(
            draws := reference.judged_at(self.points),
            {name: len(x) for name, x in setting.probes.items()},
            reference.likelihood.judged_names(reference.encoding.outputs),
            setting.seed,
        )
        usual = [x for name, x in setting.probes.items() if name in PLACES]
        self.few = too_few(reference.encoding, usual)
        self.predictions = None
        if rows is not None:
            self.predictions = Predictions(
                reference,
                rows,
                len(setting.train or reference.train or rows),
                setting.tolerance,
                setting.seed,
            )
        self.grade = reference.grade
        self.other_priors = [*other_priors(reference).values()] * chose_its_prior(reference)
        if self.grade == "provisional":
            pooled = Pooled.of(reference)
            self.functions.allow_for(pooled, draws, pooled.earlier.judged_at(self.points))
            if self.predictions is not None:
                self.predictions.allow_for(pooled)

    def of_method(self, posterior: Posterior) -> Entries:
        entries = self._own_entries() if posterior is self.reference else self._judge(posterior)
        return entries | {"floor": self.functions.floor, "joint_floor": self.functions.joint_floor}

    def of_run(self) -> Entries:
        record = self.reference.record
        assert record.certificate is not None
        more: dict[str, Any] = {
            "grade": self.grade,
            "status": record.status,
            "landmarks": self.landmarks(),
        }
        more |= {"drift": self.functions.drift} if self.functions.drift else {}
        return {"reference": asdict(record.certificate) | more}

    def fewest_draws(self, posterior: Posterior, entry: Entries) -> int:
        """That keep both verdicts of a faithful method, when they are all that it has; or 0."""
        if entry["verdict"] != "faithful" or not isinstance(posterior, WeightPosterior):
            return 0

        def suffice(kept: np.ndarray) -> bool:
            part = posterior.take(draws=kept)
            found = self._judge(replace(part, record=replace(posterior.record, finite=True)))
            words = found["verdict"], found["predictive_verdict"]
            return words[0] == "faithful" and words[1] in ("faithful", entry["predictive_verdict"])

        return thinning.fewest(posterior, suffice)

    def landmarks(self) -> dict[str, dict[str, float]]:
        """The distances of the prior, and of the reference's own mean with no uncertainty.

        Where an audit chose the prior, also that of the farther posterior under another one.
        """
        like, functions = self.reference, self.functions
        count = min(like.network.affordable_draws, PRIOR_DRAWS)
        weights = prior_weights(like.network, count, generator(self.setting.seed, "prior"))
        prior = WeightPosterior(like.bound, like.encoding, weights, like.record)
        found = {
            "prior": functions.distances(prior.judged_at(self.points)),
            "no_uncertainty": functions.distances(functions.mean),
        }
        if others := [figures["distance"] for _, figures in self._functions_under_other_priors]:
            found["other_priors"] = {name: max(each[name] for each in others) for name in others[0]}
        return found

    @cached_property
    def _functions_under_other_priors(self) -> list[tuple[list[Criterion], dict[str, Any]]]:
        each = (other.judged_at(self.points) for other in self.other_priors)
        return [self.functions.measure(draws, False, self.setting.tolerance) for draws in each]

    @cached_property
    def _predictions_under_other_priors(self) -> list[list[Criterion]]:
        assert self.predictions is not None
        return [self.predictions.measure(other, False)[0] for other in self.other_priors]

    def _judge(self, posterior: Posterior) -> dict[str, Any]:
        f, names = posterior.at(self.points), self.functions.names
        if (draws := posterior.likelihood.judged(f)).shape[-1] < len(names):
            raise InputError(
                f"{posterior.method} has no draws of the {names[-1]}; fit it with HMC's likelihood."
            )
        # Centring the logits would hide that they were rounded.
        steps = None if draws is f else rounding_steps(f).max(axis=-1, keepdims=True)
        del f
        finite = posterior.record.finite or is_exhausted(draws)
        # A method that was fitted to the reference's own model has no other prior to plead.
        own_prior = posterior.model == self.reference.model and posterior.kind != "functions"
        others = [] if own_prior else [each for each, _ in self._functions_under_other_priors]
        function, figures = self.functions.judge(
            draws[..., : len(names)], finite, self.setting.tolerance, steps, others, self.few
        )
        covered = figures["mass_covered"]
        figures["worst_region"] = function.region or min(covered, key=covered.get, default=None)
        predictive = Verdict("inconclusive", "There are no test rows to predict.")
        if self.predictions is not None:
            others = [] if own_prior else self._predictions_under_other_priors
            predictive, more = self.predictions.judge(posterior, finite, others)
            figures |= more | {"point_estimate_passes": self.predictions.point_estimate_passes}
            if predictive.word == "faithful" and self.predictions.point_estimate_passes:
                predictive = predictive._replace(reason=f"{predictive.reason} {SAYS_NOTHING}")
        if self.grade == "none":
            function = predictive = Verdict("inconclusive", "The HMC reference is not certified.")
        elif not posterior.converged:
            reason = "The fit has not converged, so the method may not be to blame."
            function = predictive = Verdict("inconclusive", reason)
        return _entries(function, predictive) | figures

    def _own_entries(self) -> dict[str, Any]:
        """The reference's: the certificate for a verdict, and one half of it against the other."""
        said = "provisional" if self.grade == "provisional" else "not certified"
        verdict = Verdict("inconclusive", f"It is the reference, and it is {said}.")
        if self.grade == "certified":
            verdict = Verdict("faithful", "It is the reference, and it is certified.")
        return _entries(verdict) | {
            "distance": dict(self.functions.floor),
            "joint_distance": dict(self.functions.joint_floor),
            "mass_covered": self.functions.own_mass_covered,
        }


def is_exhausted(draws: np.ndarray) -> bool:
    """Whether more draws would bring nothing new: they are copies of a few, or each comes back.

    A chain that rejects most proposals repeats its draws too, but unevenly, and never returns.
    """
    keys = [hash(draw.tobytes()) for chain in draws for draw in chain]
    counts, visits = Counter(keys), Counter(key for key, _ in groupby(keys))
    copied = min(counts.values()) == max(counts.values()) > 1
    return len(counts) == 1 or copied or min(visits.values()) > 1
