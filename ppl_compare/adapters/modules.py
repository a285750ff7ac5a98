"""A trained torch module as a posterior: the likelihood that it was trained for, and its draws."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppl_compare.adapters.batched import Collector
from ppl_compare.adapters.reading import Reading, read
from ppl_compare.adapters.rows import require_numbers
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.importing.selection import INPUT
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spec import Model
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import PLAIN, Record
from ppl_compare.posterior.tabulated import TabulatedPosterior, row_keys
from ppl_compare.seeds import derive

if TYPE_CHECKING:
    from ppl_compare.model.importing.batches import Batch
    from ppl_compare.model.importing.imported import Imported
    from ppl_compare.model.importing.module import TorchModule
    from ppl_compare.model.importing.sources import Source

SAMPLED_ROWS = 500  # of the training rows, which show what the outputs are
MOST_WORK, MOST_MASKS, FEWEST_DRAWS = 2e12, 5e7, 50  # multiplications, and draws × units
UNTRACED_DRAWS, UNTRACED_VALUES = 1_000, 40_000  # the latter are kept for each point
TAKEN = "Taken as it is."
NO_DROPOUT = (
    "It has no active dropout, so every draw is the same and it has no uncertainty about f."
)
Points = Callable[[], Sequence[np.ndarray]]  # in sets, each of which may share a batch


def as_seen(train: Dataset) -> Dataset:
    """A module takes every column, a constant one too."""
    rows = copy.copy(train)
    rows.from_table = False
    return rows


def facts_of(source: "Source", first: "Batch", reading: Reading) -> dict[str, Any]:
    """What it takes to serve a source that has no graph, once it has settled."""
    from ppl_compare.model.importing.plain import weights_hash

    lead, nets = source.lead, [member.net for member in source.members]
    names = {id(each): name for name, each in lead.net.named_modules()} if lead.caller else {}
    return {
        "hash": weights_hash(nets),
        "heads": [[*head] for head in reading.heads],
        "links": reading.links,
        "shared": sorted(lead.shared),
        "has_output": lead.output is not None,
        "class_axis": None,
        "last_layer": lead.layers.last,
        "train_mode": lead.in_train_mode(first),
        "prefix": [
            names[id(each)] for each in lead.prefix if source.is_module and id(each) in names
        ],
    }


def open_module(net: Any, train: Dataset, *shapes: Any, **options: Any) -> "TorchModule":
    """`shapes` are others that a row may have, besides its own and a square image's."""
    from ppl_compare.model.importing.module import TorchModule

    require_numbers(train)
    count, side = len(train.features), math.isqrt(len(train.features))
    every = (train.shape, *shapes, train.image, (count,), (1, side, side))
    fitting = [shape for shape in every if shape is not None and math.prod(shape) == count]
    return TorchModule(net, train.spaced(SAMPLED_ROWS).x, fitting, **options)


