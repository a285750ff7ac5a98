"""The plain layers that a graph may amount to, which have fast paths and units to align."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.convolution import Conv
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.networks.layers import ACTIVATIONS


class Chain(NamedTuple):
    start: int  # the node that feeds it, which no parameter or mask changes
    layers: list[list[str]]  # the names of each one's weights and any bias, the convolutions first
    activation: str
    sites: list[list[int]]  # at the inputs of each dense layer
    conv: list[Conv]

    def settings(self, graph: Graph) -> dict[str, Any]:
        """As `Layers` takes them."""
        hidden = [graph.parameters[w].shape[0] for w, *_ in self.layers[len(self.conv) : -1]]
        return {
            "hidden": tuple(hidden),
            "activation": self.activation,
            "bias": len(self.layers[0]) > 1,
            "conv": tuple(self.conv),
        }

    def renamed(self, weights: Weights) -> dict[str, np.ndarray]:
        """From torch's names and shapes to those of `Layers`."""
        found = {}
        for i, (w, *bias) in enumerate(self.layers[: len(self.conv)]):
            found[f"conv{i}"] = weights[w].reshape(*weights[w].shape[:-3], -1).mT
            found |= {f"conv_bias{i}": weights[b] for b in bias}
        for i, (w, *bias) in enumerate(self.layers[len(self.conv) :]):
            found |= {f"w{i}": weights[w].mT} | {f"b{i}": weights[b] for b in bias}
        return found


def dense_chain(graph: Graph, convolves: bool = False) -> Chain | str:
    """The dense layers that hold all its parameters, one after another; or why there are none.

    If it `convolves`, plain convolutions may come before them. The graph is read from its end.
    """
    nodes, layers, sites, activations = graph.nodes, list[list[str]](), list[list[int]](), []
    varying = graph.downstream(lambda node: node.operator in ("parameter", "mask"))
    at, activated, conv, pool = _source(graph, len(nodes) - 1), True, list[Conv](), dict[str, Any]()
    while at in varying:
        name, inputs, shape, settings = nodes[at]
        first, *others = [nodes[_source(graph, each)] for each in inputs] or [nodes[at]]
        kinds, size = [each.operator for each in others], math.prod(shape)
        if name == "mul" and first.operator == "mask":
            inputs, others, kinds = inputs[::-1], [first], ["mask"]
        is_dense = not (conv or pool) and size == shape[-1] and {*kinds} == {"parameter"}
        is_mask = not (conv or pool) and kinds == ["mask"] and math.prod(others[0].shape) == size
        if name == "linear" and activated and is_dense:
            layers.append([each.settings["name"] for each in others])
            sites.append([])
            activated = False
        elif name in ACTIVATIONS and not activated and settings.get("approximate") != "tanh":
            activations.append(name)
            activated = True
        elif name == "mul" and layers and is_mask:
            # Only a ReLU is the same before a mask as after it.
            if activated and activations[-1] != "relu":
                return f"it drops units before a {activations[-1]}"
            sites[-1].append(others[0].settings["site"])
        elif convolves and layers and not pool and (pooled := _pooling(graph, at)):
            pool, *inputs = pooled
            # Only a maximum is the same before a rising activation as after it.
            if activated and (pool["pooling"] != "max" or activations[-1] == "gelu"):
                return "it pools units before their activation"
        elif convolves and layers and (convolved := _convolution(graph, at)):
            filters, names, *inputs = convolved
            conv.append(replace(filters, activate=activated, **pool))
            layers.append(names)
            activated, pool = False, {}
        else:
            return f"its parameters are not all in plain dense layers (it has {name!r} among them)"
        at = _source(graph, inputs[0])
    names = [name for layer in layers for name in layer]
    if pool or (activated and layers):  # without a mask, these would belong to the fixed part
        return "it drops units before their activation"
    if len({*activations}) > 1:
        return "its dense layers have several kinds of activation"
    if len({*map(len, layers)}) != 1 or len({*names}) < len(names):
        return "its dense layers share weights, or only some have a bias"
    if len(drawn := [site for each in sites for site in each]) > len({*drawn}):
        return "its dense layers share a mask"
    return Chain(at, layers[::-1], next(iter(activations), "relu"), sites[::-1], conv[::-1])


def _source(graph: Graph, index: int, views: tuple[str, ...] = ("reshape",)) -> int:
    node = graph.nodes[index]
    return _source(graph, node.inputs[0], views) if node.operator in views else index


def _convolution(graph: Graph, at: int) -> tuple[Conv, list[str], int] | None:
    """A square one that ends at this node, the names of its parameters, and its input."""
    node, bias = graph.nodes[at], []
    if node.operator == "add":
        node, bias = graph.nodes[node.inputs[0]], [node.inputs[1]]
    own = [graph.nodes[_source(graph, each)] for each in (*node.inputs[1:], *bias)]
    if node.operator != "convolution" or {each.operator for each in own} != {"parameter"}:
        return None
    channels, _, kernel, width = own[0].shape
    stride, padding = node.settings["stride"][0], node.settings["padding"][0]
    square = {"stride": [stride] * 2, "padding": [padding] * 2, "dilation": [1, 1], "groups": 1}
    if node.settings != square or kernel != width:
        return None
    found = Conv(channels, kernel, stride=stride, padding=padding)
    return found, [each.settings["name"] for each in own], node.inputs[0]


def _pooling(graph: Graph, at: int) -> tuple[dict[str, Any], int] | None:
    """One over squares side by side that ends at this node, as keys of a `Conv`, and its input."""
    if (node := graph.nodes[at]).operator == "max_pool":
        size = node.settings["kernel"][0]
        square = {"kernel": [size] * 2, "stride": [size] * 2, "dilation": [1, 1]}
        found = {"pool": size, "pooling": "max"}, node.inputs[0]
        return found if node.settings == square else None
    matrices = []  # an average is traced as one along each axis
    for _ in range(2):
        node = graph.nodes[_source(graph, at, ("reshape", "permute"))]
        if node.operator != "linear" or node.inputs[1] not in graph.constants:
            return None
        at = node.inputs[0]
        matrices.append(graph.constants[node.inputs[1]][0, 0])
    size = int(np.count_nonzero(matrices[0][0]))
    for matrix in matrices:
        outputs, inputs = matrix.shape
        windows = np.arange(inputs) // size == np.arange(outputs)[:, None]
        if outputs != inputs // size or not np.allclose(matrix, windows / size):
            return None
    return {"pool": size, "pooling": "average"}, at
