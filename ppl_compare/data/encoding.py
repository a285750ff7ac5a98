"""The map between the user's columns and units and what the network sees."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.schema import Schema
from ppl_compare.data.tables.cells import folded
from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.convolution import Image

MAX_CLASSES = MAX_LEVELS = 1_000
Label = str | int | float | bool


@dataclass(frozen=True)
class Encoding:
    """Learned from the training rows alone, and stored with each posterior.

    `used`, `x_mean`, `x_sd`, `indicates` and `fill` have an entry for each input of the network.
    """

    features: tuple[str, ...]
    named_features: bool
    targets: tuple[str, ...]
    classes: tuple[Label, ...] | None
    used: tuple[int, ...]  # the position of its feature
    x_mean: tuple[float, ...]
    x_sd: tuple[float, ...]
    y_mean: tuple[float, ...]
    y_sd: tuple[float, ...]
    levels: tuple[tuple[str, ...], ...] = ()  # as in `Schema`
    dates: tuple[int, ...] = ()
    indicates: tuple[int, ...] = ()  # the level for which it is 1, or −1 if it is a number
    fill: tuple[float, ...] = ()  # in place of a missing value; the mean, if there are none
    image: Image | None = None
    missing: tuple[str, ...] = ()  # as in `Schema`

    @classmethod
    def learn(
        cls, data: Dataset, *, categorical: bool, standardize: bool, image: Image | None = None
    ) -> "Encoding":
        classes = _classes(data) if categorical else None
        outputs = len(classes or data.targets)
        y_mean, y_sd = np.zeros(outputs), np.ones(outputs)
        if not categorical and data.y.dtype.kind not in "biuf":
            raise InputError(
                f"The target {data.targets[0]!r} holds text such as {str(data.y[0, 0])!r}, which "
                'a Gaussian likelihood cannot fit; use kind = "categorical" and no noise_sd.'
            )
        if standardize and not categorical:
            y_mean, y_sd = _moments(_varying_target(data))
        inputs = _pixels(data, image) if image else _inputs(data, standardize or data.from_table)
        used, indicates, fill, x_mean, x_sd = zip(*inputs, strict=True)
        if not standardize:
            x_mean, x_sd = (0.0,) * len(used), (1.0,) * len(used)
        schema = data.schema.without_levels(set(range(len(data.features))) - set(used))
        return cls(
            schema.features, schema.named, data.targets, classes, used, x_mean, x_sd,
            tuple(y_mean.tolist()), tuple(y_sd.tolist()), schema.levels, schema.dates, indicates,
            fill, image, schema.missing,
        )  # fmt: skip

    @property
    def schema(self) -> Schema:
        return Schema(self.features, self.named_features, self.levels, self.dates, self.missing)

    @property
    def used_features(self) -> list[str]:
        return [self.features[index] for index in dict.fromkeys(self.used)]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each of the network's outputs."""
        return self.targets if self.classes is None else tuple(map(str, self.classes))

    def columns(self, x: Any) -> np.ndarray:
        """New inputs as a matrix in the training order, still in the user's units."""
        seen: dict[int, set[int]] = {feature: set() for feature in self.used}
        for feature, level in zip(self.used, self.indicates, strict=False):
            seen[feature].add(level)
        return self.schema.matrix(x, seen)

    def align(self, data: Dataset) -> Dataset:
        """Other rows, such as test rows, with the training rows' columns and categories."""
        aligned = data.take(np.arange(len(data)))
        if data.schema != self.schema:
            aligned.x, aligned.schema = self.columns(data.inputs), self.schema
        if len(data.targets) != len(self.targets):
            raise InputError(
                f"The test rows have {len(data.targets)} targets but the training rows have "
                f"{len(self.targets)}; give both the same columns."
            )
        if set(data.targets) == set(self.targets):
            aligned.y = data.y[:, [data.targets.index(name) for name in self.targets]]
        aligned.targets = self.targets
        self.encode_y(aligned.y)
        return aligned

    def encode_x(self, x: np.ndarray) -> np.ndarray:
        encoded = x[:, self.used].astype(float, copy=False)
        levels, features = np.array(self.indicates), np.array(self.used)
        for feature in np.unique(features[levels >= 0]) if self.levels else ():
            own = np.flatnonzero(features == feature)
            marks = x[:, [feature]] == levels[own]
            encoded[:, own] = np.where(marks.any(axis=1, keepdims=True), marks, np.nan)
        if (gaps := np.isnan(encoded)).any():
            np.copyto(encoded, self.fill or self.x_mean, where=gaps)
        encoded -= self.x_mean
        encoded /= self.x_sd
        return encoded

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        """Standardised targets, or one-hot rows for classes."""
        if self.classes is None:
            if y.dtype.kind not in "biuf":
                raise InputError(f"The target holds text such as {str(y[0, 0])!r}; give numbers.")
            return (y - np.array(self.y_mean)) / self.y_sd
        return np.eye(len(self.classes))[self.class_index(y)]

    def decode_f(self, f: np.ndarray) -> np.ndarray:
        return f * self.y_sd + self.y_mean

    def class_index(self, y: np.ndarray) -> np.ndarray:
        lookup = {label: index for index, label in enumerate(self.classes or ())}
        loose = {folded(label): index for label, index in lookup.items()}
        labels, back = np.unique(y[:, 0], return_inverse=True)
        found = [lookup.get(label, loose.get(folded(label))) for label in labels.tolist()]
        if None in found:
            raise InputError(
                f"The class {labels.tolist()[found.index(None)]!r} is not among those of the "
                f"training rows ({listed(self.outputs)}); add training rows of it, or drop it."
            )
        return np.array(found)[back]


