"""What a check is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.others import Other


class Split(NamedTuple):
    """The rows that every method of a run was fitted to, and those that none has seen."""

    train: Dataset
    test: Dataset | None
    seed: int
    others: Mapping[str, Other] = {}  # probes and shifted rows, by name


@dataclass(frozen=True)
class Finding:
    """It holds no sentence; `report/reasons/` words it."""

    verdict: str | None = None  # None where a check only measures
    cause: str = ""  # the code of the rule that gave the verdict
    criterion: Any = None  # the measure that decided it, or came nearest to
    figures: Mapping[str, Any] = field(default_factory=dict)  # by their keys in summary.json
    details: Mapping[str, Any] = field(default_factory=dict)  # other facts that a reason gives


Findings = dict[str, Finding]
