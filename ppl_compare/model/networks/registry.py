"""The networks, by the `kind` that a model names."""

from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.graph import Graph, Untraced
from ppl_compare.model.networks.layers import Layers

NETWORKS: dict[str, type[Network]] = {"layers": Layers, "graph": Graph, "untraced": Untraced}
