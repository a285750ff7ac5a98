"""The axes of a grid, checked and named before anything is fitted."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from ppl_compare.api.selection import check_option_tables, method_labels
from ppl_compare.data.catalogue import load_data
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count
from ppl_compare.methods.devices import Device
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import RESERVED, is_built_in, known_methods, method_for
from ppl_compare.model.spec import Model
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.keys import digest

Item = TypeVar("Item", Dataset, Model)
MOST_CELLS = 100_000
MOST_SPLITS = 10_000  # each is drawn after all those before it


@dataclass(frozen=True)
class Variant:
    """A method with its options."""

    method: str
    options: Mapping[str, Any]
    revision: int | str


def datasets(given: Any) -> dict[str, Dataset]:
    return _named(given, Dataset, "data", load_data, lambda _, data: data.name)


def models(given: Any) -> dict[str, Model]:
    def name(stated: Any, model: Model) -> str:
        return model.label if stated is model else Path(stated).stem

    return _named(given, Model, "models", Model.load, name)


def numbers(given: Any, what: str) -> list[int]:
    """A count n stands for 0 to n − 1."""
    if isinstance(given, Integral | str) or not isinstance(given, Iterable):
        return list(range(require_count(f"The number of {what}", given, most=MOST_CELLS)))
    most = MOST_SPLITS - 1 if what == "splits" else None
    listed = itertools.islice(given, MOST_CELLS + 1)
    values = [require_count(f"Each of the {what}", value, 0, most) for value in listed]
    if not values:
        raise InputError(f"The list of {what} is empty; give at least one.")
    return list(dict.fromkeys(values))


def require_few_cells(*axes: Sized) -> None:
    if (cells := math.prod(map(len, axes))) > MOST_CELLS:
        raise InputError(
            f"The grid has {cells:,} cells, above the limit of {MOST_CELLS:,}; divide it."
        )


def variants(
    methods: Any, options: Mapping[str, Any], budget: float, device: str
) -> dict[str, Variant]:
    """By label. A label that is no method's name gives one as its option "method"."""
    labels = method_labels(methods)
    check_option_tables(options, labels)
    found = {}
    for label in labels:
        own = dict(options.get(label, {}))
        method = own.pop("method", label)
        taken = label in RESERVED or (label in known_methods() and not is_built_in(label))
        if taken and method != label:
            raise InputError(
                f"The label {label!r} names another method than {method!r}; change it."
            )
        if "resume" in own:
            raise InputError("A grid resumes from its folder by itself; leave resume out.")
        revision = method_for(method, own).revision
        own["device"] = str(Device.parse(own.get("device", device)))
        shared = {"budget": budget} if method == REFERENCE else {}
        found[label] = Variant(method, shared | own, revision)
    unbudgeted = [digest(v.method, {**v.options, "budget": 0}) for v in found.values()]
    if len(set(unbudgeted)) < len(found):
        raise InputError(
            "Two of the methods are the same fit (a budget alone makes no new one); give it once."
        )
    return found


def check_options(
    variant: Variant, posed: Iterable[tuple[Dataset, Model]], *, runs_here: bool
) -> None:
    """Refuse options that suit no cell at all. A fault of only some cells is theirs to record."""
    options, faults = {**variant.options, **({} if runs_here else {"device": "cpu"})}, []
    for rows, model in sorted(posed, key=lambda pair: len(pair[0])):
        with warnings.catch_warnings(action="ignore"), suppress(InputError):
            problem = Problem.pose(model, rows)
            try:
                Plan.of(problem, variant.method, 0, options)
                return
            except InputError as fault:
                faults.append(fault)
    if faults:
        raise faults[0]


def _named(
    given: Any,
    kind: type[Item],
    what: str,
    load: Callable[[Any], Item],
    name: Callable[[Any, Item], str],
) -> dict[str, Item]:
    """One item, several, or a mapping from the names that the table is to show."""
    if isinstance(given, str | Path) or not isinstance(given, Iterable):
        given = [given]
    pairs = given.items() if isinstance(given, Mapping) else [(None, item) for item in given]
    found: dict[str, Item] = {}
    for label, stated in pairs:
        if not isinstance(stated, kind | str | Path):
            raise InputError(
                f"{what} takes names, paths or {kind.__name__}s, not a {type(stated).__name__}."
            )
        item = stated if isinstance(stated, kind) else load(stated)
        label = name(stated, item) if label is None else str(label)
        if label in found:
            raise InputError(
                f"Two of the {what} are called {label!r}; give each once, or name them in a dict."
            )
        found[label] = item
    if not found:
        raise InputError(f"{what} is empty; give at least one.")
    return found
