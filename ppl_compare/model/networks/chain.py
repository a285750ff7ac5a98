"""The plain dense layers that a graph may amount to."""

import math
from typing import NamedTuple

from ppl_compare.model.networks.graph import Graph

ACTIVATIONS = ("relu", "tanh", "sigmoid", "gelu")


class Chain(NamedTuple):
    start: int  # the node that feeds it, which no parameter or mask changes
    layers: list[list[str]]  # the names of each one's weights and any bias
    activation: str
    sites: list[list[int]]  # at the inputs of each layer


def dense_chain(graph: Graph) -> Chain | str:
    """The dense layers that hold all its parameters, one after another; or why there are none."""
    nodes, layers, sites, activations = graph.nodes, list[list[str]](), list[list[int]](), []
    fixed: list[bool] = []
    for node in nodes:
        own = node.operator not in ("parameter", "mask")
        fixed.append(own and all(fixed[each] for each in node.inputs))

    def source(index: int) -> int:
        return source(nodes[index].inputs[0]) if nodes[index].operator == "reshape" else index

    at, activated = source(len(nodes) - 1), True
    while not fixed[at]:
        name, inputs, shape, settings = nodes[at]
        first, *others = [nodes[source(each)] for each in inputs] or [nodes[at]]
        kinds, size = [each.operator for each in others], math.prod(shape)
        if name == "mul" and first.operator == "mask":
            inputs, others, kinds = inputs[::-1], [first], ["mask"]
        if name == "linear" and activated and {*kinds} == {"parameter"} and size == shape[-1]:
            layers.append([each.settings["name"] for each in others])
            sites.append([])
            activated = False
        elif name in ACTIVATIONS and not activated and settings.get("approximate") != "tanh":
            activations.append(name)
            activated = True
        elif (name, kinds) == ("mul", ["mask"]) and layers and math.prod(others[0].shape) == size:
            # Only a ReLU is the same before a mask as after it.
            if activated and activations[-1] != "relu":
                return f"it drops units before a {activations[-1]}"
            sites[-1].append(others[0].settings["site"])
        else:
            return f"its parameters are not all in plain dense layers (it has {name!r} among them)"
        at = source(inputs[0])
    names = [name for layer in layers for name in layer]
    if activated and layers:  # the first activation belongs to the fixed part
        return "it drops units before their activation"
    if len({*activations}) > 1:
        return "its dense layers have several kinds of activation"
    if len({*map(len, layers)}) != 1 or len({*names}) < len(names):
        return "its dense layers share weights, or only some have a bias"
    if len(drawn := [site for each in sites for site in each]) > len({*drawn}):
        return "its dense layers share a mask"
    return Chain(at, layers[::-1], next(iter(activations), "relu"), sites[::-1])
