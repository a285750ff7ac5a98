"""A network that was traced from a torch module: a list of operators, held as JSON."""

import base64
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_compare.errors import InputError
from ppl_compare.model.fields import LEARNED
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.base import (
    Blocks,
    Masks,
    Network,
    Parameter,
    Site,
    Weights,
    last_layer_of,
)
from ppl_compare.model.networks.layers import HE_SD
from ppl_compare.model.networks.operators import OPERATORS
from ppl_compare.model.priors import Prior

LEAVES = ("input", "parameter", "constant", "mask")
GAIN_SD = 0.5  # of a normalisation's gain, around 1
BLOCK_VALUES, TILE_VALUES = 200_000, 4_000_000  # of the widest node: to stay in cache, and at most


class Node(NamedTuple):
    operator: str
    inputs: Sequence[int]  # the positions of earlier nodes
    shape: Sequence[int]  # for one row
    settings: Mapping[str, Any]


def packed(values: np.ndarray) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(base64.b64decode(text)), "<f4")


@dataclass(frozen=True)
class Graph(Network):
    """Its last node is the output. docs/reference/format.md describes the JSON."""

    program: str = field(default="{}", repr=False)  # text, so that equal graphs hash alike

    @classmethod
    def build(cls, settings: Mapping[str, Any], inputs: int, outputs: int, prior: Prior) -> Self:
        graph = cls(inputs, outputs, prior, json.dumps(settings))
        if unknown := {node.operator for node in graph.nodes} - {*OPERATORS, *LEAVES}:
            raise InputError(f"The graph has the operator {min(unknown)}; upgrade ppl-compare.")
        own = math.prod(settings["input_shape"]), math.prod(graph.nodes[-1].shape)
        if own != (inputs, outputs):
            raise InputError(
                f"The network has {own[0]:,} inputs and {own[1]:,} outputs, but the data and the "
                f"likelihood need {inputs:,} and {outputs:,}; give the columns that it was trained "
                "on, with every class, and the likelihood that matches its loss."
            )
        return graph

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.program)

    @cached_property
    def nodes(self) -> list[Node]:
        return [Node(*each) for each in self.settings["nodes"]]

    def downstream(self, is_source: Callable[[Node], bool]) -> set[int]:
        """The nodes that are sources, and all that depend on one."""
        found: set[int] = set()
        for index, node in enumerate(self.nodes):
            if is_source(node) or not found.isdisjoint(node.inputs):
                found.add(index)
        return found

    def declare(self) -> Iterator[Parameter]:
        """Under torch's names and shapes. A learned scale has its weights' name, and `_sd`."""
        table, learned = self.settings["parameters"], self.prior.weight_sd == LEARNED
        matrices = [name for name, row in table.items() if row["role"] == "weight"]
        stated: Any = 1.0 if learned else self.prior.weight_sd
        if np.shape(stated) not in ((), (len(matrices),)):
            raise InputError(
                f"weight_sd has {len(stated)} numbers but the network has {len(matrices)} weight "
                "layers; give one for each, or a single number."
            )
        scales = dict(zip(matrices, np.broadcast_to(stated, len(matrices)).tolist(), strict=True))
        yield from (Parameter(f"{name}_sd", (), 1.0, positive=True) for name in matrices * learned)
        for name, row in table.items():
            shape, unit = tuple(row["shape"]), row.get("unit", 1.0)
            if name in scales:
                sd = unit * scales[name] / math.sqrt(row["fan_in"])
                scale = f"{name}_sd" if learned else None
                yield Parameter(name, shape, sd, scale, site=row.get("site"))
            elif row["role"] == "gain":
                yield Parameter(name, shape, unit * GAIN_SD, mean=1.0)
            else:
                yield Parameter(name, shape, unit * self.prior.bias_sd)

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        return tuple(Site(units, None) for units in self.settings["sites"])

    def apply(self, xp: Namespace, weights: Weights, x: Array, masks: Masks = ()) -> Array:
        table = self.settings["parameters"]
        leads = [
            weights[n].shape[: weights[n].ndim - len(row["shape"])] for n, row in table.items()
        ]
        given = [x, *(mask for mask in masks if mask is not None)]
        lead = np.broadcast_shapes(*leads, *(each.shape[:-2] for each in given))

        def flat(values: Array, rank: int) -> Array:
            """With one leading axis."""
            core = tuple(values.shape[values.ndim - rank :])
            if math.prod(values.shape[: values.ndim - rank]) > 1:
                values = xp.library.broadcast_to(values, (*lead, *core))
            return values.reshape((-1, *core))

        own = {name: flat(weights[name], len(row["shape"])) for name, row in table.items()}
        kept = [None if mask is None else flat(mask, 2) for mask in masks]
        f = self.evaluate(xp, own, flat(x, 2), kept)[len(self.nodes) - 1]
        shape = x.shape[-2], self.outputs
        return xp.library.broadcast_to(f, (math.prod(lead), *shape)).reshape((*lead, *shape))

    def evaluate(
        self,
        xp: Namespace,
        weights: Weights,
        x: Array,
        masks: Masks = (),
        wanted: Sequence[int] | None = None,
        known: Mapping[int, Array] | None = None,
    ) -> dict[int, Array]:
        """The `wanted` nodes, by default the last. Each array has one leading axis, of draws."""
        wanted, values = [len(self.nodes) - 1] if wanted is None else wanted, dict(known or {})
        last_use = dict.fromkeys(wanted, len(self.nodes))
        for index in reversed(range(len(self.nodes))):
            if index in last_use and index not in values:
                for each in self.nodes[index].inputs:
                    last_use.setdefault(each, index)
        for index in sorted(last_use.keys() - values.keys()):
            name, inputs, shape, settings = self.nodes[index]
            if name in LEAVES:
                value = self._leaf(xp, index, weights, x, masks)
                values[index] = value.reshape((*value.shape[:2], *shape))
                continue
            values[index] = OPERATORS[name](xp, *(values[each] for each in inputs), **settings)
            for each in {each for each in inputs if last_use[each] == index}:
                del values[each]
        return {index: values[index] for index in wanted}

    def _leaf(self, xp: Namespace, index: int, weights: Weights, x: Array, masks: Masks) -> Array:
        name, _, shape, settings = self.nodes[index]
        if name == "parameter":
            return weights[settings["name"]][:, None]
        if name == "constant":
            return xp.like(self.constants[index], x)
        if name == "mask":
            mask = masks[settings["site"]] if masks else None
            return xp.like(np.ones((1, 1, *shape)), x) if mask is None else xp.like(mask, x)
        return x

    def blocks(self, weights: Weights, masks: Masks, draws: int, double: bool = False) -> Blocks:
        """In single precision, as the module is. What all draws share is worked out once."""
        kind = np.float64 if double else np.float32
        own = {n: weights[n].astype(kind, copy=False) for n in self.settings["parameters"]}

        def varies(node: Node) -> bool:
            if node.operator == "mask":
                return bool(masks) and masks[node.settings["site"]] is not None
            return node.operator == "parameter" and len(own[node.settings["name"]]) > 1

        drawn, last = self.downstream(varies), len(self.nodes) - 1
        later = [self.nodes[index] for index in drawn]
        shared = sorted({i for node in later for i in node.inputs} - drawn or {last})
        widest = max((math.prod(n.shape) for n in later if n.operator not in LEAVES), default=1)

        def at(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
            x, count = x.astype(kind)[None], max(1, BLOCK_VALUES // (len(x) * widest))
            known = self.evaluate(NUMPY, own, x, (), shared)
            for some in (slice(first, first + count) for first in range(0, draws, count)):
                part = {name: w[some] if len(w) > 1 else w for name, w in own.items()}
                kept = [None if mask is None else mask[some, None] for mask in masks]
                yield some, self.evaluate(NUMPY, part, x, kept, known=known)[last].astype(float)

        return at

    @property
    def last_layer(self) -> list[str]:
        """By the order of use, which need not be the module's order of declaration."""
        inputs = (self.nodes[each] for node in self.nodes for each in node.inputs)
        names = [node.settings["name"] for node in inputs if node.operator == "parameter"]
        return last_layer_of([self.parameters[name] for name in dict.fromkeys(names)])

    def features(self, xp: Namespace, weights: Weights, x: Array) -> Array | None:
        of_rows = self.downstream(lambda node: node.operator == "input")
        dense = (node.inputs for node in reversed(self.nodes) if node[0] in ("linear", "matmul"))
        at = next((a for a, w, *_ in dense if a in of_rows and w not in of_rows), None)
        if at is None or math.prod(self.nodes[at].shape[:-1]) > 1:  # a head would see every step
            return None
        return self.evaluate(xp, weights, x[None], (), [at])[at].reshape((x.shape[0], -1))

    def find_tokens(self, row: np.ndarray) -> list[int]:
        """The inputs that reach an embedding or become integers, which a NaN in each reveals."""
        learned = self.downstream(lambda node: node.operator in ("parameter", "embedding"))
        users = [node for node in self.nodes if node.operator in ("embedding", "trunc")]
        wanted, found = [node.inputs[0] for node in users if node.inputs[0] not in learned], set()
        for first in range(0, self.inputs if wanted else 0, 256):
            columns = np.arange(first, min(first + 256, self.inputs))
            x = np.where(columns[:, None] == np.arange(self.inputs), np.nan, row)
            for ids in self.evaluate(NUMPY, {}, x[None], (), wanted).values():
                found |= {*columns[np.isnan(ids[0]).nonzero()[0]].tolist()}
        return sorted(found)

    @cached_property
    def constants(self) -> dict[int, np.ndarray]:
        """By node, each with the two leading axes."""
        return {
            index: unpacked(node.settings["values"]).reshape(1, 1, *node.shape)
            for index, node in enumerate(self.nodes)
            if node.operator == "constant"
        }

    @cached_property
    def _of_rows(self) -> list[Node]:
        """The nodes that depend on the input."""
        return [self.nodes[i] for i in self.downstream(lambda node: node.operator == "input")]

    @property
    def row_values(self) -> int:
        return max((math.prod(node.shape) for node in self._of_rows), default=1)

    @property
    def tile_rows(self) -> int:
        cached = BLOCK_VALUES // self.row_values
        # Large matrices need many rows to repay their reading.
        wanted = max(cached, min(self.size // 2_000, self.size * 512 // self.row_cost))
        return int(np.clip(min(wanted, TILE_VALUES // self.row_values), 1, 512))

    @cached_property
    def row_cost(self) -> int:
        def depth(node: Node) -> int:
            """The products behind each of its values."""
            if node.operator == "matmul":
                return self.nodes[node.inputs[0]].shape[-1]
            if node.operator == "recurrence":
                return (
                    sum(math.prod(self.nodes[i].shape) for i in node.inputs[1:3]) // node.shape[-1]
                )
            if node.operator in ("linear", "convolution"):
                return math.prod(self.nodes[node.inputs[1]].shape[1:])
            return 1

        return sum(math.prod(n.shape) * depth(n) for n in self._of_rows if n.operator != "reshape")

    def describe(self) -> str:
        return f"a traced {self.settings['name']}"

    def natural_units(self, x: np.ndarray, output_scale: np.ndarray | float) -> np.ndarray:
        units = np.ones(self.size)
        for name, own in self.settings["parameters"].items():
            size = HE_SD / math.sqrt(own["fan_in"]) if own["role"] == "weight" else 1.0
            row = self.parameters[name]
            units[row.span] = own.get("unit", 1.0) * size / row.sd
        return units


@dataclass(frozen=True)
class Untraced(Network):
    """The place of a torch module that no graph stands for. Only its draws are kept."""

    name: str = "module"
    input_shape: Sequence[int] = ()
    tokens: Sequence[int] = ()

    def declare(self) -> Iterable[Parameter]:
        return ()

    @property
    def sites(self) -> tuple[Site, ...]:
        return ()

    def apply(self, xp: Namespace, weights: Weights, x: Array, masks: Masks = ()) -> Array:
        raise InputError(f"The {self.name} has no graph, so it cannot be fitted.")

    def describe(self) -> str:
        return f"an untraced {self.name}"
