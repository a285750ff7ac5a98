"""The map between the user's columns and units and what the network sees."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.schema import Schema, Styles, positions
from ppl_compare.data.screening import are_unusual, is_constant, is_free_text
from ppl_compare.data.tables.parsing import GUESSED
from ppl_compare.data.targets import (
    Label,
    classes_of,
    require_every_target,
    require_suitable,
    standard_units,
)
from ppl_compare.errors import InputError, listed, notify
from ppl_compare.model.likelihoods.base import Likelihood, Units
from ppl_compare.model.likelihoods.location import moments
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS
from ppl_compare.model.networks.base import Image

MAX_LEVELS = 1_000
LEEWAY = 0.05  # of a training range; new rows of the same kind often pass it by a little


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
    fill: tuple[float, ...] = ()  # in place of a missing value
    image: Image | None = None
    missing: tuple[str, ...] = ()  # this and the next three are as in `Schema`
    times: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    styles: Styles = ()
    kind: str = ""  # of the likelihood, unless it is the task's default
    least: tuple[float, ...] = ()  # of each input's feature in the training rows
    most: tuple[float, ...] = ()
    tokens: tuple[int, ...] = ()  # the features that a network takes as ids

    @classmethod
    def learn(
        cls,
        data: Dataset,
        likelihood: type[Likelihood],
        *,
        standardize: bool,
        image: Image | None = None,
        class_count: int | None = None,
    ) -> "Encoding":
        require_every_target(data)
        classes = classes_of(data, likelihood, class_count)
        if classes is None:
            require_suitable(data, likelihood)
        outputs = len(classes if classes and likelihood.one_hot else data.targets)
        units = standard_units(data, likelihood) if standardize else None
        y_mean, y_sd = units or ((0.0,) * outputs, (1.0,) * outputs)
        inputs = _pixels(data, image) if image else _inputs(data, standardize or data.from_table)
        used, indicates, fill, x_mean, x_sd = zip(*inputs, strict=True)
        if not standardize:
            x_mean, x_sd = (0.0,) * len(used), (1.0,) * len(used)
        schema = data.schema.of_use(set(used), data.targets)
        encoding = cls(
            schema.features, schema.named, data.targets, classes, used, x_mean, x_sd,
            y_mean, y_sd, schema.levels, schema.dates, indicates,
            fill, image, schema.missing, schema.times, schema.numbers, schema.styles,
            "" if likelihood.kind in DEFAULTS.values() else likelihood.kind,
        )  # fmt: skip
        # A 999 in the long tail of the training rows is a number in new rows too.
        tails = [
            schema.features[index]
            for index, usual in encoding._ranges().items()
            if not image and schema.kind(index) == "number" and are_unusual(data.x[:, index], usual)
        ]
        numbers = tuple(dict.fromkeys((*schema.numbers, *tails)))
        return replace(encoding, numbers=numbers).with_range(data.x)

    def with_range(self, train: np.ndarray) -> "Encoding":
        ends = (each.reduce(train)[[*self.used]] for each in (np.fmin, np.fmax))
        least, most = (
            np.full_like(end, whole(end)) if self.image else end
            for end, whole in zip(ends, (np.min, np.max), strict=True)
        )
        return replace(self, least=tuple(least.tolist()), most=tuple(most.tolist()))

    def warn_if_outside(self, x: np.ndarray) -> None:
        rows, counts = np.zeros(len(x), bool), {}
        for index, level, least, most in zip(
            self.used, self.indicates, self.least, self.most, strict=False
        ):
            if level < 0 and index not in self.tokens:
                outside = np.abs(x[:, index] - (least + most) / 2) > (0.5 + LEEWAY) * (most - least)
                rows, counts[self.features[index]] = rows | outside, int(outside.sum())
        if rows.any():
            columns = (f"{name} ({count:,})" for name, count in counts.items() if count)
            notify(
                f"{rows.sum():,} of {len(x):,} rows lie outside the training range, the first at "
                f"row {rows.argmax() + 1:,}, in: {listed(columns, 8)}. Predictions there are "
                "extrapolations."
            )

    @property
    def schema(self) -> Schema:
        return Schema(
            self.features, self.named_features, self.levels, self.dates, self.missing, self.times,
            self.numbers, self.styles,
        )  # fmt: skip

    @property
    def task(self) -> str:
        return "classification" if self.labels else "regression"

    @property
    def labels(self) -> tuple[Label, ...]:
        """The answers that each target may have, or none if the targets are numbers."""
        return self.classes or ((0, 1) if self.likelihood.takes_labels else ())

    @property
    def likelihood(self) -> type[Likelihood]:
        default = DEFAULTS["regression" if self.classes is None else "classification"]
        return LIKELIHOODS[self.kind or default]

    @property
    def units(self) -> Units:
        return Units(self.y_mean, self.y_sd)

    @property
    def used_features(self) -> list[str]:
        return [self.features[index] for index in dict.fromkeys(self.used)]

    @property
    def columns_used(self) -> list[int]:
        """The features that mean something one by one, as a token's id or a pixel does not."""
        tokens = {*self.tokens}
        return [] if self.image else [i for i in dict.fromkeys(self.used) if i not in tokens]

    @property
    def has_only_tokens(self) -> bool:
        return {*self.used} <= {*self.tokens}

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each output of f."""
        return tuple(map(str, self.classes or ())) if self.likelihood.one_hot else self.targets

    @property
    def predicted(self) -> tuple[str, ...]:
        """What each output gives the mean or the probability of. A lone logit is the last's."""
        return tuple(map(str, self.classes or self.targets))[-len(self.outputs) :]

    def columns(self, x: Any) -> np.ndarray:
        """New inputs as a matrix in the training order, still in the user's units."""
        return self.schema.matrix(
            x, self._seen(), None if self.image else self._ranges().__getitem__
        )

    def with_columns(self, data: Dataset) -> Dataset:
        """Other rows, such as test rows, with the training rows' columns and categories."""
        aligned = data.take(np.arange(len(data)))
        aligned.others = None
        commas = {name for name, convention, _ in self.styles if convention == ","}
        for name, convention, _ in data.schema.styles:
            if convention == GUESSED and name in commas:
                raise InputError(
                    f"The column {name!r} had decimal commas in training, but the test rows were "
                    "read with points; load them with decimal=',' or decimal='.'."
                )
        if self.schema not in (data.schema, data.schema.of_use(set(self.used), ())):
            aligned.x, aligned.schema = self.schema.matrix(data.inputs, self._seen()), self.schema
        return aligned

    def align(self, data: Dataset) -> Dataset:
        """With the training rows' targets too."""
        aligned = self.with_columns(data)
        if len(data.targets) != len(self.targets):
            raise InputError(
                f"The test rows have {len(data.targets)} targets but the training rows have "
                f"{len(self.targets)}; give both the same columns."
            )
        # The label 1 has the name y1 among the labels 0, 1, …, and the name 1 among any others.
        theirs, ours = (
            [f"y{name}" if name.isdecimal() else name for name in each]
            for each in (data.targets, self.targets)
        )
        if set(order := positions(ours, theirs)) == set(range(len(ours))):
            aligned.y = data.y[:, np.array(order)]
        aligned.targets = self.targets
        if self.classes is None:
            require_suitable(aligned, self.likelihood)
        self.observed(aligned.y)
        return aligned

    def blanked(self, x: np.ndarray) -> np.ndarray:
        """Without the labels' positions in columns that are left out, which could name a row."""
        left_out = [i for i, levels in enumerate(self.levels) if levels and i not in self.used]
        return np.where(np.isin(np.arange(x.shape[1]), left_out), np.nan, x) if left_out else x

    def encode_x(self, x: np.ndarray) -> np.ndarray:
        encoded = x[:, self.used].astype(float, copy=False)
        levels, features = np.array(self.indicates), np.array(self.used)
        for feature in np.unique(features[levels >= 0]) if self.levels else ():
            own = np.flatnonzero(features == feature)
            marks = x[:, [feature]] == levels[own]
            encoded[:, own] = np.where(marks.any(axis=1, keepdims=True), marks, np.nan)
        if (gaps := np.isnan(encoded)).any():
            np.copyto(encoded, self.fill, where=gaps)
        encoded -= self.x_mean
        encoded /= self.x_sd
        return encoded

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        """As the likelihood takes them, in the network's units."""
        return self.likelihood.encode(self.observed(y), self.units)

    def observed(self, y: np.ndarray) -> np.ndarray:
        """Targets as a predictive distribution takes them: numbers, or the positions of labels."""
        return y.astype(float) if self.classes is None else self.class_index(y)

    def decode_f(self, f: np.ndarray) -> np.ndarray:
        return f * self.y_sd + self.y_mean

    def class_index(self, y: np.ndarray) -> np.ndarray:
        labels, back = np.unique(y[:, 0], return_inverse=True)
        found = positions(labels.tolist(), self.classes or ())
        if None in found:
            raise InputError(
                f"The class {labels.tolist()[found.index(None)]!r} is not among those of the "
                f"training rows ({listed(self.outputs)}); add training rows of it, or drop it."
            )
        return np.array(found, int)[back]

    def _seen(self) -> dict[int, set[int]]:
        seen: dict[int, set[int]] = {feature: set() for feature in self.used}
        for feature, level in zip(self.used, self.indicates, strict=True):
            seen[feature].add(level)
        return seen

    def _ranges(self) -> dict[int, np.ndarray]:
        """Roughly, of each feature's training values. Unstandardised, only a median is known."""
        inputs = zip(self.used, self.fill, self.x_mean, self.x_sd, strict=True)
        reaches = {i: (fill, 3 * max(sd, abs(fill - mean))) for i, fill, mean, sd in inputs}
        return {i: fill + reach * np.array([-1, 0, 1]) for i, (fill, reach) in reaches.items()}


