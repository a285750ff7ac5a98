"""Lines through the inputs, along which the report draws each method's functions."""

from dataclasses import dataclass

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.domain import Domain
from ppl_compare.posterior.posterior import Posterior

POINTS, MOST_SLICES, CANDIDATES, MOST_LEVELS = 120, 3, 30, 12


@dataclass(frozen=True)
class Slice:
    feature: int
    output: int
    x: np.ndarray  # (point, feature)


def choose(train: Dataset, lead: Posterior) -> list[Slice]:
    """The inputs along which the prediction changes most, through one real training row."""
    encoding, anchor = lead.encoding, _anchor(train, lead)
    domain = Domain.learn(encoding, train.x)

    def line(feature: int, points: int, margin: float) -> np.ndarray:
        rows = domain.line(train.x, anchor, feature, points, margin)
        return rows[:MOST_LEVELS] if feature in domain.levels else rows

    features = _candidates(train, lead)
    means = (shown(lead, line(feature, 5, 0)).mean(axis=0) for feature in features)
    change = np.array([np.ptp(mean, axis=0) for mean in means])  # (feature, output)
    outputs = lead.likelihood.outputs
    if lead.likelihood.one_hot or outputs == 1:
        pairs = [(index, change[index].argmax()) for index in np.argsort(-change.max(axis=1))]
        if outputs == 2:
            pairs = [(index, 1) for index, _ in pairs]
    else:
        pairs = [(change[:, output].argmax(), output) for output in range(outputs)]
    return [
        Slice(features[i], int(output), line(features[i], POINTS, 0.25))
        for i, output in pairs[:MOST_SLICES]
    ]


def shown(posterior: Posterior, x: np.ndarray) -> np.ndarray:
    """(draw, point, output): the mean of the target, or the class probabilities."""
    return posterior.predictive_at(x).means


def _anchor(train: Dataset, lead: Posterior) -> np.ndarray:
    """The row whose class is least certain, or the most central one."""
    x = train.x[:: 1 + len(train) // (200 if lead.encoding.image else 2_000)]
    if lead.predictive_at(x[:1]).ambiguity is not None:
        return x[np.concatenate(lead.map_predictive(x, lambda each, _: each.ambiguity)).argmax()]
    seen = lead.encoding.encode_x(x)
    offsets = (seen - seen.mean(axis=0)) / np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1)
    return x[np.linalg.norm(offsets, axis=1).argmin()]


def _candidates(train: Dataset, lead: Posterior) -> list[int]:
    """Those with the largest weights, or the most varied. Categories only for want of numbers."""
    encoding = lead.encoding
    if (influence := lead.input_influence()) is None:
        influence = encoding.encode_x(train.x[:2_000]).var(axis=0).round(6)
    features = dict.fromkeys(encoding.used[i] for i in np.argsort(-influence, kind="stable"))
    numbers = [index for index in features if encoding.schema.kind(index) != "category"]
    return (numbers or list(features))[:CANDIDATES]
