"""What a run takes its data to be, in words."""

from collections.abc import Sequence

import numpy as np

from ppl_compare.data.catalogue import CATALOGUE
from ppl_compare.data.dataset import MAX_CODES, Dataset
from ppl_compare.data.probes import ENOUGH_POINTS, most_points
from ppl_compare.data.problem import Problem
from ppl_compare.errors import listed


def first_line(problem: Problem) -> str:
    data, network, encoding = problem.data, problem.network, problem.encoding
    task = f"{problem.likelihood.kind} regression on" if encoding.kind else "regression on"
    if encoding.labels:
        task = "a yes or no for each of"
    if encoding.classes:
        task = f"classification into {len(encoding.classes)} classes of"
    size = f" of {network.size:,} parameters" * bool(network.size)
    return (
        f"{data.name}: {task} {listed(encoding.targets, 10)}, from {len(data):,} training rows; "
        f"{network.describe()}{size}. {other_readings(problem) or ''}"
    ).strip()


def other_readings(problem: Problem) -> str | None:
    """For whole numbers whose meaning was guessed: what else they could be."""
    data = problem.data
    if data.task or problem.bound.spec.likelihood.stated or data.y.dtype.kind not in "iuf":
        return None
    if data.name in CATALOGUE and not data.from_table:
        return None
    values = np.unique(data.y[data.y == data.y])
    if len(values) < 3 or values[0] < 0 or (values % 1).any():
        return None
    few = len(values) <= MAX_CODES and len(data.targets) == 1
    if not (few or values[0] == 0):
        return None
    counts = "for counts, give --likelihood poisson or negative-binomial"
    if data.categorical:
        taken, others = "classes", f"{counts}; for ratings, --likelihood gaussian"
    else:
        taken, others = "measurements", counts + "; for classes, --task classification" * few
    return f"The whole numbers {values[0]:.0f} to {values[-1]:.0f} are taken as {taken}; {others}."


def notes_on(
    problem: Problem, data: Dataset, said: Sequence[str], test: Dataset | None
) -> list[str]:
    """What was skipped, left out, filled in or guessed. `said` is what the encoding warned of."""
    notes, blocks = [*data.notes, *said], data.blocks
    if data.others is not None and (ignored := data.others.reading.ignore):
        notes.append(f"Left out on request: {listed(ignored)}.")
    if blocks and blocks.kind == "group" and blocks.column in problem.encoding.used_features:
        notes.append(
            f"{blocks.column} is also an input, and its held-out values are new to the network; "
            "--ignore would leave it out."
        )
    notes += [f"Test rows: {note}" for note in test.notes] if test else []
    if (points := most_points(outputs := len(problem.encoding.outputs))) < ENOUGH_POINTS:
        notes.append(
            f"With {outputs:,} outputs, each of the usual regions has at most {points} probe "
            "points. They can show that a method is unfaithful, but not that one is faithful."
        )
    return [*dict.fromkeys(filter(None, [*notes, other_readings(problem)]))]
