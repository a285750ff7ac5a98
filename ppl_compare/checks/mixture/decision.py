"""From intervals to the verdict on each part and on the whole assumption, with its reason."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ppl_compare.checks.mixture.intervals import Jackknife
from ppl_compare.checks.mixture.measures import MEASURES

Word = Literal["holds", "rejected", "inconclusive"]

PARTS = ("spike", "slab", "independence", "whole")
ALPHA = 0.05  # shared among all the intervals
MIN_ESS = 100
TOLD_APART = 0.75  # below this, the matching itself may make units look dependent
FAULTS = {
    "spread": "units that are on vary by {value:.2f} of their size",
    "correlation": "units vary together, with squared correlations that sum to {value:.2f}",
    "total": "units vary together, for their sum has {value:.2g} times the variance that it should",
    "shuffled": "units depend on each other, for f has {value:.2g} times the variance that "
    "independent ones would give it",
    "diagonal": "a diagonal Gaussian fits better, by {loss:.2f} nats a weight",
    "correlated": "a correlated Gaussian fits better, by {loss:.2f} nats a weight",
    "two-sample": "the best mixture's functions are told from the draws' {value:.0%} of the time",
}


class Finding(NamedTuple):
    part: str
    measure: str
    layer: int | None  # of the weights: 0 leaves the inputs, 1 the first hidden layer
    value: float
    low: float
    high: float
    least: float  # the margin
    most: float
    ess: float
    verdict: str  # a Word; or "exempt", for a layer without a spike where another has one


def findings(measured: Sequence[tuple[str, int | None, Jackknife]]) -> list[Finding]:
    """With Bonferroni's correction: all the intervals hold together at 95%."""
    rows = []
    for name, layer, found in measured:
        measure = MEASURES[name]
        reach = found.error * stdtrit(found.blocks - 1, 1 - ALPHA / 2 / len(measured))
        value, low, high = np.clip(found.value + np.array([0, -reach, reach]), *measure.bounds)
        word = "inconclusive"
        if found.ess >= MIN_ESS and measure.least < low and high < measure.most:
            word = "holds"
        elif found.ess >= MIN_ESS and (high < measure.least or measure.most < low):
            word = "rejected"
        figures = map(float, (value, low, high, measure.least, measure.most, found.ess))
        rows.append(Finding._make([measure.part, name, layer, *figures, word]))
    return rows


def decide(
    rows: Sequence[Finding],
    told_apart: float,
    filled: Sequence[float],
    *,
    enough: bool,
    fragile: bool,
) -> tuple[list[Finding], dict[str, Word]]:
    """The findings as they count, and the verdict on each part.

    `filled` says, for each layer, how far the matching alone raises the valley. That excuses
    only a layer which might be in the family, and so has a rigid slab. Where the matching is
    `fragile`, only a missing spike rejects.
    """
    loose = {row.layer for row in rows if (row.measure, row.verdict) == ("spread", "rejected")}
    filled = [0.0 if layer in loose else rise for layer, rise in enumerate(filled)]
    rows = [
        row._replace(verdict="inconclusive")
        if not enough
        or _may_be_the_matching(row, told_apart, filled)
        or (fragile and row.part != "spike" and row.verdict == "rejected")
        else row
        for row in rows
    ]
    parts = {part: _every([row.verdict for row in rows if row.part == part]) for part in PARTS}
    # The family lets a layer keep all its units, but not every layer.
    spikes = {
        layer: _every([row.verdict for row in rows if (row.part, row.layer) == ("spike", layer)])
        for layer in {row.layer for row in rows} - {None}
    }
    if "holds" in spikes.values():
        parts["spike"] = "holds"
        rows = [
            row._replace(verdict="exempt")
            if row.part == "spike" and spikes[row.layer] != "holds"
            else row
            for row in rows
        ]
    elif set(spikes.values()) != {"rejected"}:
        parts["spike"] = "inconclusive"
    return rows, parts


def conclude(rows: Sequence[Finding], parts: dict[str, Word], ess: float) -> tuple[Word, str]:
    word = _every(list(parts.values()))
    if ess < MIN_ESS:
        return word, (
            f"The draws have an ESS of {math.floor(ess)} for this test, below {MIN_ESS}; "
            "sample for longer."
        )
    if word == "holds":
        return word, (
            "The draws have a spike, a rigid slab and independent units, and a fitted mixture "
            "matches them, all within the margins."
        )
    if word == "inconclusive":
        open_parts = ", ".join(part for part in PARTS if parts[part] != "holds")
        if any(_is_excused(row) for row in rows):
            return word, (
                f"Undecided ({open_parts}): the units are so hard to align that this alone could "
                "explain what was measured."
            )
        return word, f"Too close to call ({open_parts}); more draws may settle it."
    faults = [_fault(part, rows) for part in PARTS if parts[part] == "rejected"]
    return word, f"The weights are not a Bernoulli mixture: {'; '.join(faults)}."


def _every(words: Sequence[str]) -> Word:
    if "rejected" in words:
        return "rejected"
    return "holds" if set(words) == {"holds"} else "inconclusive"


def _may_be_the_matching(row: Finding, told_apart: float, filled: Sequence[float]) -> bool:
    if row.verdict != "rejected":
        return False
    if row.measure == "valley":
        return row.low - filled[row.layer or 0] <= row.most
    # Sorting units that overlap makes them move together. It cannot make them cancel in f.
    cancel = row.measure == "shuffled" and row.high < row.least
    return row.part == "independence" and told_apart < TOLD_APART and not cancel


def _is_excused(row: Finding) -> bool:
    """Outside its margin and yet undecided, which more draws would not change."""
    outside = row.high < row.least or row.most < row.low
    return outside and row.ess >= MIN_ESS and row.verdict == "inconclusive"


def _fault(part: str, rows: Sequence[Finding]) -> str:
    if part == "spike":
        return "no layer shows a spike of silent units apart from the rest"
    failed = [row for row in rows if row.part == part and row.verdict == "rejected"]
    # The last measure of the last layer is the nearest to the function.
    row = failed[-1]
    where = "" if row.layer is None else f" (w{row.layer})"
    return FAULTS[row.measure].format(value=row.value, loss=-row.value) + where
