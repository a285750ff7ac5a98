"""A model and its training rows, in the form that every method fits."""

import copy
import json
import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset, fingerprint
from ppl_compare.data.encoding import Encoding
from ppl_compare.data.schema import Schema
from ppl_compare.data.tables.table import as_array
from ppl_compare.data.targets import likelihood_of
from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Likelihood
from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.convolution import image_of
from ppl_compare.model.spec import Model

MAX_PARAMETERS = 20_000_000
MAX_MAGNITUDE = 1e12  # squares of larger values overflow single precision
OF_THE_TRAINING_ROWS = (
    "features", "named", "named_features", "targets", "classes", "levels", "used", "indicates",
    "fill", "x_mean", "x_sd", "y_mean", "y_sd", "image", "kind", "least", "most", "tokens",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Problem:
    bound: BoundModel
    encoding: Encoding
    data: Dataset
    x: np.ndarray  # (rows, inputs), as the network sees them
    y: np.ndarray  # (rows, outputs), as the likelihood takes them; a blank is NaN

    @classmethod
    def pose(cls, model: Model, data: Dataset) -> "Problem":
        likelihood = likelihood_of(model, data)
        image = image_of(model.image, data.image, len(data.features)) if model.conv else None
        if "input_shape" in (module := model.network or {}):  # it takes every column as it is
            data = copy.copy(data)
            data.from_table, shape = False, tuple(module["input_shape"])
            if len(shape) == 3 and math.prod(shape) == len(data.features) and not module["tokens"]:
                image = shape
        count = model.likelihood.settings.get("classes")
        encoding = Encoding.learn(
            data, likelihood, standardize=model.standardize, image=image, class_count=count
        )
        tokens = range(len(data.features)) if data.opaque else module.get("tokens", ())
        encoding = replace(encoding, tokens=tuple(tokens))
        bound = bind(_settled(model, encoding, len(data)), encoding)
        if (network := bound.network).size > MAX_PARAMETERS:
            raise InputError(
                f"The network has {network.size:,} parameters, above the limit of "
                f"{MAX_PARAMETERS:,}; use narrower hidden layers."
            )
        x, y = encoding.encode_x(data.x), encoding.encode_y(data.y)
        if max(-x.min(), x.max(), np.nanmax(np.abs(y))) > MAX_MAGNITUDE:
            raise InputError(
                f"The data hold values beyond {MAX_MAGNITUDE:g}, too large to fit as they are; "
                "set standardize = true."
            )
        # Training gathers rows, which is several times faster when each lies in one piece.
        x, y = (values.astype(np.float32, order="C") for values in (x, y))
        return cls(bound, encoding, data.without_others(), x, y)

    @property
    def network(self) -> Network:
        return self.bound.network

    @property
    def likelihood(self) -> Likelihood:
        return self.bound.likelihood

    @property
    def rows(self) -> int:
        return len(self.x)

    def vector(self, given: Any, name: str) -> np.ndarray:
        """A z that the user gave."""
        z, size = as_array(given, name), self.bound.size
        if z.shape != (size,) or z.dtype.kind not in "iuf" or not np.isfinite(z).all():
            raise InputError(
                f"{name} must be a vector z of {size:,} finite numbers, as a Joint takes."
            )
        return z.astype(np.float32)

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


def _settled(model: Model, encoding: Encoding, rows: int) -> Model:
    """The model, checked against the data, without what then makes no difference to a fit."""
    if model.prior.rows is not None and abs(model.prior.rows - rows) > 0.5:
        raise InputError(
            f"The recipe is for {model.prior.rows:,.0f} training rows, but there are {rows:,}, so "
            "its prior would be wrong. Give the rows that the network saw, and keep them all with "
            "test_fraction=0 or with other rows as test; or state the prior."
        )
    single_logit = model.single_logit and encoding.likelihood.one_hot
    return replace(model, prior=replace(model.prior, rows=None), single_logit=single_logit)


def bind(model: Model, encoding: Encoding) -> BoundModel:
    return BoundModel.of(
        model, encoding.likelihood, len(encoding.used), encoding.units, encoding.image
    )
