"""Whether draws of f are the reference's: in their functions, and in their predictions."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ppl_compare.checks.fidelity.contrasts import rounding_steps
from ppl_compare.checks.fidelity.functions import BY_REGION, Functions
from ppl_compare.checks.fidelity.predictions import Predictions
from ppl_compare.checks.fidelity.verdict import Measured, decide
from ppl_compare.checks.finding import Finding, Findings
from ppl_compare.data.probes import USUAL_REGIONS, most_points, too_few
from ppl_compare.errors import InputError
from ppl_compare.posterior import thinning
from ppl_compare.posterior.draws import FunctionDraws, Points
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NOISE_ROWS
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.graded import GradedDraws

JOINT = ("band", "combination", "radius", "contrasts", "one_contrast")  # of the criteria


class Fidelity:
    """A reference, made ready for any number of candidates.

    `other_priors` gives the posterior's draws under priors that could as well have been chosen.
    """

    def __init__(
        self,
        reference: GradedDraws,
        tolerance: float,
        seed: int,
        other_priors: Callable[[], Iterable[FunctionDraws]] = tuple,
    ) -> None:
        self.reference, self.tolerance, self.other_priors = reference, tolerance, other_priors
        draws, self.predictions = reference.draws, None
        self.functions = Functions(
            draws.judged, draws.regions, reference.provenance.functions, seed
        )
        if reference.pool:
            pooling, earlier = reference.pool
            self.functions.allow_for(pooling, draws.judged, earlier.judged)
        if draws.test_rows is not None:
            self.predictions = Predictions(reference, tolerance, seed)
        self.outputs = draws.likelihood.outputs if draws.likelihood else 1

    def findings(self, draws: FunctionDraws, fit: Posterior | None = None) -> Findings:
        """The `fit` that gave the draws says whether it shares the reference's prior."""
        functions, predictions = self._measure(draws)
        own_prior = fit and fit.model == self.reference.provenance.model and fit.kind != "functions"
        others = [] if own_prior else self._under_other_priors
        usual = [at for name, at in draws.regions.items() if name in USUAL_REGIONS]
        found = Finding("inconclusive", "fixed_reference")
        if functions.criteria:
            ours, *theirs = (
                each._replace(
                    criteria=[c for c in each.criteria if draws.joint or c.fault not in JOINT]
                )
                for each in (functions, *(each[0] for each in others))
            )
            found = decide(ours.criteria, theirs, self._few(usual))
            if found.verdict == "faithful" and not draws.joint:
                found = Finding("inconclusive", "masks_by_row")
        covered = functions.figures["mass_covered"]
        worst = found.criterion and found.criterion.place.region
        figures = {"worst_region": worst or min(covered, key=covered.get, default=None)}
        found = replace(found, figures=self._floors() | functions.figures | figures)
        predictive = Finding(
            "inconclusive", "no_test_rows", figures={"point_estimate_passes": None}
        )
        if self.predictions and predictions and (rows := draws.test_rows):
            leeways, few = [each[1] for each in others], self._few([rows])
            predictive = decide(predictions.criteria, leeways, few)
            count = fit.record.settings.get(NOISE_ROWS) if fit else None
            if count and predictive.verdict == "unfaithful":
                leeways += self.predictions.under_misjudged_noise(count)
                if decide(predictions.criteria, leeways, few).verdict != "unfaithful":
                    named = predictive.criterion
                    predictive = Finding("inconclusive", "noise_unsure", named, {}, {"rows": count})
            figures = {"point_estimate_passes": self.predictions.point_estimate_passes}
            room = {"has_room": rows.stop - rows.start < most_points(self.outputs)}
            details = {**predictive.details, **room}
            predictive = replace(predictive, figures=predictions.figures | figures, details=details)
        both = {"functions": found, "predictions": predictive}
        if self.reference.grade == "none" or draws.unconverged:
            cause = "uncertified" if self.reference.grade == "none" else "unconverged"
            status = {"status": draws.unconverged}
            return {
                n: Finding("inconclusive", cause, None, f.figures, status) for n, f in both.items()
            }
        return both

    def own_findings(self) -> Findings:
        """The reference's: the certificate for a verdict, and one half of it against the other."""
        grade, functions = self.reference.grade, self.functions
        figures = self._floors() | {"mass_covered": functions.own_mass_covered}
        figures |= {"distance": functions.floor, "joint_distance": functions.joint_floor}
        word = "faithful" if grade == "certified" else "inconclusive"
        return _unmeasured(Finding(word, "is_reference", details={"grade": grade}), figures)

    def of_reference(self) -> Finding:
        """Its grade, and the distances of some landmarks that give the scale."""
        reference, functions = self.reference, self.functions
        landmarks = {"no_uncertainty": functions.distances(functions.mean)}
        if reference.prior:
            landmarks["prior"] = functions.distances(reference.prior.judged)
        if others := [each.figures["distance"] for each, _ in self._under_other_priors]:
            landmarks["other_priors"] = {name: max(d[name] for d in others) for name in others[0]}
        figures: dict[str, Any] = {"landmarks": landmarks}
        figures |= {"drift": functions.drift} if functions.drift else {}
        return Finding(reference.grade, "certificate", reference, figures)

    def faithful_draws(self, fit: Posterior, points: Points, found: Findings) -> int:
        """The fewest that keep both verdicts of a faithful fit, if they are all it has; or 0."""
        if found["functions"].verdict != "faithful" or not isinstance(fit, WeightPosterior):
            return 0

        def suffice(kept: np.ndarray) -> bool:
            part = replace(fit.take(draws=kept), record=replace(fit.record, finite=True))
            functions, predictions = self.findings(part.function_draws(points), part).values()
            passing = "faithful", found["predictions"].verdict
            return functions.verdict == "faithful" and predictions.verdict in passing

        return thinning.fewest(fit, suffice)

    def _measure(self, draws: FunctionDraws) -> tuple[Measured, Measured | None]:
        f, judged, names = draws.probed, draws.judged, self.functions.names
        if judged.shape[-1] < len(names):
            raise InputError(
                f"There are no draws of the {names[-1]}; fit it with HMC's likelihood."
            )
        # Centring the logits would hide that they were rounded.
        centred = not np.may_share_memory(judged, f)
        steps = rounding_steps(f).max(axis=-1, keepdims=True) if centred else None
        finite = draws.finite or _is_exhausted(judged)
        functions = self.functions.measure(judged[..., : len(names)], finite, self.tolerance, steps)
        del judged
        return functions, self.predictions.measure(draws, finite) if self.predictions else None

    @cached_property
    def _under_other_priors(self) -> list[tuple[Measured, Any]]:
        return [*map(self._measure, self.other_priors())]

    def _floors(self) -> dict[str, Any]:
        return {"floor": self.functions.floor, "joint_floor": self.functions.joint_floor}

    def _few(self, regions: Iterable[slice]) -> int:
        return too_few(self.outputs, [at.stop - at.start for at in regions])


def without_a_reference(obstacle: str | None) -> Findings:
    return _unmeasured(Finding("inconclusive", "no_reference", details={"obstacle": obstacle}), {})


def _unmeasured(finding: Finding, figures: dict[str, Any]) -> Findings:
    """With every figure that a method always has."""
    empty: dict[str, Any] = {key: {} for key in (*BY_REGION, "floor", "joint_floor")}
    return {
        "functions": replace(finding, figures=empty | figures | {"worst_region": None}),
        "predictions": replace(finding, figures={"point_estimate_passes": None}),
    }


def _is_exhausted(draws: np.ndarray) -> bool:
    """Whether more draws would bring nothing new: they are copies of a few, or each comes back.

    A chain that rejects most proposals repeats its draws too, but unevenly, and never returns.
    """
    keys = [hash(draw.tobytes()) for chain in draws for draw in chain]
    counts, visits = Counter(keys), Counter(key for key, _ in groupby(keys))
    copied = min(counts.values()) == max(counts.values()) > 1
    return len(counts) == 1 or copied or min(visits.values()) > 1
