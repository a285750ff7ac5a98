"""What is read from a torch module, whichever kind of network it turns out to be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl_compare.errors import InputError, listed
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.chain import Chain
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.recipe import Recipe


@dataclass(frozen=True)
class Imported:
    settings: Mapping[str, Any]  # the keys of its model, but for the prior and the likelihood
    weights: Mapping[str, np.ndarray]  # as its `Network` takes them
    rates: list[float]  # at each site
    layers: list[tuple[int, float]]  # each weight matrix's fan-in, and the drop rate of its inputs
    outputs: int

    def __post_init__(self) -> None:
        if bad := [name for name, values in self.weights.items() if not np.isfinite(values).all()]:
            raise InputError(f"The network's {bad[0]} is not finite; train it again.")

    @classmethod
    def as_layers(cls, graph: Graph, chain: Chain, weights: Weights, rates: list[float]) -> Self:
        """M is torch's weight over the keep probability, for torch's masks are inverted."""
        settings = chain.settings(graph) | {"single_logit": graph.outputs == 1}
        if chain.conv:
            first = next(node for node in graph.nodes if node.operator == "convolution")
            settings["image"] = graph.nodes[first.inputs[0]].shape[1:]
        own = [round(1.0 - math.prod(1 - rates[i] for i in sites), 12) for sites in chain.sites]
        found = chain.renamed(weights)
        found |= {f"w{i}": found[f"w{i}"] / (1 - rate) for i, rate in enumerate(own)}
        fan_ins = [graph.settings["parameters"][w]["fan_in"] for w, *_ in chain.layers]
        layers = [*zip(fan_ins, [0.0] * len(chain.conv) + own, strict=True)]
        return cls(settings, found, own, layers, graph.outputs)

    @classmethod
    def as_graph(
        cls, graph: Graph, tokens: list[int], weights: Weights, rates: list[float]
    ) -> Self:
        table = graph.settings["parameters"]
        layers = [
            (row["fan_in"], rates[row["site"]] if "site" in row else 0.0)
            for row in table.values()
            if row["role"] == "weight"
        ]
        network = {"kind": "graph", **graph.settings, "tokens": tokens}
        keys = {"network": network, "single_logit": graph.outputs == 1}
        return cls(keys, {name: weights[name] for name in table}, rates, layers, graph.outputs)

    def implied_by(self, recipe: Recipe) -> dict[str, Any]:
        """The keys of its model that a recipe settles."""
        if any(self.rates) and not np.isclose(self.rates, recipe.drop_rate or 0).any():
            raise InputError(
                f"The recipe's drop rate is {recipe.drop_rate:g}, but the network's are "
                f"{listed(self.rates)}; give one of those."
            )
        if recipe.masks != "inverted":
            raise InputError("torch's Dropout has inverted masks; leave masks out of the recipe.")
        recipe.require_outputs(self.outputs)
        implied = recipe.implied([n for n, _ in self.layers], [rate for _, rate in self.layers])
        if graph := self.settings.get("network"):  # a weight decay draws a gain to 0, not to 1
            table = {
                name: row | {"role": "bias"} if row["role"] == "gain" else row
                for name, row in graph["parameters"].items()
            }
            implied["network"] = graph | {"parameters": table}
        return implied
