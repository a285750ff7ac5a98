"""Lines through the inputs, along which the report draws each method's functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.domain import Domain
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import most_points
from ppl_compare.model.likelihoods.predictive import Predictive
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.tabulated import TabulatedPosterior

POINTS, MOST_SLICES, CANDIDATES, MOST_LEVELS = 120, 3, 30, 12


@dataclass(frozen=True)
class Slice:
    feature: int
    output: int
    x: np.ndarray  # (point, feature)


def choose(train: Dataset, lead: Posterior) -> list[Slice]:
    """The inputs along which the prediction changes most, through one real training row."""
    if isinstance(lead, TabulatedPosterior) or not lead.encoding.columns_used:
        return plain_slices(train, lead.encoding)
    line = _lines(train, lead.encoding, _anchor(train, lead))
    features = _candidates(train, lead.encoding, lead.input_influence())
    means = (
        np.concatenate([part.means.mean(axis=0) for part in in_parts(lead, line(feature, 5, 0))])
        for feature in features
    )
    change = np.array([np.ptp(mean, axis=0) for mean in means])  # (feature, output)
    outputs = lead.likelihood.outputs
    if lead.likelihood.targets == 1:
        pairs = [(index, change[index].argmax()) for index in np.argsort(-change.max(axis=1))]
        if outputs == 2:
            pairs = [(index, 1) for index, _ in pairs]
    else:
        pairs = [(change[:, output].argmax(), output) for output in range(outputs)]
    return [
        Slice(features[i], int(output), line(features[i], POINTS, 0.25))
        for i, output in pairs[:MOST_SLICES]
    ]


def plain_slices(train: Dataset, encoding: Encoding) -> list[Slice]:
    """Along the most varied inputs, where no fit can be asked which of them matter."""
    if not (len(train) and encoding.columns_used):
        return []
    line = _lines(train, encoding, _central(train.x[:: 1 + len(train) // 2_000], encoding))
    output = int(len(encoding.outputs) > len(encoding.targets))  # of classes, the second
    features = _candidates(train, encoding, None)[:MOST_SLICES]
    return [Slice(feature, output, line(feature, POINTS, 0.25)) for feature in features]


def _lines(train: Dataset, encoding: Encoding, anchor: np.ndarray) -> Callable[..., np.ndarray]:
    domain = Domain.learn(encoding, train.x)

    def line(feature: int, points: int, margin: float) -> np.ndarray:
        rows = domain.line(train.x, anchor, feature, points, margin)
        return rows[:MOST_LEVELS] if feature in domain.levels else rows

    return line


def in_parts(posterior: Posterior, x: np.ndarray) -> Iterator[Predictive]:
    """At as many of the rows at a time as a region of probe points may have."""
    size = most_points(posterior.likelihood.outputs)
    return (posterior.predictive_at(x[first : first + size]) for first in range(0, len(x), size))


def interval_of(predictive: Predictive, targets: slice) -> tuple[np.ndarray, np.ndarray] | None:
    """The 95% interval of these targets alone, since each takes a search."""
    own = {each.name: getattr(predictive, each.name)[..., targets] for each in fields(predictive)}
    return replace(predictive, **own).interval(0.95)


def _anchor(train: Dataset, lead: Posterior) -> np.ndarray:
    """The row whose class is least certain, or the most central one."""
    costly = bool(lead.model.network) and lead.network.row_cost > 100_000
    x = train.x[:: 1 + len(train) // (most_points(lead.likelihood.outputs) * (1 if costly else 10))]
    if lead.predictive_at(x[:1]).ambiguity is not None:
        return x[np.concatenate(lead.map_predictive(x, lambda each, _: each.ambiguity)).argmax()]
    return _central(x, lead.encoding)


def _central(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    seen = encoding.encode_x(x)
    offsets = (seen - seen.mean(axis=0)) / np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1)
    return x[np.linalg.norm(offsets, axis=1).argmin()]


def _candidates(train: Dataset, encoding: Encoding, influence: np.ndarray | None) -> list[int]:
    """Those with the largest weights, or the most varied. Categories only for want of numbers."""
    if influence is None:
        influence = encoding.encode_x(train.x[:2_000]).var(axis=0).round(6)
    features = dict.fromkeys(encoding.used[i] for i in np.argsort(-influence, kind="stable"))
    features = {index: None for index in features if index not in encoding.tokens}
    numbers = [index for index in features if encoding.schema.kind(index) != "category"]
    return (numbers or list(features))[:CANDIDATES]
