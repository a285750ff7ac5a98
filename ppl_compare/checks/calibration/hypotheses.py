"""Every rate that is tested, as one table, with its share of the error rate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.dependence import effective_rows
from ppl_compare.checks.calibration.groups import EVERY_ROW, FEW_VALUES, by_range, by_value
from ppl_compare.checks.calibration.rows import Rows, table, totals
from ppl_compare.checks.calibration.search import FEWEST_ROWS, worst_slice

PROBABILITY_CUTS = np.array([0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99])
FEWEST_IN_A_GROUP = 3
SLIGHT = 0.1  # of the evidence against all the rows: a group with less is beside the point
NEARLY_ALL = 0.95  # of the rows: such a group is no place to look for a fault


def hypotheses(rows: Rows, rng: np.random.Generator) -> pd.DataFrame:
    """`table`'s columns and a few more, with the worst first.

    source: how the group was chosen.
    alpha: the level of its one-sided test.
    worth: how many independent rows its rows are worth, given their clusters.
    limit: the rate nearest the observed one whose error would not matter.
    material: whether the error is shown to matter.
    suspect: that; or there is surely some error, and it seems to be outside the margin.
    """
    everything = totals(rows.terms, np.zeros(len(rows), int), 1)
    named = {rows.columns[index].name for index in rows.given}
    inputs = [i for i in rows.sliced if rows.columns[i].name not in named and _has_few(rows, i)]
    sources = {
        "overall": [table(everything, [EVERY_ROW])],
        "given": [_values(rows, index) for index in rows.given],
        "input": [_values(rows, index) for index in inputs],
        "probability": [*_reliability(rows)],
        "search": [*_confirmations(rows, rng)],
    }
    families = {name: pd.concat(parts) for name, parts in sources.items() if any(map(len, parts))}
    # The search has its share whether or not it finds a slice.
    share = rates.ALPHA / len({*families, "search"}) / 2
    tests = pd.concat(
        [each.assign(source=name, alpha=share / len(each)) for name, each in families.items()],
        ignore_index=True,
    )
    tests["worth"] = effective_rows(rows, tests)
    count, stated, observed, alpha = tests[["worth", "stated", "observed", "alpha"]].to_numpy().T
    is_answer = np.array([event.answer is not None for event in rows.events])[tests["event"]]
    frequency = is_answer & (tests["source"] == "overall").to_numpy()

    def nearest(margin: float) -> np.ndarray:
        low, high = rates.around(stated, margin)
        least, most = rates.in_odds(stated, rates.MATERIAL_ODDS)
        # One row more or less is never an error.
        least, most = np.minimum(least, stated - 1 / count), np.maximum(most, stated + 1 / count)
        return np.where(frequency, observed.clip(least, most), observed).clip(low, high)

    limit = nearest(rates.MATERIAL)
    material = rates.p_value(observed, limit, count) < alpha
    wrong = rates.p_value(observed, stated, count) < alpha
    tests = tests.assign(
        limit=limit,
        evidence=rates.evidence(observed, limit, count),
        material=material,
        suspect=material | (wrong & (nearest(rates.MARGIN) != observed)),
    )
    # All the rows are named before a group that errs no more than they do.
    ranks = [-tests["evidence"], tests["source"] != "overall", ~_stands_out(rows, tests)]
    return tests.iloc[np.lexsort(ranks)]


def _stands_out(rows: Rows, tests: pd.DataFrame) -> np.ndarray:
    """Whether a group errs more than all the rows do. If so, it is the better one to name."""
    tests = tests.assign(error=rates.angle(tests["observed"]) - rates.angle(tests["stated"]))
    whole = tests[tests["source"] == "overall"].set_index("event").loc[tests["event"]]
    error, count = tests["error"].to_numpy(), tests["rows"].to_numpy()
    excess = np.sign(error) * (error - whole["error"].to_numpy())
    variance = 1 / count - 1 / whole["rows"].to_numpy()
    found = excess > -ndtri(tests["alpha"].to_numpy()) * np.sqrt(variance.clip(1e-12))
    found &= tests["evidence"].to_numpy() >= SLIGHT * whole["evidence"].max()
    found[found] = [rows.within(group).mean() < NEARLY_ALL for group in tests["group"][found]]
    return found


def _has_few(rows: Rows, index: int) -> bool:
    distinct = rows.columns[index].distinct
    return distinct is not None and 1 < len(distinct) <= max(FEW_VALUES, len(rows) / 20)


def _values(rows: Rows, index: int) -> pd.DataFrame:
    codes, conditions = by_value(rows.columns, index)
    sums = totals(rows.terms, codes, len(conditions))
    return table(sums, [(each,) for each in conditions], fewest=FEWEST_IN_A_GROUP)


def _reliability(rows: Rows) -> Iterator[pd.DataFrame]:
    for event, index in enumerate(rows.probabilities):
        if rows.events[event].answer is None:
            continue
        codes, conditions = by_range(rows.columns, index, PROBABILITY_CUTS)
        sums = totals(rows.terms[..., [event]], codes, len(conditions))
        yield table(sums, [(each,) for each in conditions], event, FEWEST_IN_A_GROUP)


def _confirmations(rows: Rows, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    """Each half of the rows proposes a slice and an event, which the other half tests."""
    if len(rows) < 4 * FEWEST_ROWS:
        return
    halves = np.array_split(rng.permutation(len(rows)), 2)
    for searched, kept in (halves, halves[::-1]):
        if found := worst_slice(rows, searched):
            inside = kept[rows.within(found.group)[kept]]
            sums = rows.terms[inside, :, found.event].sum(axis=0, dtype=float)
            yield table(sums[None, :, None], [found.group], found.event)