def _inputs(data: Dataset, skip_constant: bool) -> list[tuple[int, int, float, float, float]]:
    """For each input: its feature, the level that it indicates, its filling, mean and sd."""
    inputs: list[tuple[int, int, float, float, float]] = []
    left_out: dict[str, list[str]] = {"constant or empty": [], "identifiers or free text": []}
    filled = []
    for index, name in enumerate(data.features):
        column = np.ascontiguousarray(data.x[:, index])
        known = column[~np.isnan(column)]
        # Two dates a minute apart differ by less than float32 can hold.
        same = len(known) and (
            np.ptp(known) == 0 if index in data.schema.dates else is_constant(known)
        )
        if not len(known) or (skip_constant and same):
            left_out["constant or empty"].append(name)
        elif data.schema.kind(index) == "category":
            levels, counts = np.unique(known.astype(int), return_counts=True)
            if name in data.identifiers or is_free_text(len(levels), len(known)):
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
            (mean,), (sd,) = moments(np.nan_to_num(column, nan=fill)[:, None])
            inputs.append((index, -1, fill, mean, sd))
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
    scales = [
        (float(each.mean()), 1.0 if is_constant(each) else float(each.std())) for each in channels
    ]
    area = math.prod(image[1:])
    return [(i, -1, scales[i // area][0], *scales[i // area]) for i in range(math.prod(image))]
