"""Any source of draws as a posterior that is known at the test rows, which it reads once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_compare import progress
from ppl_compare.adapters.modules import SAMPLED_ROWS, as_seen, require_numbers, without_dropout
from ppl_compare.adapters.reading import Reading, labelled, read
from ppl_compare.adapters.rows import dataset, with_labels
from ppl_compare.data.dataset import Blocks, Dataset, spaced
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, notify
from ppl_compare.model.importing.selection import Outputs, ending_of, linked_outputs, selected
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spec import Model
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.seeds import derive, generator

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batch, Batches
    from ppl_compare.model.importing.sources import Source

DRAWS, LARGE_DRAWS, LARGE = 200, 50, 1_000_000  # the last is a number of parameters
MOST_VALUES = 100_000_000  # of all the draws that are kept; beyond it, the rows are sampled
MOST_WIDTH = 4_096  # of an output that is kept, unless it is the likeliest
POSITIONS, TARGETS = 256, 64  # of a row: pixels or tokens with a class, and numbers
Parts = dict[str, np.ndarray]


@dataclass(frozen=True)
class Streamed:
    posterior: TabulatedPosterior
    problem: Problem  # whose data are the training rows, of which there may be none
    test: Dataset
    reading: Reading
    facts: dict[str, Any]  # for the report


def stream(
    source: "Source",
    test: "Dataset | Batches",
    train: Dataset | None,
    record: Record,
    likelihood: Any,
    draws: int,
    ignored: Any,
) -> Streamed:
    """Where the `test` rows are no table, each is known by its number."""
    batches = _batches_of(test, record.seed) if isinstance(test, Dataset) else test
    if not source.settle(batches.first):
        draws = 1
        if not source.is_ensemble:
            record = without_dropout(record, source.unused)
    elif not draws:
        draws = LARGE_DRAWS if source.size > LARGE else DRAWS
    each = math.ceil(draws / len(source.members))
    positions = _Positions(source, batches.first, ignored, record.seed)
    parts, y, units, rows = _collected(source, batches, positions, each, record.seed)
    if isinstance(test, Dataset):
        data = as_seen(test).take(units)
    else:
        data = dataset(np.arange(len(y))[:, None], y)
        data.schema = replace(data.schema, features=("row",))
        data.blocks = Blocks("group", "row", units) if positions.have_classes else None
    data, has_label = with_labels(data, ignored, "test")
    if unlabelled := int((~has_label).sum()):
        parts = {path: values[:, has_label] for path, values in parts.items()}
    at = spaced(len(data), 4 * SAMPLED_ROWS)
    some, lead = {path: values[:16, at] for path, values in parts.items()}, source.lead
    stated = lead.typed, bool(lead.typed or lead.output)
    outputs = Outputs(
        source.name, some, lead.usual, *stated, lambda h: ending_of(selected(NUMPY, some, h)[0])
    )
    reading = read(outputs, data.take(at), data, likelihood)
    shape, tokens = [len(data.features)], [] if isinstance(test, Dataset) else [0]
    network = {"kind": "untraced", "name": source.name, "input_shape": shape, "tokens": tokens}
    model = Model(
        network=network, single_logit=reading.width == 1, standardize=False, likelihood=reading.spec
    )
    problem = Problem.pose(model, data)
    f = problem.likelihood.to_f(
        NUMPY, linked_outputs(selected(NUMPY, parts, reading.heads), reading.links)
    )
    if not np.isfinite(f).all():
        raise InputError(f"The {source.name}'s outputs are not finite; check it and its inputs.")
    record = replace(record, finite=source.is_ensemble and each == 1)
    # Rows that are known by their numbers cannot be held against the training rows.
    known = problem.encoding.align(train) if train and not tokens else data.take(np.arange(0))
    found = replace(TabulatedPosterior.of(f, data.x, problem, record), train=known)
    facts = {"unlabelled": unlabelled + positions.unlabelled, "positions": positions.sampled}
    facts["coupled"] = (
        len(batches.first.y) > 1 and bool(lead.caller) and lead.couples_rows(batches.first)
    )
    if (kept := len(np.unique(units))) < rows and not positions.have_classes:
        notify(f"To bound the memory, {kept:,} of the {rows:,} test rows are judged, at random.")
    return Streamed(found, replace(problem, data=known), data, reading, facts)


def _batches_of(test: Dataset, seed: int) -> "Batches":
    from ppl_compare.model.importing.batches import Batches

    require_numbers(test)
    x = test.x.reshape(len(test), *test.shape or test.image or (-1,))
    return Batches((x, np.zeros(len(test))), "test", seed)


class _Positions:
    """Outputs with more axes. Each pixel or token with a class is judged as a row of its own."""

    def __init__(self, source: "Source", first: "Batch", ignored: Any, seed: int) -> None:
        y, self.ignored, self.rng = first.y, ignored, generator(seed, "positions")
        self.unlabelled, self.sampled = 0, 0
        parts = source.lead.draws(first, 1, 0)[0]
        axes = [self._class_axis(tuple(each.shape), y) for each in parts.values()]
        whole = y.dtype.kind in "biuf" and not (y % 1).any() and y.size > len(y)
        binary = y.ndim > 2 and {*np.unique(y[labelled(y, ignored)])} <= {0, 1}
        self.have_classes = whole and (any(axes) or binary)
        self.columns = np.arange(y[0].size)
        if not self.have_classes and y.ndim > 2 and y[0].size > TARGETS:
            self.columns = np.sort(self.rng.permutation(y[0].size)[:TARGETS])
            self.sampled = TARGETS

    def chosen(self, y: np.ndarray) -> np.ndarray:
        """The flat positions in a batch's labels, or else its rows."""
        if not self.have_classes:
            return np.arange(len(y))
        known = labelled(y, self.ignored).reshape(len(y), -1)
        self.unlabelled += int((~known).sum())
        self.sampled = POSITIONS if known.sum(axis=1).max() > POSITIONS else self.sampled
        # The same share of each row, so that a row weighs as its number of labels does.
        share = min(1.0, POSITIONS / known.shape[1]) if y.ndim > 2 else 1.0
        return np.flatnonzero(known & (self.rng.random(known.shape) < share))

    def targets(self, y: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if self.have_classes:
            return y.reshape(-1, 1)[chosen]
        return y.reshape(len(y), -1)[:, self.columns]

    def outputs(self, tensor: Any, y: np.ndarray, chosen: np.ndarray) -> np.ndarray | None:
        """(position, value); None for a tensor that has no value at each."""
        size = tensor[0].numel()
        if self.have_classes:
            if axis := self._class_axis(tuple(tensor.shape), y):
                tensor = tensor.movedim(axis, -1)
            elif size != y[0].size:
                return None
            tensor = tensor.reshape(y.size, -1)[chosen]
        elif len(self.columns) < y[0].size:
            if size != y[0].size:
                return None
            tensor = tensor.reshape(len(y), -1)[:, self.columns]
        tensor = tensor.reshape(len(tensor), -1).cpu()
        return (tensor if tensor.element_size() > 2 else tensor.float()).numpy().copy()

    @staticmethod
    def _class_axis(shape: tuple[int, ...], y: np.ndarray) -> int:
        """The second, as torch's losses take it, or else the last; or 0 if there is none."""
        own = y.shape if y.ndim < 3 or y.shape[1] > 1 else (len(y), *y.shape[2:])
        second, last = (shape[:1] + shape[2:] == own), shape[:-1] == own
        if last and (not second or y.ndim == 2):
            return len(shape) - 1
        return int(second)


def _collected(
    source: "Source", batches: "Batches", positions: _Positions, draws: int, seed: int
) -> tuple[Parts, np.ndarray, np.ndarray, int]:
    """The outputs (draw, position, value), the targets, each one's row, and the number of rows."""
    kept: list[tuple[Parts, np.ndarray, np.ndarray, np.ndarray]] = []
    rng, share, rows, values = generator(seed, "rows"), 1.0, 0, 0
    wanted = {head.path for head in source.lead.usual}

    def drawn(batch: "Batch", chosen: np.ndarray, index: int) -> Iterator[Parts]:
        def at_positions(parts: dict[str, Any]) -> Parts:
            own = {path: positions.outputs(each, batch.y, chosen) for path, each in parts.items()}
            return {
                path: each
                for path, each in own.items()
                if each is not None and (path in wanted or each.shape[1] <= MOST_WIDTH)
            }

        for number, member in enumerate(source.members):
            yield from member.draws(
                batch, draws, derive(seed, "masks", index, number), at_positions
            )

    with progress.bar("drawing") as bar:
        for index, batch in enumerate(batches):
            bar.update(rows, max(batches.count or 0, rows + 1), f"{rows:,} rows")
            if len(chosen := positions.chosen(batch.y)):
                every = [*drawn(batch, chosen, index)]
                parts = {path: np.stack([own[path] for own in every]) for path in every[0]}
                units = rows + chosen // (batch.y[0].size if positions.have_classes else 1)
                kept.append(
                    (parts, positions.targets(batch.y, chosen), units, rng.random(len(chosen)))
                )
                kept[-1] = _thinned(*kept[-1], share)
                values += sum(each.size for each in kept[-1][0].values())
            while values > MOST_VALUES:
                share /= 2
                kept = [_thinned(*each, share) for each in kept]
                values = sum(each.size for parts, *_ in kept for each in parts.values())
            rows += len(batch.y)
    if not kept:
        raise InputError("No row of test has a label; give labelled rows.")
    own, y, units, _ = zip(*kept, strict=True)
    # An output whose size varies with the batch, as hidden states do, is no prediction.
    paths = [p for p in own[0] if len({each[p].shape[2] if p in each else 0 for each in own}) == 1]
    if source.lead.usual[0].path not in paths:
        raise InputError(
            f"The {source.name}'s outputs do not match the targets' shape {batches.first.y.shape}; "
            "give output=, a function to the mean or the logits at each target."
        )
    parts = {path: np.hstack([each.pop(path) for each in own]) for path in paths}
    return parts, np.concatenate(y), np.concatenate(units), rows


def _thinned(
    parts: Parts, y: np.ndarray, units: np.ndarray, lots: np.ndarray, share: float
) -> tuple[Parts, np.ndarray, np.ndarray, np.ndarray]:
    at = lots < share
    return {path: values[:, at] for path, values in parts.items()}, y[at], units[at], lots[at]
