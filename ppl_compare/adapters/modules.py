"""A trained torch module as a posterior: the likelihood that it was trained for, and its draws."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, notify
from ppl_compare.model.likelihoods.heteroscedastic import SCALES
from ppl_compare.model.likelihoods.registry import LIKELIHOODS, read_spec
from ppl_compare.model.likelihoods.spec import LikelihoodSpec
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spec import Model
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.seeds import derive

if TYPE_CHECKING:
    from ppl_compare.model.importing.imported import Imported
    from ppl_compare.model.importing.module import TorchModule

SAMPLED_ROWS = 500  # of the training rows, which show the noise and what the outputs are
MOST_WORK, MOST_MASKS, FEWEST_DRAWS = 2e12, 5e7, 50  # multiplications, and draws × units
UNTRACED_DRAWS, UNTRACED_VALUES = 1_000, 40_000  # the latter are kept for each point
NO_DROPOUT = (
    "It has no active dropout, so every draw is the same and it has no uncertainty about f."
)


def as_seen(train: Dataset) -> Dataset:
    """A module takes every column, a constant one too."""
    rows = copy.copy(train)
    rows.from_table = False
    return rows


def open_module(net: Any, train: Dataset, *shapes: Any) -> "TorchModule":
    """`shapes` are others that a row may have, besides its own and a square image's."""
    from ppl_compare.model.importing.module import TorchModule

    for index, name in enumerate(train.features):
        # How its owner encoded anything else for the network cannot be guessed.
        if (kind := train.schema.kind(index)) != "number" or np.isnan(train.x[:, index]).any():
            held = {"number": "missing values", "date": "dates"}.get(kind, "categories")
            raise InputError(
                f"The column {name!r} holds {held}, which a torch network cannot take; make the "
                "data set of the numbers that it was trained on."
            )
    count, side = len(train.features), math.isqrt(len(train.features))
    every = (train.shape, *shapes, train.image, (count,), (1, side, side))
    fitting = [shape for shape in every if shape is not None and math.prod(shape) == count]
    return TorchModule(net, train.spaced(SAMPLED_ROWS).x, fitting)


