"""The map between the user's columns and units and what the network sees."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Dataset, as_frame, numeric_matrix
from ppl_compare.errors import InputError, listed

MAX_CLASSES = 1_000
Label = str | int | float | bool


@dataclass(frozen=True)
class Encoding:
    """Learned from the training rows alone, and stored with each posterior."""

    features: tuple[str, ...]
    named_features: bool
    targets: tuple[str, ...]
    classes: tuple[Label, ...] | None
    used: tuple[int, ...]  # the positions of the features that reach the network
    x_mean: tuple[float, ...]
    x_sd: tuple[float, ...]
    y_mean: tuple[float, ...]
    y_sd: tuple[float, ...]

    @classmethod
    def learn(cls, data: Dataset, *, categorical: bool, standardize: bool) -> "Encoding":
        classes = _classes(data) if categorical else None
        x_mean, x_sd = np.zeros(data.x.shape[1]), np.ones(data.x.shape[1])
        outputs = len(classes or data.targets)
        y_mean, y_sd = np.zeros(outputs), np.ones(outputs)
        if not categorical and data.y.dtype.kind not in "biuf":
            raise InputError(
                f"The target {data.targets[0]!r} holds text such as {str(data.y[0, 0])!r}, which "
                'a Gaussian likelihood cannot fit; use kind = "categorical" and no noise_sd.'
            )
        used = np.arange(len(data.features))
        if standardize:
            if not categorical:
                y_mean, y_sd = _moments(_varying_target(data))
            used = _varying_features(data)
            x_mean, x_sd = np.concatenate([_moments(data.x[:, [i]]) for i in used], axis=1)
        moments = (tuple(values.tolist()) for values in (x_mean, x_sd, y_mean, y_sd))
        return cls(
            data.features,
            data.named_features,
            data.targets,
            classes,
            tuple(used.tolist()),
            *moments,
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each of the network's outputs."""
        return self.targets if self.classes is None else tuple(map(str, self.classes))

    def columns(self, x: Any) -> np.ndarray:
        """New inputs as a matrix in the training order, still in the user's units."""
        frame, names = as_frame(x, "The inputs")
        if names is not None and (self.named_features or set(self.features) <= set(names)):
            if missing := [name for name in self.features if name not in names]:
                raise InputError(
                    f"The inputs lack the column {missing[0]!r}; "
                    f"the fit needs: {listed(self.features)}."
                )
            frame = frame.iloc[:, [names.index(name) for name in self.features]]
        if frame.shape[1] != len(self.features):
            raise InputError(
                f"The inputs have {frame.shape[1]} columns but the fit has {len(self.features)}; "
                f"give an array of shape (rows, {len(self.features)})."
            )
        return numeric_matrix(frame, "The inputs")[0]

    def align(self, data: Dataset) -> Dataset:
        """Other rows, such as test rows, with their columns in the training order."""
        x = pd.DataFrame(data.x, columns=data.features) if data.named_features else data.x
        aligned = data.take(np.arange(len(data)))
        aligned.x, aligned.features = self.columns(x), self.features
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
        encoded -= self.x_mean
        encoded /= self.x_sd
        return encoded

    def encode_y(self, y: np.ndarray) -> np.ndarray:
        """Standardised targets, or one-hot rows for classes."""
        if self.classes is None:
            return (numeric_matrix(y, "The targets")[0] - self.y_mean) / self.y_sd
        return np.eye(len(self.classes))[self.class_index(y)]

    def decode_f(self, f: np.ndarray) -> np.ndarray:
        return f * self.y_sd + self.y_mean

    def class_index(self, y: np.ndarray) -> np.ndarray:
        lookup = {label: index for index, label in enumerate(self.classes or ())}
        try:
            return np.array([lookup[label] for label in y[:, 0].tolist()])
        except KeyError as error:
            raise InputError(
                f"The class {error.args[0]!r} is not among those of the training rows "
                f"({listed(self.outputs)}); add training rows of it, or remove its rows."
            ) from None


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


def _varying_features(data: Dataset) -> np.ndarray:
    constant = _is_constant(data.x)
    if constant.all():
        raise InputError(
            f"Every input is constant over the {len(data)} training rows, so none can be "
            "standardised; give an input that varies, or set standardize = false."
        )
    if names := [name for name, left_out in zip(data.features, constant, strict=True) if left_out]:
        warnings.warn(
            f"Left out as constant over the training rows: {listed(names)}.", stacklevel=5
        )
    return np.flatnonzero(~constant)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Scaled first, so that squares of very large or small numbers stay finite.
    size = np.abs(values).max(axis=0)
    return (values / size).mean(axis=0) * size, (values / size).std(axis=0) * size
