"""A model and its training rows, in the form that every method fits."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_compare.data.dataset import Dataset, fingerprint
from ppl_compare.data.encoding import Encoding
from ppl_compare.errors import InputError
from ppl_compare.model.convolution import image_of
from ppl_compare.model.network import Network
from ppl_compare.model.spec import LEARNED, Model

MAX_PARAMETERS = 20_000_000
MAX_MAGNITUDE = 1e12  # squares of larger values overflow single precision


@dataclass(frozen=True, eq=False)
class Problem:
    network: Network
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
        network = bind(model, encoding)
        if network.size > MAX_PARAMETERS:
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
        return cls(network, encoding, data, x, y)

    @property
    def rows(self) -> int:
        return len(self.x)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two problems exactly when their models, columns and rows are."""
        stated: list = [self.network.model.to_dict(), self.encoding.features, self.encoding.outputs]
        stated += [self.encoding.levels, self.encoding.used] * bool(
            self.encoding.levels or self.data.from_table
        )
        stated += [self.encoding.image] * bool(self.encoding.image)
        return fingerprint(np.array([json.dumps(stated)]), self.data.x, self.data.y)


def is_classification(model: Model, data: Dataset) -> bool:
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, such as Model.load('mlp-50'), not {model!r}.")
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset(x, y), not a {type(data).__name__}.")
    stated = model.likelihood.kind or ("gaussian" if model.likelihood.noise_sd != LEARNED else None)
    if stated and data.task and (stated == "categorical") != data.categorical:
        raise InputError(
            f"The task is {data.task}, but the model's likelihood is {stated}; change one."
        )
    if model.likelihood.kind is not None:
        return model.likelihood.kind == "categorical"
    return data.categorical and model.likelihood.noise_sd == LEARNED


def bind(model: Model, encoding: Encoding) -> Network:
    """The network for data of this shape, with a fixed noise moved into its units."""
    noise = model.likelihood.noise_sd
    fixed = None if isinstance(noise, str) else tuple(noise / sd for sd in encoding.y_sd)
    categorical = encoding.classes is not None
    return Network(
        model, len(encoding.used), len(encoding.outputs), categorical, fixed, encoding.image
    )