@dataclass(frozen=True)
class Trained:
    """A module, with a model of it whose prior is the default."""

    module: "TorchModule"
    reading: Reading
    problem: Problem
    imported: "Imported | None"
    untraced: str = ""  # why it has no graph

    @classmethod
    def of(cls, module: "TorchModule", train: Dataset, likelihood: Any, plain: bool = True) -> Self:
        """In place of the `likelihood`, a whole `Reading` may be known."""
        from ppl_compare.model.importing.tracing import UntraceableError

        reading = likelihood
        if not isinstance(reading, Reading):
            reading = read(module.outputs, train.spaced(SAMPLED_ROWS), train, likelihood)
        module.runner.selection, imported, why = reading.heads, None, ""
        try:
            if module.is_noisy:
                raise UntraceableError(
                    f"The {module.name} draws Gaussian noise, and no graph does."
                )
            settings: Mapping[str, Any] = (
                imported := module.imported(reading.links, plain)
            ).settings
        except UntraceableError as error:
            settings, why = (
                {"network": module.untraced(), "single_logit": reading.width == 1},
                str(error),
            )
        model = Model(**settings, standardize=False, likelihood=reading.spec)
        return cls(module, reading, Problem.pose(model, as_seen(train)), imported, why)

    def posterior(self, record: Record, rows: int, points: Points, draws: int = 0) -> Posterior:
        """With so many `draws`, or as many as `rows` allow. An untraced one is run at `points`."""
        problem, network = self.problem, self.problem.network
        most = int(MOST_WORK / max(network.row_cost, self.module.size) / rows)
        if self.imported is None:
            most = min(most, UNTRACED_VALUES // network.outputs) * (self.module.batch > 1)
            count = draws or int(np.clip(most, FEWEST_DRAWS, UNTRACED_DRAWS))
            return self._tabulated(record, count, points())
        rates = self.imported.rates
        most = min(most, int(MOST_MASKS / max(1, sum(site.units for site in network.sites))))
        settings = {"drop_rate": [*[0.0] * network.undropped_layers, *rates]}
        if not any(rates):
            record = without_dropout(record, self.module.switches.unused)
        found = MaskPosterior.of(
            problem.bound,
            problem.encoding,
            self.imported.weights,
            replace(record, settings=settings),
            {},
            rates=tuple(rates),
            mask_seed=derive(record.seed, "torch", "masks"),
            count=draws or int(np.clip(most, FEWEST_DRAWS, usual_draws(network))),
        )
        return replace(found, train=problem.data)

    def plain(self, network: Posterior, points: Points) -> tuple[Posterior, dict[str, Any]]:
        """The module with its dropout off, and what serving it needs."""
        from ppl_compare.model.importing.batches import Batches
        from ppl_compare.model.importing.plain import weights_hash
        from ppl_compare.model.importing.sources import Source

        runner, record = self.module.runner, Record(PLAIN, network.record.seed, True, TAKEN, {})
        record = replace(record, finite=True)
        if self.imported:
            facts = {"hash": weights_hash([runner.module])}
            return replace(network.weight_average(), record=record), facts

        def batches(x: np.ndarray) -> Batches:
            return Batches((runner.shaped(x), np.zeros(len(x))), "the rows", 0)

        source = Source(runner.module, runner.caller.output, self.module.switches.chosen)
        source.settle(first := batches(np.resize(self.module.x, (5, self.module.x.shape[1]))).first)
        collector = Collector(source, first, None, record.seed)

        def at(x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            found = collector.collect(batches(np.resize(x, (max(len(x), 2), x.shape[1]))), 0)
            features = source.lead.layers.features(found.of(INPUT))
            f = self.reading.f(found.of(PLAIN), self.problem.likelihood)[:, : len(x)]
            return f, None if features is None else features[: len(x)]

        sets = [*points()][::-1]  # a row takes its value from the last
        f, features = zip(*map(at, sets), strict=True)
        own = None if features[0] is None else np.vstack(features)
        found = TabulatedPosterior.of(np.hstack(f), np.vstack(sets), self.problem, record, own)
        found = replace(found, train=self.problem.data, elsewhere=lambda x: at(x)[0])
        found = replace(found, features_elsewhere=lambda x: at(x)[1])
        return found, facts_of(source, first, self.reading)

    def _tabulated(self, record: Record, count: int, sets: Sequence[np.ndarray]) -> Posterior:
        module, seed = self.module, derive(record.seed, "torch", "masks")
        record = replace(record, status=f"{record.status} {self.untraced} It was run in torch.")
        varies = np.ptp(module.outputs.parts[self.reading.heads[0].path], axis=0).any()
        if not (module.is_random or varies):
            record, count = without_dropout(record, module.switches.unused), 1

        def f(x: np.ndarray) -> np.ndarray:
            outputs = module.draws(x, count, seed, self.reading.links)
            return self.problem.likelihood.to_f(NUMPY, outputs)

        # A row takes its value from the first set that has it, since its batch may matter.
        known, parts, values = set[bytes](), list[np.ndarray](), []
        for x in sets:
            new = {key: row for row, key in enumerate(row_keys(x)) if key not in known}
            if rows := [*new.values()]:
                known, parts = known | new.keys(), [*parts, x[rows]]
                values.append(f(x)[:, rows] if module.couples_rows else f(x[rows]))
        if not all(np.isfinite(each).all() for each in values):
            raise InputError(f"The {module.name}'s outputs are not finite; check its inputs.")
        found = TabulatedPosterior.of(np.hstack(values), np.vstack(parts), self.problem, record)
        return replace(found, train=self.problem.data, elsewhere=f)


def without_dropout(record: Record, unused: Sequence[str]) -> Record:
    """`unused` are the submodules that are random only in train mode."""
    other = f" To switch on what is random in {listed(unused, 4)}, name it in dropout=."
    notify(f"{record.method}: {NO_DROPOUT}{other * bool(unused)}")
    return replace(record, status=f"{record.status} {NO_DROPOUT}")
