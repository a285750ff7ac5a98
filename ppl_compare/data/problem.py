"""A model and its training rows, in the form that every method fits."""

import json
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset, fingerprint, require_dataset
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.schema import Schema
from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.likelihoods.registry import LIKELIHOODS
from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.convolution import image_of
from ppl_compare.model.spec import Model

MAX_PARAMETERS = 20_000_000
MAX_MAGNITUDE = 1e12  # squares of larger values overflow single precision
OF_THE_TRAINING_ROWS = (
    "features", "named", "named_features", "targets", "classes", "levels", "used", "indicates",
    "fill", "x_mean", "x_sd", "y_mean", "y_sd", "image",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Problem:
    bound: BoundModel
    encoding: Encoding
    data: Dataset
    x: np.ndarray  # (rows, inputs), as the network sees them
    y: np.ndarray  # (rows, outputs), standardised or one-hot

    @classmethod
    def pose(cls, model: Model, data: Dataset) -> "Problem":
        categorical = is_classification(model, data)
        image = image_of(model.image, data.image, len(data.features)) if model.conv else None
        encoding = Encoding.learn(
            data, categorical=categorical, standardize=model.standardize, image=image
        )
        if (kind := model.likelihood.kind) and not LIKELIHOODS[kind].standardizes:
            outputs = len(encoding.outputs)
            encoding = replace(encoding, y_mean=(0.0,) * outputs, y_sd=(1.0,) * outputs)
        bound = bind(_settled(model, encoding, len(data)), encoding)
        bound.likelihood.check_targets(data.y)
        if (network := bound.network).size > MAX_PARAMETERS:
            raise InputError(
                f"The network has {network.size:,} parameters, above the limit of "
                f"{MAX_PARAMETERS:,}; use narrower hidden layers."
            )
        x, y = encoding.encode_x(data.x), encoding.encode_y(data.y)
        if max(-x.min(), x.max(), -y.min(), y.max()) > MAX_MAGNITUDE:
            raise InputError(
                f"The data hold values beyond {MAX_MAGNITUDE:g}, too large to fit as they are; "
                "set standardize = true."
            )
        # Training gathers rows, which is several times faster when each lies in one piece.
        x, y = (values.astype(np.float32, order="C") for values in (x, y))
        return cls(bound, encoding, data, x, y)

    @property
    def network(self) -> Network:
        return self.bound.network

    @property
    def likelihood(self) -> Likelihood:
        return self.bound.likelihood

    @property
    def rows(self) -> int:
        return len(self.x)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two problems exactly when their models, columns and rows are."""
        stated: list = [self.bound.spec.to_dict(), self.encoding.features, self.encoding.outputs]
        levels = [  # of a column that is left out, the first alone has always been hashed
            own if index in self.encoding.used else own[:1]
            for index, own in enumerate(self.data.schema.levels)
        ]
        stated += [levels, self.encoding.used] * bool(levels or self.data.from_table)
        stated += [self.encoding.image] * bool(self.encoding.image)
        return fingerprint(np.array([json.dumps(stated)]), self.data.x, self.data.y)


def reading_of(learned: Encoding | Schema) -> dict[str, Any]:
    """What shapes the reading of new rows, though not the training rows; empty for a plain file."""
    names = [field.name for field in fields(learned) if field.name not in OF_THE_TRAINING_ROWS]
    return {name: value for name in names if (value := getattr(learned, name))}


def is_classification(model: Model, data: Dataset) -> bool:
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, such as Model.load('mlp-50'), not {model!r}.")
    require_dataset("data", data)
    stated = model.likelihood.stated
    labels = LIKELIHOODS[stated].takes_labels if stated else data.categorical
    if data.task and labels != data.categorical:
        raise InputError(
            f"The task is {data.task}, but the model's likelihood is {stated}; change one."
        )
    numbers = not (stated or data.task or data.categorical)
    if numbers and len(data.targets) > 1 and np.array_equal(np.unique(data.y), (0, 1)):
        raise InputError(
            f"The {len(data.targets)} targets hold only 0 and 1. For classes, give one column of "
            'labels; to regress on them, say so with --task regression, or task="regression".'
        )
    return labels


def _settled(model: Model, encoding: Encoding, rows: int) -> Model:
    """The model, checked against the data, without what then makes no difference to a fit."""
    if model.prior.rows is not None and abs(model.prior.rows - rows) > 0.5:
        raise InputError(
            f"The recipe is for {model.prior.rows:,.0f} training rows, but there are {rows:,}, so "
            "its prior would be wrong. Give the rows that the network saw, and keep them all with "
            "test_fraction=0 or with other rows as test; or state the prior."
        )
    single_logit = model.single_logit and encoding.classes is not None
    return replace(model, prior=replace(model.prior, rows=None), single_logit=single_logit)


def bind(model: Model, encoding: Encoding) -> BoundModel:
    return BoundModel.of(model, encoding.task, len(encoding.used), encoding.y_sd, encoding.image)
