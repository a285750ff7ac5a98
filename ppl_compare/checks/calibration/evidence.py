"""The rates behind a decision, which its reason and the report's table give."""

from typing import Any, NamedTuple, Self

import pandas as pd

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.decision import Decision, Test
from ppl_compare.checks.calibration.events import HEADLINE, Event
from ppl_compare.checks.calibration.rows import Rows

MOST_LISTED = 12


class Rate(NamedTuple):
    """Of an event in a group of test rows."""

    group: str | None  # its name: empty for all the rows, and None for those outside another group
    event: Event
    rows: int
    stated: float
    observed: float
    worth: float = 0  # how many independent rows they are worth
    source: str = ""  # of the group
    share: float = 0  # of all the rows, that are in the group

    @classmethod
    def of(cls, test: Test, rows: Rows) -> Self:
        own = int(test.rows), test.stated, test.observed, test.worth, test.source
        return cls(
            rows.name(test.group), rows.events[test.event], *own, rows.within(test.group).mean()
        )


def details(decision: Decision, rows: Rows, tests: pd.DataFrame) -> dict[str, Any]:
    if decision.word == "calibrated":
        return {"left_open": _left_open(rows, tests)}
    if decision.word == "inconclusive":
        held_out = 0 if rows.clusters is None else len(set(rows.clusters))
        return {"rows": len(rows), "growth": decision.growth, "held_out_groups": held_out}
    in_groups = bool((tests["material"] & (tests["source"] != "overall")).any())
    contrast = _contrast(decision.test, rows, tests)
    return {"contrast": contrast, "shared": decision.shared, "in_groups": in_groups}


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


def _contrast(test: Test, rows: Rows, tests: pd.DataFrame) -> Rate | None:
    """Where the 95% intervals hold too few, if the test itself does not say."""
    if (event := rows.events[test.event]).answer is not None:
        return None
    headline = next(
        i for i, e in enumerate(rows.events) if (e.target, e.level) == (event.target, HEADLINE)
    )
    if not (test.group and event.level and test.observed > test.stated):
        own = Rate(
            rows.name(test.group),
            rows.events[headline],
            *rows.rate(rows.within(test.group), headline),
        )
        low = test.event != headline and own.observed < rates.around(own.stated, rates.MARGIN)[0]
        return own if low else None
    # Intervals too wide in one group are easier to prove than those too narrow in another.
    name, others = None, ~rows.within(test.group)
    if test.source != "search":
        alike = tests[(tests["source"] == test.source) & (tests["event"] == headline)]
        alike = alike[[each[0].column == test.group[0].column for each in alike["group"]]]
        # The lowest upper limit, so that a tiny group is not named by chance.
        group = alike["group"].iloc[rates.interval(alike["observed"], alike["rows"])[1].argmin()]
        name, others = rows.name(group), rows.within(group)
    found = Rate(name, rows.events[headline], *rows.rate(others, headline), source="other")
    return found if found.observed < found.stated else None


def _left_open(rows: Rows, tests: pd.DataFrame) -> Rate | None:
    """The worst group that has too few rows to be shown right."""
    groups = tests[tests["source"].isin(["given", "input"])]
    unsure = groups[~rates.within_margin(groups["observed"], groups["stated"], groups["worth"])]
    return Rate.of(next(_ranked_by_error(unsure).itertuples()), rows) if len(unsure) else None
