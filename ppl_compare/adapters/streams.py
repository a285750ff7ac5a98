"""Any source of draws as a posterior that is known at its batches, which it reads once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from ppl_compare.adapters.batched import Collected, Collector, Parts
from ppl_compare.adapters.modules import SAMPLED_ROWS, as_seen, facts_of, without_dropout
from ppl_compare.adapters.reading import Reading, labelled, read
from ppl_compare.adapters.rows import Given, batches_of, dataset, with_labels
from ppl_compare.data.dataset import Blocks, Dataset, spaced
from ppl_compare.data.groups import with_groups
from ppl_compare.data.others import MOST_ROWS, Other
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, notify
from ppl_compare.methods.head import Rows
from ppl_compare.methods.sampling.cost import too_large
from ppl_compare.model.importing.selection import DRAW, INPUT, Outputs, ending_of, selected
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import OWN_MASKS, PLAIN, Record
from ppl_compare.posterior.tabulated import TabulatedPosterior

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batch
    from ppl_compare.model.importing.sources import Source

DRAWS, LARGE_DRAWS, LARGE = 200, 50, 1_000_000  # the last is a number of parameters
HEAD_POSITIONS = 5_000
TEST = ""  # among the names of the sets
Judged = tuple[Dataset, Collected]  # the same positions in each


@dataclass(frozen=True)
class Stream:
    """The passes over the test rows and any others. Rows that are no table go by their numbers."""

    collector: Collector
    given: Given
    first: "Batch"  # of the test rows
    sets: Mapping[str, Judged]
    reading: Reading
    problem: Problem  # whose data are the training rows, of which there may be none
    record: Record
    facts: dict[str, Any]  # for the report

    @classmethod
    def of(
        cls,
        source: "Source",
        given: Given,
        record: Record,
        likelihood: Any,
        draws: int,
        groups: Any,
    ) -> Self:
        batches = batches_of(given.test, "test", record.seed)
        if not source.settle(batches.first):
            draws = 1
            if not source.is_ensemble:
                record = without_dropout(record, source.unused)
        elif not draws:
            draws = LARGE_DRAWS if source.size > LARGE else DRAWS
        each = math.ceil(draws / len(source.members))
        collector = Collector(source, batches.first, given.ignored, record.seed)
        found = collector.collect(batches, each)
        sets = {TEST: _judged(collector, given.test, found, "test", 0, given.is_table, groups)}
        facts = {"unlabelled": len(found.y) - len(sets[TEST][0]) + collector.unlabelled}
        if (kept := len(np.unique(found.units))) < found.rows and not collector.by_position:
            notify(f"To bound the memory, {kept:,} of the {found.rows:,} test rows are judged.")
        for name, rows in (given.probes | given.shifted).items():
            its_batches = batches_of(rows, name, record.seed, batches.first)
            found = collector.collect(its_batches, each, MOST_ROWS)
            number = max(own.x[-1, 0] for own, _ in sets.values()) + 1
            sets[name] = _judged(collector, rows, found, name, number, given.is_table)
        reading, data, lead = _read(source, *sets[TEST], likelihood), sets[TEST][0], source.lead
        shape, tokens = [len(data.features)], [] if given.is_table else [0]
        network = {"kind": "untraced", "name": source.name, "input_shape": shape, "tokens": tokens}
        keys: Any = {"network": network, "single_logit": reading.width == 1, "standardize": False}
        problem = Problem.pose(Model(**keys, likelihood=reading.spec), data)
        # Rows that are known by their numbers cannot be held against the training rows.
        is_known = given.is_table and isinstance(given.train, Dataset)
        train = problem.encoding.align(given.train) if is_known else data.take(np.arange(0))
        coupled = (
            len(batches.first.y) > 1 and bool(lead.caller) and lead.couples_rows(batches.first)
        )
        facts |= {"positions": collector.sampled, "coupled": coupled}
        record = replace(record, finite=source.is_ensemble and each == 1)
        problem = replace(problem, data=train)
        return cls(collector, given, batches.first, sets, reading, problem, record, facts)

    @property
    def others(self) -> dict[str, Other]:
        return {
            name: Other.of(rows, self.problem.encoding, name in self.given.shifted)
            for name, (rows, _) in self.sets.items()
            if name != TEST
        }

    @cached_property
    def module(self) -> dict[str, Any]:
        """What serving it needs."""
        axis = self.collector.axes.get(self.reading.heads[0].path)
        return facts_of(self.collector.source, self.first, self.reading) | {"class_axis": axis}

    def network(self, like: Posterior | None = None) -> TabulatedPosterior:
        """To be `like` a trained head's posterior, it goes by the backbone's features."""
        x = np.vstack(
            [(self.on_features(*each) if like else each[0]).x for each in self.sets.values()]
        )
        record = replace(self.record, settings={OWN_MASKS: True}) if like else self.record
        found = TabulatedPosterior.of(self._f(DRAW), x, like or self.problem, record)
        return replace(
            found,
            train=like.train if like else self.problem.data,
            groups={**found.groups, **self._maps()},
        )

    def plain(self) -> TabulatedPosterior | None:
        if not self.collector.source.is_module:
            return None
        x, found = np.vstack([rows.x for rows, _ in self.sets.values()]), self._found
        each = [self._features(own) for own in found]
        features = None if any(own is None for own in each) else np.vstack(each)
        record = replace(self.record, method=PLAIN, finite=True)
        plain = TabulatedPosterior.of(self._f(PLAIN), x, self.problem, record, features)
        return replace(plain, train=self.problem.data)

    @cached_property
    def training(self) -> Judged:
        """A plain pass over the training rows."""
        train = self.given.train
        found = self.collector.collect(batches_of(train, "train", self.record.seed, self.first), 0)
        return _judged(self.collector, train, found, "train", 0, False)

    def for_head(self) -> Rows | None:
        if self._features(self._found[0]) is None:
            return None
        (rows, found), encoding = self.training, self.problem.encoding
        if self.collector.by_position:  # of which neighbours say much the same
            rows, found = rows.take(at := spaced(len(rows), HEAD_POSITIONS)), found.take(at)
        f = self.reading.f(found.of(PLAIN), self.problem.likelihood)[0]
        y = self.problem.data.y[found.units] if len(self.problem.data) else rows.y
        return Rows(self._features(found), f, encoding.encode_y(y))

    def trained_head(self) -> tuple[Any, Given] | None:
        """What follows a frozen backbone, with the rows as its features, if HMC could sample it.

        It must give the module's own outputs on all the test rows.
        """
        source, (_, found), given = self.collector.source, self.sets[TEST], self.given
        features = found.of(INPUT).get(source.lead.layers.cut)  # type: ignore[arg-type]
        if features is None or given.train is None or self.collector.by_position:
            return None
        paths = [*dict.fromkeys(head.path for head in self.reading.heads)]
        head = source.lead.trained_part(self.first, paths)
        wanted = [found.of(PLAIN)[path][0] for path in paths]
        if too_large(sum(p.numel() for p in head.parameters())) or not head.gives(
            features[0], wanted
        ):
            return None
        sets = {name: self.on_features(*each) for name, each in self.sets.items()}
        probes, shifted = (
            {name: sets[name] for name in own} for own in (given.probes, given.shifted)
        )
        return head, Given(self.on_features(*self.training), sets[TEST], probes, shifted, None)

    def on_features(self, rows: Dataset, found: Collected) -> Dataset:
        """The same rows, with a frozen backbone's features for their inputs."""
        features = found.of(INPUT)[str(self.collector.source.lead.layers.cut)][0]
        data = dataset(features, rows.y)
        data.targets, data.name, data.categorical = rows.targets, rows.name, rows.categorical
        data.groups, data.task, data.opaque = rows.groups, rows.task, True
        return data

    @property
    def _found(self) -> list[Collected]:
        return [found for _, found in self.sets.values()]

    def _features(self, found: Collected) -> Any:
        return self.collector.source.lead.layers.features(found.of(INPUT))

    def _f(self, kind: str) -> np.ndarray:
        each = [self.reading.f(found.of(kind), self.problem.likelihood) for found in self._found]
        if not all(np.isfinite(f).all() for f in each):
            name = self.collector.source.name
            raise InputError(f"The {name}'s outputs are not finite; check it and its inputs.")
        return np.hstack(each) if each[1:] else each[0]

    def _maps(self) -> dict[str, xr.Dataset]:
        """For the report: each pixel's label, its likeliest class, and its uncertainty."""
        likelihood, collector = self.problem.likelihood, self.collector
        draws = len(next(iter(self._found[0].of(DRAW).values()))) // len(collector.source.members)
        if not (found := collector.maps(self.first, draws, likelihood.functions)):
            return {}
        predictive: Any = likelihood.predictive(self.reading.f(found.of(DRAW), likelihood), {})
        known, label = labelled(found.y, collector.ignored), np.full(found.y.shape, np.nan)
        label[known] = self.problem.encoding.observed(found.y[known][:, None])
        maps = {
            "label": label,
            "predicted": predictive.probabilities.argmax(-1),
            **predictive.doubts(),
        }
        dims = "row", "height", "width"
        return {"maps": xr.Dataset({n: (dims, v.reshape(label.shape)) for n, v in maps.items()})}


