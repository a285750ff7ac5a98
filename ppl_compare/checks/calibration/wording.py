"""The verdict's reason, and the short list of groups behind it."""

from typing import Any

import pandas as pd

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.decision import Decision, Test
from ppl_compare.checks.calibration.events import HEADLINE
from ppl_compare.checks.calibration.rows import Rows

MOST_LISTED = 12
SHARED = "Rows that share one posterior can err together by that much"


def percent(rate: Any) -> str:
    """With two digits of the distance from 0 or 100%."""
    gap = min(rate := float(rate), 1 - rate)
    digits = 0 if gap >= 0.0995 else 1 if gap >= 0.00995 else 2
    return f"{round(100 * rate, digits):g}%"


def reason(decision: Decision, rows: Rows, tests: pd.DataFrame) -> str:
    test = decision.test
    found = _finding(test, rows)
    if decision.word == "calibrated":
        low, high = map(percent, rates.around(test.stated, rates.MARGIN))
        margin = f"At worst, {found}, within the margin of {low} to {high}."
        return f"Every overall rate is close to the stated one. {margin}{_left_open(rows, tests)}"
    if decision.word == "miscalibrated":
        cause = f" {SHARED}, so the model may not be at fault." * decision.shared
        return f"{found[0].upper()}{found[1:]}.{_contrast(test, rows, tests)}{cause}"
    if decision.shared:
        return (
            f"{found[0].upper()}{found[1:]}. {SHARED}; more training rows like them would decide, "
            "and more test rows may not."
        )
    return f"Too few rows to tell: {found}. About {decision.needed:,} test rows would decide."


def listing(decision: Decision, rows: Rows, tests: pd.DataFrame) -> list[dict[str, Any]]:
    """The deciding test, all the rows, and then the worst groups, each by its worst event."""
    first = [
        tests.loc[[decision.test.Index]],
        _ranked_by_error(tests[tests["source"] == "overall"])[:1],
    ]
    given = _ranked_by_error(tests[tests["source"] == "given"])
    chosen = pd.concat([*first, tests[tests["suspect"]], given, tests])
    return [
        {
            "group": rows.name(test.group) or "all test rows",
            "source": test.source,
            "event": rows.events[test.event].name,
            "rows": int(test.rows),
            "stated": round(test.stated, 6),
            "observed": round(test.observed, 6),
            "interval": [round(float(end), 6) for end in rates.interval(test.observed, test.rows)],
            "flagged": bool(test.suspect),
        }
        for test in chosen.drop_duplicates("group")[:MOST_LISTED].itertuples()
    ]


def _ranked_by_error(own: pd.DataFrame) -> pd.DataFrame:
    surprise = rates.evidence(own["observed"], own["stated"], own["rows"])
    return own.assign(surprise=surprise).sort_values(["suspect", "surprise"], ascending=False)


def _finding(test: Test, rows: Rows) -> str:
    low, high = map(percent, rates.interval(test.observed, test.rows))
    place = f"where {rows.name(test.group)}, " if test.group else ""
    which = "test rows" + " kept back to confirm it" * (test.source == "search")
    return (
        f"{place}{percent(test.observed)} of {int(test.rows):,} {which} "
        f"{rows.events[test.event].name}, against a stated {percent(test.stated)} "
        f"(95% confidence: {low} to {high})"
    )


def _contrast(test: Test, rows: Rows, tests: pd.DataFrame) -> str:
    """Where the 95% intervals hold too few, if the finding itself does not say."""
    if (event := rows.events[test.event]).answer is not None:
        return ""
    headline = next(
        i for i, e in enumerate(rows.events) if (e.target, e.level) == (event.target, HEADLINE)
    )
    if not (test.group and event.level and test.observed > test.stated):
        _, stated, observed = rows.rate(rows.within(test.group), headline)
        low = test.event != headline and observed < rates.around(stated, rates.MARGIN)[0]
        return f" Only {percent(observed)} {rows.events[headline].name}." if low else ""
    # Intervals too wide in one group are easier to prove than those too narrow in another.
    place, others = "Elsewhere", ~rows.within(test.group)
    if test.source != "search":
        own = tests[(tests["source"] == test.source) & (tests["event"] == headline)]
        own = own[[each[0].column == test.group[0].column for each in own["group"]]]
        # The lowest upper limit, so that a tiny group is not named by chance.
        group = own["group"].iloc[rates.interval(own["observed"], own["rows"])[1].argmin()]
        place, others = f"Where {rows.name(group)}", rows.within(group)
    count, stated, observed = rows.rate(others, headline)
    if observed >= stated:
        return ""
    return f" {place}, {percent(observed)} of {count:,} {rows.events[headline].name}."


def _left_open(rows: Rows, tests: pd.DataFrame) -> str:
    said, groups = "", tests[tests["source"].isin(["given", "input"])]
    unsure = groups[~rates.within_margin(groups["observed"], groups["stated"], groups["rows"])]
    if len(unsure):
        worst = next(_ranked_by_error(unsure).itertuples())
        said = f" No group is shown to be wrong, but some are left open: {_finding(worst, rows)}."
    overall = tests[tests["source"] == "overall"]
    classes = overall[[rows.events[each].is_class for each in overall["event"]]]
    counts = (classes["observed"] * classes["rows"]).round()
    counts = counts.combine(classes["rows"] - counts, min)
    if len(counts) and counts.min() < 10:
        said += (
            f" The rarest answer has {counts.min():.0f} test rows, so its probability could be "
            "wrong by a large factor."
        )
    return said + " A fault in a small share of the rows could have been missed."
