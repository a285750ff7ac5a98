"""From intervals to the verdict on each part and on the whole assumption."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.mixture.intervals import Jackknife
from ppl_compare.checks.mixture.measures import MEASURES

Word = Literal["holds", "rejected", "inconclusive"]

PARTS = ("spike", "slab", "independence", "whole")
ALPHA = 0.05  # shared among all the intervals
MIN_ESS = 100
TOLD_APART = 0.75  # below this, the matching itself may make units look dependent


class Measurement(NamedTuple):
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


def measurements(measured: Sequence[tuple[str, int | None, Jackknife]]) -> list[Measurement]:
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
        rows.append(Measurement._make([measure.part, name, layer, *figures, word]))
    return rows


def decide(
    rows: Sequence[Measurement],
    told_apart: float,
    filled: Sequence[float],
    *,
    enough: bool,
    fragile: bool,
) -> tuple[list[Measurement], dict[str, Word]]:
    """The measurements as they count, and the verdict on each part.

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


def conclude(rows: Sequence[Measurement], parts: dict[str, Word], ess: float) -> Finding:
    """Its criterion is the measurement that shows each rejected part best."""
    word = _every(list(parts.values()))
    # The last measure of the last layer is the nearest to the function.
    failed = {row.part: row for row in rows if row.verdict == parts[row.part] == "rejected"}
    if ess < MIN_ESS:
        return Finding(word, "low_ess")
    if word == "inconclusive" and any(map(_is_excused, rows)):
        return Finding(word, "hard_to_align")
    return Finding(word, word, [failed[part] for part in PARTS if part in failed])


def _every(words: Sequence[str]) -> Word:
    if "rejected" in words:
        return "rejected"
    return "holds" if set(words) == {"holds"} else "inconclusive"


def _may_be_the_matching(row: Measurement, told_apart: float, filled: Sequence[float]) -> bool:
    if row.verdict != "rejected":
        return False
    if row.measure == "valley":
        return row.low - filled[row.layer or 0] <= row.most
    # Sorting units that overlap makes them move together. It cannot make them cancel in f.
    cancel = row.measure == "shuffled" and row.high < row.least
    return row.part == "independence" and told_apart < TOLD_APART and not cancel


def _is_excused(row: Measurement) -> bool:
    """Outside its margin and yet undecided, which more draws would not change."""
    outside = row.high < row.least or row.most < row.low
    return outside and row.ess >= MIN_ESS and row.verdict == "inconclusive"