def _judged(
    collector: Collector,
    given: Any,
    found: Collected,
    name: str,
    number: int,
    is_table: bool,
    groups: Any = None,
) -> Judged:
    """Without what has no label."""
    y = given.y[found.units] if isinstance(given, Dataset) else found.y
    if is_table:
        data = as_seen(given).take(found.units)
    else:
        data = dataset(number + np.arange(len(y))[:, None], y)
        data.schema = replace(data.schema, features=("row",))
        data.blocks = Blocks("group", "row", found.units) if collector.by_position else None
        if isinstance(given, Dataset):
            data.groups = given.take(found.units).groups
        elif groups is not None:  # one label for each row, whatever its positions
            data.groups = (
                with_groups(dataset(*np.zeros((2, found.rows, 1))), groups).take(found.units).groups
            )
    data, has_label = with_labels(data, collector.ignored, name)
    return data, found if has_label.all() else found.take(has_label)


def _read(source: "Source", data: Dataset, found: Collected, likelihood: Any) -> Reading:
    at, lead = spaced(len(data), 4 * SAMPLED_ROWS), source.lead
    some: Parts = {path: values[:16, at] for path, values in found.of(DRAW).items()}
    stated = lead.typed, bool(lead.typed or lead.output)
    outputs = Outputs(
        source.name, some, lead.usual, *stated, lambda h: ending_of(selected(NUMPY, some, h)[0])
    )
    return read(outputs, data.take(at), data, likelihood)
