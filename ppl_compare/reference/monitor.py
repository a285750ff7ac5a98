"""The quantities on which chains are diagnosed.

Hidden units can be permuted without changing the function, so weights never mix across chains.
Outputs, the noise, learned scales and the log-likelihood do.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.data.probes import Probes
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Network, Weights
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.seeds import generator


class Quantity(NamedTuple):
    name: str
    region: str | None = None
    point: int | None = None  # in that region, if it is a value of f

    @property
    def place(self) -> str:
        return self.name if self.region is None else f"{self.name} at {self.region}"

    def __str__(self) -> str:
        at = " at" * (self.region is None)
        return self.place if self.point is None else f"{self.place}{at} point {self.point}"


def places_of(quantities: Sequence[Quantity]) -> dict[str, list[int]]:
    """The positions of each function in each region."""
    places = defaultdict(list)
    for index, quantity in enumerate(quantities):
        if quantity.point is not None:
            places[quantity.place].append(index)
    return places


def prior_weights(network: Network, draws: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draws from the prior, as one chain."""
    return network.weights(NUMPY, rng.standard_normal((1, draws, network.size), dtype=np.float32))


def monitored(
    bound: BoundModel,
    encoding: Encoding,
    draws: Weights,
    log_likelihood: np.ndarray,
    probes: Probes,
) -> tuple[np.ndarray, list[Quantity]]:
    """Values (chain, draw, quantity) and what they are, less those constant by construction."""
    network, likelihood = bound.network, bound.likelihood
    x = encoding.encode_x(np.concatenate(list(probes.values())))
    suffixes = [f"[{output}]" * (likelihood.outputs > 1) for output in encoding.outputs]
    f = likelihood.judged(Evaluator.of(bound, draws)(x))
    functions = likelihood.judged_names(encoding.outputs)
    names = [
        Quantity("f" + f"[{function}]" * (likelihood.functions > 1), region, index)
        for region, points in probes.items()
        for index in range(len(points))
        for function in functions
    ]
    f = f.reshape(*log_likelihood.shape, -1)
    # Constant under the prior too, as f(0) is in a network without biases.
    prior = Evaluator.of(bound, prior_weights(network, 64, generator(0, "constants")))(x)
    varies = np.ptp(likelihood.judged(prior), axis=0).ravel() > 0
    columns, names = [f[..., varies]], [name for name, v in zip(names, varies, strict=True) if v]
    for name in likelihood.priors:
        columns.append(draws[name])
        names += [Quantity(name + suffix) for suffix in suffixes]
    columns += [draws[name][..., None] for name in network.scales]
    columns.append(log_likelihood[..., None])
    names += map(Quantity, (*network.scales, "the log-likelihood"))
    return np.concatenate(columns, axis=-1), names