@dataclass(frozen=True)
class Trained:
    """A module, with a model of it whose prior is the default."""

    module: "TorchModule"
    problem: Problem
    imported: "Imported | None"
    untraced: str = ""  # why it has no graph

    @classmethod
    def of(cls, module: "TorchModule", train: Dataset, likelihood: Any, plain: bool = True) -> Self:
        from ppl_compare.model.importing.tracing import UntraceableError

        spec, imported, why = (
            _likelihood(module, train.spaced(SAMPLED_ROWS), train, likelihood),
            None,
            "",
        )
        try:
            settings: Mapping[str, Any] = (imported := module.imported(spec, plain)).settings
        except UntraceableError as error:
            settings, why = module.untraced(), str(error)
        if module.silenced:
            notify(f"The {module.name} also draws Gaussian noise, which is replaced by its mean.")
        problem = Problem.pose(
            Model(**settings, standardize=False, likelihood=spec), as_seen(train)
        )
        outputs = imported.outputs if imported else module.draws(train.x[:2], 1, 0, spec).shape[-1]
        if outputs != problem.network.outputs:
            raise InputError(
                f"The network has {outputs} outputs, but a {spec.stated} likelihood for these "
                f"targets needs {problem.network.outputs}; give the columns that it was trained "
                "on, with every class, and the likelihood that matches its loss."
            )
        return cls(module, problem, imported, why)

    def posterior(self, record: Record, rows: int, points: Callable[[], np.ndarray]) -> Posterior:
        """With as many draws as so many `rows` allow. An untraced one is evaluated at `points`."""
        problem, network = self.problem, self.problem.network
        cost = max(network.row_cost, self.module.size)
        most = int(MOST_WORK / cost / rows)
        if self.imported is None:
            most = min(most, UNTRACED_VALUES // network.outputs)
            return self._tabulated(record, np.clip(most, FEWEST_DRAWS, UNTRACED_DRAWS), points())
        rates = self.imported.rates
        most = min(most, int(MOST_MASKS / max(1, sum(site.units for site in network.sites))))
        settings = {"drop_rate": [*[0.0] * network.undropped_layers, *rates]}
        found = MaskPosterior.of(
            problem.bound,
            problem.encoding,
            self.imported.weights,
            replace(record if any(rates) else _without_dropout(record), settings=settings),
            {},
            rates=tuple(rates),
            mask_seed=derive(record.seed, "torch", "masks"),
            count=int(np.clip(most, FEWEST_DRAWS, usual_draws(network))),
        )
        return replace(found, train=problem.data)

    def _tabulated(self, record: Record, count: int, points: np.ndarray) -> Posterior:
        bound, seed = self.problem.bound, derive(record.seed, "torch", "masks")
        record = replace(record, status=f"{record.status} {self.untraced} It was run in torch.")
        if not (self.module.masked or np.ptp(self.module.sample[0], axis=0).any()):
            record, count = _without_dropout(record), 1

        def f(x: np.ndarray) -> np.ndarray:
            return bound.likelihood.to_f(
                NUMPY, self.module.draws(x, count, seed, bound.spec.likelihood)
            )

        if not np.isfinite(values := f(points)).all():
            raise InputError(f"The {self.module.name}'s outputs are not finite; check its inputs.")
        found = TabulatedPosterior.of(values, points, self.problem, record)
        return replace(found, train=self.problem.data, elsewhere=f)


def _without_dropout(record: Record) -> Record:
    notify(f"{record.method}: {NO_DROPOUT}")
    return replace(record, status=f"{record.status} {NO_DROPOUT}")


def _likelihood(module: "TorchModule", some: Dataset, train: Dataset, given: Any) -> LikelihoodSpec:
    spec = read_spec(given)
    stated = spec.to_dict() | {"kind": spec.stated or _kind(module, train)}
    unstated = LIKELIHOODS[stated["kind"]].keys.keys() - stated.keys()
    if "scale" in unstated:
        stated["scale"] = _scale(module, some)
    if "classes" in unstated and _lacks(module, train):
        _require_positions(module, some, train, is_stated=bool(spec.stated or train.task))
        stated["classes"] = module.width
    return read_spec(stated)


def _kind(module: "TorchModule", train: Dataset) -> str:
    """From the number of outputs beside the targets. Counts are never guessed."""
    y, targets, width = train.y, len(train.targets), module.width
    values = np.unique(y[y == y])
    numbers = values.dtype.kind in "iuf"
    if train.task != "regression":
        labels = not numbers or train.task or {*values} <= {0, 1}
        codes = numbers and width > 1 and {*values} <= {*range(width + 1)} and len(values) <= width
        if targets == 1 and (labels or codes or (len(values) == 2 and train.categorical)):
            return "categorical"
        if labels:
            return "categorical" if module.ending() in ("softmax", "log_softmax") else "bernoulli"
    return "heteroscedastic" if module.heads > 1 or width == 2 * targets else "gaussian"


def _lacks(module: "TorchModule", train: Dataset) -> bool:
    """Whether the labels are numbers that cannot show its classes: too few, or too seldom seen."""
    if module.width < 3 or len(train.targets) > 1 or train.y.dtype.kind not in "iuf":
        return False
    seen = np.unique(train.y)
    seldom = len(train) > max(20, len(seen)) and len(seen) > len(train) / 2
    return len(seen) < module.width or (seldom and np.array_equal(seen, range(module.width)))


def _require_positions(
    module: "TorchModule", some: Dataset, train: Dataset, is_stated: bool
) -> None:
    """Its outputs at the training rows show whether a label is the position of one of them."""
    outputs, y, seen = module.sample[0].mean(axis=0), some.y[:, 0], np.unique(train.y)
    width = module.width
    found = f"The network has {width:,} outputs, and the targets are {seen[0]:g} to {seen[-1]:g}"
    fix = f'likelihood={{"kind": "categorical", "classes": {width}}}'
    tracks = np.square(outputs - y[:, None]).mean(axis=0).min() < y.var() / 2
    if tracks and not is_stated and module.ending() not in ("softmax", "log_softmax"):
        raise InputError(
            f"{found}, which an output predicts as numbers. If they are, wrap it in a module that "
            'gives only its mean; if they are classes, state the likelihood "categorical".'
        )
    if seen[0] >= 1:
        right, shifted = ((outputs.argmax(axis=1) == y - first).sum() for first in (0, 1))
        lead = (right - shifted) / math.sqrt(max(right + shifted, 1))  # a sign test
        # Labels that run from 1 with no gap need evidence for them; any others, none against.
        if lead < (2 if seen[-1] == len(seen) else -2):
            raise InputError(
                f"{found}, which may count from 1. If so, subtract 1 from them; if the label 0 "
                f"only happens to be absent, state {fix}."
            )
    if len(seen) < width:
        notify(
            f"The labels are taken as positions, from 0, among the network's {width:,} outputs. "
            f"The training rows have {len(seen):,} of those classes."
        )


def _scale(module: "TorchModule", rows: Dataset) -> str:
    """The meaning of the second outputs under which the training errors have the stated size."""
    if module.runner.gives_normal:
        return "sd"
    outputs = np.dstack(module.sample)
    if outputs.shape[-1] != 2 * len(rows.targets):
        return next(iter(SCALES))
    mean, second = np.split(outputs.astype(float), 2, axis=-1)
    positive, losses, fits = module.heads > 1 and module.ending(1) == "positive", {}, {}
    for name, (power, logged) in SCALES.items():
        if not positive if logged else second.min() > 0:
            log_sd = (second if logged else np.log(second)) / power
            squares = np.square((rows.y - mean) * np.exp(-log_sd.clip(-80, 80)))
            losses[name] = np.nanmean(squares / 2 + log_sd)
            fits[name] = bool(1 / 3 < np.nanmean(squares) < 3)
    usual = next(iter(SCALES))
    candidates = [name for name in losses if fits[name] or positive] or [usual]
    best = min(candidates, key=lambda name: losses.get(name, 0))
    notify(
        f"The second outputs are taken for the {best}"
        f"{', which explains the training errors best' * fits.get(best, False)}; if they are not, "
        "state the likelihood's scale."
    )
    return best
