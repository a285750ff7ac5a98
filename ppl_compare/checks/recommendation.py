"""What to use: the cheapest method that is faithful, not miscalibrated, and of some use."""

from collections.abc import Mapping
from typing import NamedTuple

from ppl_compare.checks.finding import Finding
from ppl_compare.posterior.record import REFERENCE


class Standing(NamedTuple):
    """What was found of a method, in this run or in the stored one that it joins."""

    functions: str
    predictions: str
    calibration: str | None
    beats_constant: bool | None
    seconds: float
    can_predict: bool  # draws that were given at a few points cannot, and their cost is unknown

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
    by_cost = sorted(methods.items(), key=lambda item: (not item[1].can_predict, item[1].seconds))
    others = {name: each for name, each in by_cost if name != REFERENCE}
    if all(each.useless for each in methods.values()):
        return Finding(None, "none_beats_constant", others)
    if not others or grade != "certified":
        return Finding(
            None, "unproven" if others else "no_candidate", others, details={"grade": grade}
        )
    passing = [n for n, s in others.items() if s.faithful and not (s.miscalibrated or s.useless)]
    if not passing:
        return Finding(None, "none_passes", others, details={"reference": methods[REFERENCE]})
    return Finding(passing[0], "passes", others, details={"also": passing[1:]})
