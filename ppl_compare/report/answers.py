"""The first screen: an answer to each of a practitioner's questions, in a line or two."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from ppl_compare.posterior.record import DROPOUT, NETWORK, REFERENCE
from ppl_compare.report.findings import advice
from ppl_compare.report.reasons import uses
from ppl_compare.report.tables import Summary, approximations, grade, number, percent, title

READ, BARS, USES, ADVICE = "How it was read", "Error bars", "MC dropout", "What to do"
PROVISIONAL = (
    "The reference is provisional: it can show that a method is unfaithful, but not that one is "
    "faithful."
)


class Answer(NamedTuple):
    question: str
    verdict: str  # if it is one word
    text: str


def answers(summary: Summary) -> list[Answer]:
    """Calibration comes early, for a method can match a posterior that is itself wrong."""
    reading = summary.get("audit", {}).get("reading", {}).get("reason", "")
    found = summary.get("recommendation", {})
    every = [
        Answer(READ, "", reading),
        Answer("Skill", "", _skill(summary)),
        _error_bars(summary),
        *_uses(summary),
        _fidelity(summary),
        Answer(
            ADVICE,
            "",
            " ".join([found.get("headline", found.get("reason", "")), *advice(summary)]).strip(),
        ),
    ]
    return [each for each in every if each.text]


def so_far(summary: Summary, questions: Container[str]) -> str:
    """Some of the answers, to show before a long wait."""
    lines = ((each.question or USES, *each[1:]) for each in answers(summary))
    return "\n".join(
        f"{q}: {f'{word}. ' * bool(word)}{text}" for q, word, text in lines if q in questions
    )


def subjects(summary: Summary) -> list[str]:
    """Whom the answers are about: an audited network alone, or else the worst first."""
    if "audit" in summary:
        return [NETWORK]
    methods = summary["methods"]
    names = [*[REFERENCE] * (REFERENCE in methods), *reversed(approximations(summary))]
    if "map" in methods:  # a baseline would be the worst, and is not what anyone uses
        names.sort(key=lambda name: name not in (REFERENCE, DROPOUT))
    return names


def _having(summary: Summary, key: str, word: str) -> list[str]:
    return [name for name in subjects(summary) if summary["methods"][name].get(key) == word]


def _brief(entry: Summary, prefix: str) -> str:
    """Formats 1 and 2 have only the full reason."""
    return entry.get(f"{prefix}headline") or entry.get(f"{prefix}reason", "")


def _skill(summary: Summary) -> str:
    methods, constant = summary["methods"], summary.get("baselines", {}).get("constant", {})
    said = [
        f"{title(name)} has no active dropout or other spread, so every draw is the same."
        for name in subjects(summary)  # of those that were fitted elsewhere; MAP is meant to be so
        if {*methods[name].get("function_sd", {}).values()} == {0} and not methods[name]["seconds"]
    ]
    entries = [methods[name] for name in subjects(summary)]
    if all(entry.get("beats_constant") is False for entry in entries):
        who = "No method predicts" if entries[1:] else f"{title(subjects(summary)[0])} predicts no"
        best = ""
        for key, name in (("rmse", "RMSE"), ("brier", "Brier score")):
            if constant.get(key) and (own := [e[key] for e in entries if e.get(key)]):
                best = f": the best {name} is {number(min(own))}, against {number(constant[key])}"
        said.append(
            f"{who} better than a constant{best}. The verdicts are then of little use; try other "
            "inputs, or another model."
        )
    return " ".join(said)


def _error_bars(summary: Summary) -> Answer:
    methods, said = summary["methods"], []
    for word in ("miscalibrated", "inconclusive", "calibrated"):
        if names := _having(summary, "calibration_verdict", word):
            named = names[0] if word == "miscalibrated" or DROPOUT not in names else DROPOUT
            whose = f"For {title(named)}: " * (len(names) > 1 and word != "inconclusive")
            some = f"{_joined(names)}. " * (len(subjects(summary)) > 1)
            said.append(some + whose + _brief(methods[named], "calibration_"))
            break
    # People plot dropout's spread alone, where the verdict is of it and the noise.
    name = NETWORK if "audit" in summary else DROPOUT
    if (entry := methods.get(name, {})).get("spread_coverage") is not None:
        ours = (
            "a noise that the audit fitted"
            if summary.get("audit", {}).get("noise")
            else "its noise"
        )
        said.append(
            f"{title(name)}'s mean ± 1.96 sd covers {percent(entry['spread_coverage'])} of the "
            f"test rows, and {percent(entry['coverage'])} with {ours}."
        )
    return Answer(BARS, word, " ".join(said))


def _uses(summary: Summary) -> Iterator[Answer]:
    found: dict[Any, Any] = {(name,): each for name, each in summary.get("uses", {}).items()}
    found |= {("novelty", name): each for name, each in found.pop(("novelty",), {}).items()}
    for index, (use, each) in enumerate(found.items()):
        figures = uses.figures(use, each) + " without dropout" * (not index)
        said = f"For {uses.purpose(use)}: {uses.needed(each) or figures}."
        yield Answer("" if index else USES, each["verdict"], said)


def _fidelity(summary: Summary) -> Answer:
    methods, reference, question = summary["methods"], summary["reference"], "The posterior?"
    if REFERENCE not in methods:
        return Answer(question, "", reference["status"])
    if grade(summary) == "none":
        why = "missed a far better mode" if reference.get("better_mode") else "is not certified"
        return Answer(question, "inconclusive", f"HMC {why}, so nothing is judged against it.")
    names = [name for name in subjects(summary) if name != REFERENCE]
    for prefix in ("", "predictive_"):
        if wrong := _having(summary, f"{prefix}verdict", "unfaithful"):
            whose = f"{_joined(wrong)}. " + f"For {title(wrong[0])}: " * bool(wrong[1:])
            reason = _brief(methods[wrong[0]], prefix)
            return Answer(question, "unfaithful", whose * bool(names[1:]) + reason)
    if grade(summary) == "provisional":
        return Answer(question, "inconclusive", PROVISIONAL)
    if undecided := _having(summary, "verdict", "inconclusive"):
        whose = f"For {title(undecided[0])}: " * bool(names[1:])
        return Answer(question, "inconclusive", whose + methods[undecided[0]]["reason"])
    said = f"{_joined(names)} can stand in for HMC here." if names else "HMC is certified."
    return Answer(question, "faithful" * bool(names), said)


def _joined(methods: list[str]) -> str:
    *first, last = map(title, methods)
    return f"{', '.join(first)} and {last}" if first else last
