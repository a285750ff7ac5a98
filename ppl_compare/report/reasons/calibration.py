"""Why stated probabilities hold or not, and what might mend a model whose own do not."""

from typing import Any

from ppl_compare.checks.calibration import rates
from ppl_compare.checks.calibration.blame import Blame
from ppl_compare.checks.calibration.decision import USUAL_ROWS
from ppl_compare.checks.calibration.events import LIKELIEST
from ppl_compare.checks.calibration.evidence import Rate
from ppl_compare.checks.calibration.hypotheses import NEARLY_ALL
from ppl_compare.checks.finding import Finding
from ppl_compare.report.reasons.fidelity import MAY_HAVE_SEEN

FIX = f"hold out about {USUAL_ROWS} rows, with a test fraction or a test set."
UNTESTED = {
    "no_test_rows": f"There are no test rows; {FIX}",
    "all_copies": f"Every test row repeats a training row; {FIX}",
    "all_blank": f"The test rows' targets are all blank; {FIX}",
    "blank_target": f"No test row has a value of {{target}}; {FIX}",
    "may_have_seen": MAY_HAVE_SEEN,
    "skipped": "This check was skipped.",
}


def reason(finding: Finding, brief: bool = False) -> str:
    """If `brief`, for the first screen."""
    rate, details = finding.criterion, finding.details
    if rate is None:
        return UNTESTED[finding.cause].format(**details)
    if brief and finding.verdict == "calibrated":
        useless = " A constant's do too, so that shows no skill." * details["constant_passes"]
        return f"For example, {_measured(rate, brief)}.{useless}"
    word = {"calibrated": _calibrated, "miscalibrated": _miscalibrated, "inconclusive": _undecided}
    said = word[str(finding.verdict)](rate, _measured(rate, brief), details)
    if brief and finding.verdict == "inconclusive":
        return f"Too few rows to tell. {said[1]}"
    copies = f"Test rows that repeat another row were left out ({details['copies']:,})."
    return " ".join(filter(None, [*said, copies * bool(details["copies"])]))


def support_note(finding: Finding) -> str:
    details = finding.details
    negative, kinds = bool(details["negative"]), details["remedies"]
    fix = f"--likelihood {' or '.join(kinds or ['log-normal'])}"
    fix += " on its negative" * negative + ", with a small value for each 0" * (not kinds)
    return (
        f"{details['target']} is never {'positive' if negative else 'negative'}, but the 95% "
        f"intervals cross zero for {details['share']:.0%} of the rows; try {fix}."
    )


def _calibrated(rate: Rate, found: str, details: Any) -> list[str]:
    low, high = map(_percent, rates.around(rate.stated, rates.MARGIN))
    unsure = details["left_open"]
    return [
        f"Every rate over all the test rows is within its margin; for example, {found}, with a "
        f"margin of {low} to {high}.",
        unsure
        and "No group is shown to be wrong, but some have too few rows to tell, as"
        f"{_place(unsure)}: {_measured(unsure)}.",
        "A constant passes too, so this does not show that the predictions are of use."
        * details["constant_passes"],
    ]


def _miscalibrated(rate: Rate, found: str, details: Any) -> list[str]:
    said = [f"{_fault(rate)}{_place(rate)}: {found}."]
    if (other := details["contrast"]) and other.group == rate.group:
        said.append(f"Only {_percent(other.observed)} {other.event.name}.")
    elif other:
        place = f"Where {other.group}" if other.group else "Elsewhere"
        said.append(f"{place}, {_percent(other.observed)} of {other.rows:,} {other.event.name}.")
    if details["shared"]:
        said.append("Rows of one held-out group are alike, so chance could explain it.")
    elif details["in_groups"] and not rate.group:
        said.append("On all the test rows it is much the same, so no group is named.")
    return [*said, _blame(details["blame"], rate, details["shared"]) if "blame" in details else ""]


def _undecided(rate: Rate, found: str, details: Any) -> list[str]:
    def grown(rows: float) -> str:
        rounded = float(f"{rows * details['growth']:.2g}")
        return f"{rounded:,.0f}"

    needed = f"About {grown(details['rows'])} test rows would decide."
    if details["held_out_groups"] and rate.worth < rate.rows:
        needed = (
            f"Rows of one held-out group are alike, so these count as {rate.worth:,.0f}, where "
            f"about {grown(rate.worth)} would decide; hold out more groups than "
            f"{details['held_out_groups']:,}."
        )
    return [f"Too few rows to tell{_place(rate)}: {found}.", needed]


def _blame(blame: Blame, rate: Rate, shared: bool) -> str:
    verdict = "HMC is certified, so the model is at fault"
    if blame.trained is not None:
        return (
            f"{verdict + ': it' if blame.on_model else 'The model'} fits the training rows, of "
            f"which {_percent(blame.trained)} {rate.event.name}, and does not carry over to the "
            "test rows. If those are later or from elsewhere, train on rows like them."
        )
    if not blame.on_model:
        return (
            "The model may still be right: even then, a fit to so few rows can err this much. More "
            "training rows like these would help."
        ) * (not shared)
    if blame.likelihoods:
        *others, last = blame.likelihoods
        return f"{verdict}; try the {', '.join(others)}{' or ' * bool(others)}{last} likelihood."
    if blame.fixed:
        return f"{verdict}; try learning {blame.fixed} instead of fixing it."
    return f"{verdict}; try a wider network, another prior or more inputs."


def _fault(rate: Rate) -> str:
    event, more = rate.event, rate.observed > rate.stated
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


def _place(rate: Rate) -> str:
    if rate.group and rate.share >= NEARLY_ALL:
        return " on all the test rows" + ", or nearly" * bool(rate.share < 1)
    return f" where {rate.group}" if rate.group else ""


def _measured(rate: Rate, brief: bool = False) -> str:
    low, high = map(_percent, rates.interval(rate.observed, rate.worth))
    which = "test rows" + " set aside to confirm this" * (rate.source == "search")
    return (
        f"{_percent(rate.observed)} of {rate.rows:,} {which} {rate.event.name}, against a stated "
        f"{_percent(rate.stated)}"
    ) + f" (95% confidence: {low} to {high})" * (not brief)


def _percent(rate: Any) -> str:
    """With two digits of the distance from 0 or 100%."""
    gap = min(rate := float(rate), 1 - rate)
    digits = 0 if gap >= 0.0995 else 1 if gap >= 0.00995 else 2
    return f"{round(100 * rate, digits):g}%"
