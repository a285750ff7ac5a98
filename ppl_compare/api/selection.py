"""Which methods a run fits: those that it names, and those that "all" adds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ppl_compare.errors import InputError, unknown
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import CHEAPEST_FIRST, METHODS, known_methods
from ppl_compare.posterior.record import REFERENCE

DEFAULT_METHODS = ("dropout", "meanfield", "hmc")
ALL = "all"


class Selection(NamedTuple):
    plans: Mapping[str, Plan]
    timed: Sequence[str]  # those that are fitted only as far as the budget allows, cheapest first
    unsuited: Mapping[str, str]  # why each cannot fit the problem


def select(
    names: Sequence[str],
    usual: Sequence[str],
    options: Mapping[str, Any],
    plan: Callable[[str], Plan],
) -> Selection:
    """ "all" adds the `usual` methods whatever they cost, and the others within the budget."""
    check_option_tables(options, every := expanded(names, usual))
    plans, unsuited = {}, {}
    for name in every:
        try:
            plans[name] = plan(name)
        except InputError as error:
            if name in (*names, REFERENCE) or any(options.get(name, {}).values()):
                raise
            unsuited[name] = str(error)
    return Selection(plans, [name for name in plans if name not in (*names, *usual)], unsuited)


def asks_for_all(names: Sequence[str]) -> bool:
    return ALL in names and ALL not in known_methods()


def expanded(names: Sequence[str], usual: Sequence[str] = DEFAULT_METHODS) -> list[str]:
    if not asks_for_all(names):
        return [*names]
    own = [name for name in names if name != ALL]
    taken = {REFERENCE, *map(str.lower, own)}  # each names a file, whose case may be ignored
    added = (name for name in (*CHEAPEST_FIRST, *METHODS) if name not in taken)
    return [*dict.fromkeys([*own, *usual, *added])]


def method_names(methods: Sequence[str]) -> list[str]:
    names = method_labels(methods)
    for name in names:
        if name not in (*METHODS, ALL) and name not in known_methods():
            raise unknown("method", name, [*known_methods(), ALL])
    return names


def method_labels(methods: Sequence[str]) -> list[str]:
    """Each label once, from a list or from text with commas between."""
    labels = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else methods
    if not (labels := list(dict.fromkeys(labels))):
        raise InputError(f"No method is named; use some of: {', '.join(METHODS)}.")
    return labels


def check_option_tables(options: Mapping[str, Any], labels: Sequence[str]) -> None:
    for label, given in options.items():
        if label not in labels:
            raise unknown("method in options", label, labels)
        if not isinstance(given, Mapping):
            raise InputError(f"options[{label!r}] must be a dict of that method's options.")
        if label == REFERENCE and "tolerance" in given:
            raise InputError(f"{label} takes the run's tolerance; leave it out of the options.")