def is_free_text(distinct: int, present: int) -> bool:
    """Whether labels are too seldom repeated to be categories."""
    return distinct > present / 2 and (distinct > 12 or distinct == present >= 4)


def _classes(data: Dataset) -> tuple[Label, ...]:
    if len(data.targets) > 1:
        raise InputError("Classification takes one target column of labels; give only one.")
    levels, name = np.unique(data.y), data.targets[0]
    if levels.dtype.kind == "f" and (levels == np.round(levels)).all():
        levels = levels.astype(int)
    if len(levels) < 2:
        raise InputError(
            f"The target {name!r} has the single class {levels[0].item()!r} in the training rows; "
            "give rows of at least two classes."
        )
    if len(levels) > MAX_CLASSES or (len(data) > 20 and len(levels) > len(data) / 2):
        raise InputError(
            f"The target {name!r} has {len(levels)} classes in {len(data)} rows, which looks like "
            "numbers or identifiers; choose another target, or make it numeric and Gaussian."
        )
    return tuple(levels.tolist())


def _is_constant(values: np.ndarray) -> np.ndarray:
    low, high = values.min(axis=0), values.max(axis=0)
    return high - low <= 1e-14 * np.maximum(np.abs(low), np.abs(high))


def _varying_target(data: Dataset) -> np.ndarray:
    if len(constant := np.flatnonzero(_is_constant(y := data.y.astype(float)))):
        raise InputError(
            f"The target {data.targets[constant[0]]!r} is constant over the {len(y)} training "
            "rows, so it cannot be standardised; choose another, or set standardize = false."
        )
    return y


def _inputs(data: Dataset, skip_constant: bool) -> list[tuple[int, int, float, float, float]]:
    """For each input: its feature, the level that it indicates, its filling, mean and sd."""
    inputs: list[tuple[int, int, float, float, float]] = []
    left_out: dict[str, list[str]] = {"constant or empty": [], "identifiers or free text": []}
    filled = []
    for index, name in enumerate(data.features):
        column = np.ascontiguousarray(data.x[:, index])
        known = column[~np.isnan(column)]
        if not len(known) or (skip_constant and _is_constant(known)):
            left_out["constant or empty"].append(name)
        elif data.schema.kind(index) == "category":
            levels, counts = np.unique(known.astype(int), return_counts=True)
            if is_free_text(len(levels), len(known)):
                left_out["identifiers or free text"].append(name)
                continue
            if len(levels) > MAX_LEVELS:
                raise InputError(
                    f"The column {name!r} has {len(levels):,} categories, above the limit of "
                    f"{MAX_LEVELS:,}; group them, or leave it out with --ignore."
                )
            # Centred but not scaled, for a rare level would otherwise dwarf every other input.
            shares = zip(levels.tolist(), (counts / len(known)).tolist(), strict=True)
            inputs += [(index, level, share, share, 1.0) for level, share in shares]
        else:
            fill = float(np.median(known))
            mean, sd = _moments(np.nan_to_num(column, nan=fill)[:, None])
            inputs.append((index, -1, fill, mean.item(), sd.item()))
        if inputs and inputs[-1][0] == index and len(known) < len(column):
            filled.append(f"{name} ({len(column) - len(known):,})")
    if not inputs:
        raise InputError(
            f"Every input is constant or an identifier over the {len(data)} training rows; "
            "give more rows, or an input that varies."
        )
    for reason, names in left_out.items():
        if names:
            notify(f"Left out as {reason} over the training rows: {listed(names)}.")
    if filled:
        notify(f"Missing inputs are filled in from the other training rows: {listed(filled)}.")
    return inputs


def _pixels(data: Dataset, image: Image) -> list[tuple[int, int, float, float, float]]:
    """The pixels of a channel share one mean and sd, so that a picture stays a picture."""
    if data.schema.levels or data.schema.dates or np.isnan(data.x).any():
        raise InputError("A convolution needs a number in every pixel; mend the inputs.")
    channels = data.x.reshape(len(data), image[0], -1).swapaxes(0, 1)
    moments = [(float(each.mean()), float(each.std()) or 1.0) for each in channels]
    area = math.prod(image[1:])
    return [(i, -1, moments[i // area][0], *moments[i // area]) for i in range(math.prod(image))]


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Scaled first, so that squares of very large or small numbers stay finite.
    size = np.abs(values).max(axis=0).clip(1e-300)
    return (values / size).mean(axis=0) * size, (values / size).std(axis=0) * size
