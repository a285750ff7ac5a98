"""The few array functions that the model needs beyond operators, under one set of names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

Array = Any  # a NumPy, torch or JAX array
Elementwise = Callable[[Array], Array]


@dataclass(frozen=True)
class Namespace:
    asarray: Callable[[Any], Array]
    exp: Elementwise
    log: Elementwise
    log_softmax: Elementwise  # over the last axis
    softplus: Elementwise
    relu: Elementwise
    tanh: Elementwise
    sigmoid: Elementwise
    gelu: Elementwise  # the exact form, a Φ(a)


NUMPY = Namespace(
    asarray=np.asarray,
    exp=np.exp,
    log=np.log,
    log_softmax=lambda a: special.log_softmax(a, axis=-1),
    softplus=lambda a: np.logaddexp(a, 0),
    relu=lambda a: np.maximum(a, 0),
    tanh=np.tanh,
    sigmoid=special.expit,
    gelu=lambda a: a * special.ndtr(a),
)
