"""The verdict's reason, and the short list of groups behind it."""

from typing import Any

import pandas as pd

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.decision import Decision, Test
from ppl_compare.checks.calibration.events import HEADLINE, LIKELIEST
from ppl_compare.checks.calibration.hypotheses import is_nearly_all
from ppl_compare.checks.calibration.rows import Rows

MOST_LISTED = 12
EVERYWHERE = "On all the test rows it is much the same, so no group is named."
CONSTANT_PASSES = "A constant passes too, so this does not show that the predictions are of use."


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
        return (
            f"Every rate over all the test rows is within its margin; for example, {found}, with "
            f"a margin of {low} to {high}.{_left_open(rows, tests)}"
        )
    if decision.word == "miscalibrated":
        finding = (
            f"{_fault(test, rows)}{_place(test, rows)}: {found}.{_contrast(test, rows, tests)}"
        )
        if decision.shared:
            return f"{finding} Rows of one held-out group are alike, so chance could explain it."
        also = tests["material"] & (tests["source"] != "overall")
        return finding + f" {EVERYWHERE}" * (not test.group and bool(also.any()))
    needed = f"About {float(f'{len(rows) * decision.growth:.2g}'):,.0f} test rows would decide."
    if rows.clusters is not None and test.worth < test.rows:
        needed = (
            f"Rows of one held-out group are alike, so these count as {test.worth:,.0f}, where "
            f"about {float(f'{test.worth * decision.growth:.2g}'):,.0f} would decide; hold out "
            f"more groups than {len(set(rows.clusters)):,}."
        )
    return f"Too few rows to tell{_place(test, rows)}: {found}. {needed}"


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
            "interval": [round(float(end), 6) for end in rates.interval(test.observed, test.worth)],
            "flagged": bool(test.suspect),
        }
        for test in chosen.drop_duplicates("group")[:MOST_LISTED].itertuples()
    ]


def _ranked_by_error(own: pd.DataFrame) -> pd.DataFrame:
    surprise = rates.evidence(own["observed"], own["stated"], own["worth"])
    return own.assign(surprise=surprise).sort_values(["suspect", "surprise"], ascending=False)


def _fault(test: Test, rows: Rows) -> str:
    event, more = rows.events[test.event], test.observed > test.stated
    if event.answer == LIKELIEST:
        return f"The predictions are {'under' if more else 'over'}confident"
    if event.is_class:
        return f"A predicted probability is too {'low' if more else 'high'}"
    if event.level:
        return f"The intervals are too {'wide' if more else 'narrow'}"
    below = event.span[0] == 0
    what = "intervals' lower limits" if below else "intervals' upper limits"
    what = "predictions" if event.span == (0, 0.5) else what
    return f"The {what} are too {'high' if more == below else 'low'}"


def _place(test: Test, rows: Rows) -> str:
    if test.group and is_nearly_all(rows, test.group):
        return " on all the test rows" + ", or nearly" * (not rows.within(test.group).all())
    return f" where {rows.name(test.group)}" if test.group else ""


def _finding(test: Test, rows: Rows) -> str:
    low, high = map(percent, rates.interval(test.observed, test.worth))
    which = "test rows" + " set aside to confirm this" * (test.source == "search")
    return (
        f"{percent(test.observed)} of {int(test.rows):,} {which} "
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
    groups = tests[tests["source"].isin(["given", "input"])]
    unsure = groups[~rates.within_margin(groups["observed"], groups["stated"], groups["worth"])]
    if not len(unsure):
        return ""
    worst = next(_ranked_by_error(unsure).itertuples())
    return (
        " No group is shown to be wrong, but some have too few rows to tell, as"
        f"{_place(worst, rows)}: {_finding(worst, rows)}."
    )
