"""For each use of uncertainty, whether one method serves it better than another."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppl_compare.checks.decisions.paired import Difference, Estimates
from ppl_compare.checks.finding import Finding

# Differences within these are of no use: nats a row; a share of the mean error; and of an AUROC.
MARGINS = {"prediction": 0.02, "referral": 0.05, "novelty": 0.01}
RARE = 3  # nats, or mean errors, that one rare row may be worth
LEAST_GROWTH = 1.5
Use = tuple[str, ...]  # its name, and for novelty a set's


class Measure(NamedTuple):
    estimates: Estimates
    rows: int
    margin: float
    rare: float  # what one rare row moves its total by
    sign: int = 1  # −1 if less is better

    def less(self, other: "Measure", tests: int = 1) -> Difference:
        return Difference.of(self.estimates, other.estimates, self.rare / self.rows, tests)

    def beats(self, other: "Measure", tests: int) -> bool:
        return self.sign * (found := self.less(other, tests)).value > found.half_width


def measures(entry: Mapping[str, Any]) -> dict[Use, Measure]:
    """From a method's figures, which may be those of a stored run."""
    found: dict[Use, Measure] = {}
    if own := entry.get("jackknife"):
        rows, risk = own["rows"], entry["risk_coverage"]["risk"][-1]
        unit = 1 if "accuracy" in entry else risk
        margin = MARGINS["referral"] * max(risk, unit / rows)
        found["prediction",] = Measure(own["prediction"], rows, MARGINS["prediction"], RARE)
        found["referral",] = Measure(own["referral"], rows, margin, RARE * unit, -1)
    for name, own in entry.get("novelty_jackknife", {}).items():
        found["novelty", name] = Measure(own["auroc"], own["rows"], MARGINS["novelty"], 1)
    return found


def against(ours: Measure, plain: Measure) -> Finding:
    """The verdict is "helps", "hurts", "same" or "inconclusive"."""
    found, margin = ours.less(plain), plain.margin
    size, needed = abs(found.value), None
    if size + found.half_width <= margin:
        word = "same"
    elif size > found.half_width:
        word = "helps" if ours.sign * found.value > 0 else "hurts"
    else:
        word, growth = "inconclusive", found.growth(max(size, margin - size))
        if math.isfinite(growth):
            needed = int(float(f"{ours.rows * max(growth, LEAST_GROWTH):.2g}"))
    figures = {"difference": found.value, "interval": found.interval, "margin": margin}
    figures |= {"dropout": ours.estimates[0], "plain": plain.estimates[0]}
    return Finding(word, figures=figures | {"rows": ours.rows, "rows_needed": needed})


def uses(dropout: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[Use, Finding]:
    theirs = measures(plain)
    return {
        use: against(own, theirs[use]) for use, own in measures(dropout).items() if use in theirs
    }


def leaders(measured: Mapping[str, Measure]) -> Sequence[str]:
    """Those that no other clearly beats, the best first. Every pair counts as one more test."""
    tests, every = max(math.comb(len(measured), 2), 1), measured.values()
    finite = {name: own for name, own in measured.items() if own.estimates[0] is not None}
    left = [name for name, own in finite.items() if not any(m.beats(own, tests) for m in every)]
    return sorted(left, key=lambda name: -finite[name].sign * (finite[name].estimates[0] or 0))
