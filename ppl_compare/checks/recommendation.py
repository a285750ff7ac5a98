"""What to use: by a certified reference if there is one, and otherwise by the held-out rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ppl_compare.checks.decisions.uses import Measure, Use, leaders
from ppl_compare.checks.finding import Finding
from ppl_compare.posterior.record import NETWORK, REFERENCE

PREDICTION = ("prediction",)


class Standing(NamedTuple):
    """What was found of a method, in this run or in the stored one that it joins."""

    functions: str
    predictions: str
    calibration: str | None
    beats_constant: bool | None
    seconds: float
    passes: int | None  # of the network, to serve it; None for draws that were given at points
    measures: Mapping[Use, Measure]

    @property
    def unfaithful(self) -> bool:
        return "unfaithful" in (self.functions, self.predictions)

    @property
    def faithful(self) -> bool:
        return self.functions == "faithful" and not self.unfaithful

    @property
    def miscalibrated(self) -> bool:
        return self.calibration == "miscalibrated"

    @property
    def useless(self) -> bool:
        return self.beats_constant is False


def recommend(methods: Mapping[str, Standing], grade: str) -> Finding:
    """The verdict is a method's name. The criterion has all the candidates, cheapest first."""
    by_cost = sorted(methods.items(), key=lambda item: (not item[1].passes, item[1].seconds))
    others = {name: each for name, each in by_cost if name != REFERENCE}
    if all(each.useless for each in methods.values()):
        return Finding(None, "none_beats_constant", others)
    if not others:
        return Finding(None, "no_candidate", others)
    usable = {name: each for name, each in others.items() if each.passes and not each.useless}
    scored = _measured(usable, PREDICTION)
    if grade == "certified":
        own = _measured(others, PREDICTION).get(NETWORK)
        worse = [name for name, each in scored.items() if own and own.beats(each, len(scored))]
        sound = (name for name, each in usable.items() if each.faithful and not each.miscalibrated)
        if passing := [name for name in sound if name not in worse]:
            return _naming(passing[0], "passes", "reference", others, usable, also=passing[1:])
        if NETWORK not in methods or not scored:  # an audit's owner still needs a remedy
            details = {"reference": methods[REFERENCE]}
            return Finding(None, "none_passes", others, {"evidence": "reference"}, details)
    if not (best := leaders(scored)):
        return Finding(None, "unproven", others)
    calibrated = [name for name in best if not usable[name].miscalibrated]
    name = min(calibrated, key=lambda name: usable[name].passes or math.inf, default=best[0])
    cause = "held_out" if calibrated else "all_miscalibrated"
    return _naming(name, cause, "held-out", others, usable, grade=grade)


def _naming(
    name: str,
    cause: str,
    evidence: str,
    others: Mapping[str, Standing],
    usable: Mapping[str, Standing],
    **details: object,
) -> Finding:
    """With the method for each use: this one, unless another serves that use clearly better."""
    by_use = {}
    for use in usable[name].measures:
        best = leaders(_measured(usable, use))
        by_use[use] = name if name in best or not best else best[0]
    scored, gain = _measured(others, PREDICTION), None
    if name != NETWORK and scored.keys() >= {name, NETWORK}:  # any of them might have been chosen
        gain = scored[name].less(scored[NETWORK], len(scored) - 1)
    facts = {"by_use": by_use, "gain": gain, **details}
    return Finding(name, cause, others, {"evidence": evidence}, facts)


def _measured(methods: Mapping[str, Standing], use: Use) -> dict[str, Measure]:
    return {name: each.measures[use] for name, each in methods.items() if use in each.measures}
