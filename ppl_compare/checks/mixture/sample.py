"""The user's draws, checked, thinned and laid out as the family sees them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_compare.checks.mixture.family import Draws
from ppl_compare.data.probes import MAX_POINTS, most_points
from ppl_compare.errors import InputError, listed
from ppl_compare.model.networks.base import Network, Weights
from ppl_compare.model.networks.layers import Layers

BLOCKS = 20
DRAWS = (400, 2_000)  # in all, for the widest networks and the narrowest
AFFORDABLE_PAIRS = 3e7  # draws × pairs of units in a layer


def read_weights(network: Network, weights: Any) -> dict[str, np.ndarray]:
    """The weights and biases, each (chain, draw, ...). Without a chain axis they are one chain."""
    shapes = {name: row.shape for name, row in network.parameters.items() if not row.positive}
    if not isinstance(weights, Mapping):
        raise InputError(
            f"weights must be posterior.weights() or a dict of arrays ({listed(shapes)}), "
            f"not a {type(weights).__name__}."
        )
    if extra := [
        name for name in weights if name not in shapes and re.fullmatch(r"[wb]\d+", str(name))
    ]:
        raise InputError(
            f"The weights have {extra[0]}, but this model has only {listed(shapes)}; "
            "give the model that they were drawn from."
        )
    arrays = {name: _read_array(weights, name, shapes) for name in shapes}
    if len({array.shape[:2] for array in arrays.values()}) > 1:
        found = listed(f"{name} {array.shape[:2]}" for name, array in arrays.items())
        raise InputError(
            f"The weights differ in their chains and draws ({found}); make them equal."
        )
    return arrays


def _read_array(weights: Mapping, name: str, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    if name not in weights:
        raise InputError(f"The weights lack {name}; this model needs {listed(shapes)}.")
    values, shape = weights[name], shapes[name]
    if {"chain", "draw"} <= set(getattr(values, "dims", ())):
        values = values.transpose("chain", "draw", ...)
    try:
        array = np.asarray(values)
        finite = array.dtype.kind in "iuf" and np.isfinite(array).all()
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} does not form an array: {error}") from error
    if array.shape[-len(shape) :] != shape or array.ndim - len(shape) not in (1, 2):
        raise InputError(
            f"{name} has shape {array.shape}, but this model and data need "
            f"(chain, draw, {', '.join(map(str, shape))})."
        )
    if not finite:
        raise InputError(f"{name} holds values that are not finite numbers; mend the draws.")
    return array if array.ndim == len(shape) + 2 else array[None]


@dataclass(frozen=True, eq=False)
class Layout:
    """How the draws are thinned, and cut into two halves of chains and into blocks."""

    network: Layers
    contrasts: np.ndarray  # the directions, among its outputs, that the likelihood can tell
    chains: int  # a single chain counts as two
    block: int  # its length

    @classmethod
    def of(cls, network: Layers, contrasts: np.ndarray, chains: int, draws: int) -> "Layout":
        if chains == 1:
            chains, draws = 2, draws // 2
        pairs = network.size + sum(width**2 for width in network.hidden)
        pairs *= MAX_POINTS // most_points(network.outputs)  # so many outputs count as width
        kept = min(draws, math.ceil(np.clip(AFFORDABLE_PAIRS / pairs, *DRAWS) / chains))
        return cls(network, contrasts, chains, kept // math.ceil(BLOCKS / max(chains, 1)))

    @property
    def length(self) -> int:
        return self.block * math.ceil(BLOCKS / self.chains)

    def halves(self, weights: Weights) -> tuple[Draws, Draws]:
        """Of the chains. Within each, the draws run chain after chain."""
        chains, draws = weights["w0"].shape[:2]
        count = self.length * self.chains // chains
        layers = self.layers(
            {n: v[:, np.arange(count) * draws // count] for n, v in weights.items()}
        )
        first = self.chains // 2 * self.length
        return [w[:first] for w in layers], [w[first:] for w in layers]

    def layers(self, weights: Weights) -> Draws:
        layers = []
        for layer in range(self.network.depth):
            w = np.asarray(weights[f"w{layer}"], dtype=float)
            if self.network.bias:
                w = np.concatenate([w, weights[f"b{layer}"][:, :, None]], axis=2)
            layers.append(w.reshape(-1, *w.shape[2:]))
        return [*layers[:-1], layers[-1] @ self.contrasts.T]

    def weights(self, draws: Draws) -> dict[str, np.ndarray]:
        """The inverse of `layers`, as one chain."""
        named = {}
        for layer, w in enumerate([*draws[:-1], draws[-1] @ self.contrasts]):
            named[f"w{layer}"] = w[None, :, : self.network.widths[layer]]
            if self.network.bias:
                named[f"b{layer}"] = w[None, :, -1]
        return named
