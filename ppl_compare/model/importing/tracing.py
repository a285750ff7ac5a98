"""From `torch.export`'s graph of a module to ours."""

import io
import logging
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import fx
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ppl_compare.errors import InputError
from ppl_compare.model.importing import aten
from ppl_compare.model.importing.builder import Builder, Draw, Random, UnsupportedError, Value
from ppl_compare.model.importing.caller import brief
from ppl_compare.model.importing.masking import MASKS, NOISES, mean_of, probability_of, range_of
from ppl_compare.model.importing.recurrent import CELLS
from ppl_compare.model.importing.runner import Runner
from ppl_compare.model.networks.graph import Graph, Node
from ppl_compare.model.networks.operators import ELEMENTWISE
from ppl_compare.model.priors import Prior

ALPHA = 1.7580993408473766  # minus the least value of a SELU
MASK_AXES = {functional.alpha_dropout: None, functional.feature_alpha_dropout: 2}
OF_SHAPE_ALONE = ("full_like", "empty_like")
KEPT_WHOLE = {
    "linear", "matmul", "softplus", "elu", "_safe_softmax", "masked_fill", "layer_norm",
    "group_norm", "upsample_bilinear2d", *CELLS, *MASKS, *NOISES,
}  # fmt: skip


class UntraceableError(InputError):
    """The module runs, but no graph stands for it."""


@dataclass
class Trace:
    builder: Builder
    heads: list[Value]  # each (output,)
    weights: dict[str, np.ndarray]
    copies: int  # of a row, that the module was traced on

    def graph(self, output: Value, runner: Runner) -> tuple[Graph, list[Draw]]:
        """With only what `output` needs, and the draw at each of its sites."""
        nodes, needed = self.builder.nodes, {output.index}
        for index in reversed(range(output.index + 1)):
            needed.update(nodes[index].inputs if index in needed else ())
        place = {old: new for new, old in enumerate(sorted(needed))}
        kept = [nodes[old]._replace(inputs=[place[i] for i in nodes[old].inputs]) for old in place]
        drawn = sorted(node.settings["site"] for node in kept if node.operator == "mask")
        names = {node.settings["name"] for node in kept if node.operator == "parameter"}
        table = {}
        for name in filter(names.__contains__, self.weights):
            role = dict(self.builder.roles.get(name, {"role": "bias"}))
            site = {"site": drawn.index(draw)} if (draw := role.pop("draw", None)) in drawn else {}
            table[name] = {"shape": [*self.weights[name].shape], **role, **site}

        def renumbered(node: Node) -> list[Any]:
            site = {"site": drawn.index(node.settings["site"])} if node.operator == "mask" else {}
            return [*node[:3], {**node.settings, **site}]

        draws = [self.builder.draws[index] for index in drawn]
        sites = [math.prod(draw.shape) for draw in draws]
        settings: dict[str, Any] = {"name": runner.name, "input_shape": [*runner.shape]}
        settings |= {"parameters": table, "sites": sites, "nodes": [*map(renumbered, kept)]}
        return Graph.build(settings, math.prod(runner.shape), output.shape[0], Prior()), draws


def trace(runner: Runner, row: np.ndarray) -> Trace:
    """On one row; or on two copies of it, for a module that a single row confuses."""
    if runner.foreign:
        cause = "it sets its own seed, or draws random numbers from NumPy or Python"
        raise UntraceableError(f"The {runner.name} cannot be traced: {cause}.")
    errors = []
    for copies in (1, 2):
        x = torch.tensor(np.tile(row, (copies, 1)), dtype=torch.float32, device="cpu")
        with runner.in_single_precision():
            try:
                with _quiet(), _without_shortcuts(), _Modernised():
                    program = torch.export.export(runner, (x,), strict=False)
                    program = program.run_decompositions(_decompositions())
            except Exception as error:  # torch's, of many kinds
                errors.append(error)
                continue
            return _read(program, runner, x)
    cause = brief(errors[0])
    if "DataDependent" in cause:
        cause = "its control flow depends on the data"
    raise UntraceableError(f"The {runner.name} cannot be traced: {cause}.") from errors[0]


def _read(program: Any, runner: Runner, x: torch.Tensor) -> Trace:
    b, copies = Builder(), len(x)
    weights = b.weights
    stored = {**program.state_dict, **program.constants}
    own = dict(runner.named_parameters(remove_duplicate=False))
    # Some people freeze a whole network before they predict.
    frozen = not any(each.requires_grad for each in own.values())
    values: dict[Any, Any] = {}
    leaves: dict[int, Value] = {}
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.target is None:
            row = b.emit("input", [], [1, x.shape[1]])
            values[node] = aten.READERS["expand"](b, x.shape, row)
        elif (tensor := own.get(spec.target)) is None or not (frozen or tensor.requires_grad):
            values[node] = pytree.tree_map_only(torch.Tensor, torch.detach, stored[spec.target])
        else:
            if id(tensor) not in leaves:  # a layer may be shared
                name = spec.target.removeprefix("module.").replace("/", "_")
                weights[name] = tensor.detach().numpy()
                leaves[id(tensor)] = b.emit("parameter", [], tensor.shape, name=name)
            values[node] = leaves[id(tensor)]
    for node in program.graph.nodes:
        if node.op not in ("placeholder", "output"):
            try:
                values[node] = _call(b, node, values)
            except (UnsupportedError, TypeError, ValueError, AttributeError) as error:
                # The last three are of a form of an operator that its reader does not know.
                what = error if isinstance(error, UnsupportedError) else f"a form of {node.target}"
                raise UntraceableError(
                    f"The {runner.name} uses {what} in {_owner(node)}, and that is not supported."
                ) from error
    outputs = zip(node.args[0], program.graph_signature.output_specs, strict=True)
    heads = [values[each] for each, spec in outputs if spec.kind.name == "USER_OUTPUT"]
    flat = [b.reshape(b.slice(head, 0, 1), head.shape[1:]) for head in heads]
    return Trace(b, flat, weights, copies)


def _call(b: Builder, node: fx.Node, values: dict[Any, Any]) -> Any:
    function: Any = node.target
    if node.op != "call_function":
        raise UnsupportedError("a branch or a loop on the data")
    given: Any
    keywords: Any
    given, keywords = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    if function is operator.getitem:
        if given[1] >= len(given[0]):
            raise UnsupportedError("the positions of maxima, or a normalisation's statistics")
        return given[0][given[1]]
    if not isinstance(function, torch._ops.OpOverload):
        raise UnsupportedError(f"the operator {getattr(function, '__name__', function)}")
    name, result = function.overloadpacket.__name__, pytree.tree_leaves(node.meta.get("val"))
    if name.startswith("_assert"):
        return None
    shape, named = getattr(result[0], "shape", ()), _named(function, given, keywords)
    if not all(isinstance(size, int) for size in shape):
        raise UnsupportedError(f"the operator {name}, whose shape depends on the data")
    if name in NOISES:
        mean = mean_of(name, given)
        return mean if isinstance(mean, Value) else torch.zeros(shape) + mean
    if name in MASKS:
        return _random(b, shape, name, given)
    if name in OF_SHAPE_ALONE:
        given = (torch.zeros(shape, dtype=result[0].dtype), *given[1:])
    if not any(isinstance(each, Value | Random) for each in pytree.tree_leaves((given, keywords))):
        if torch.Tag.nondeterministic_seeded not in function.tags:
            return function(*given, **keywords)
        if name not in aten.READERS:
            raise UnsupportedError(f"the random operator {name}")
    if name == "add" and result[0].dtype == torch.bool:
        return aten.READERS["logical_or"](b, shape, *given[:2])
    if name == "_to_copy":
        return _converted(b, given[0], node.args[0].meta["val"].dtype, result[0].dtype)  # type: ignore[union-attr]
    if isinstance(first := named.get("self"), Random) and name in aten.OF_MASKS:
        return first.moved(shape, lambda value: _apply(b, function, shape, named | {"self": value}))
    return _apply(b, function, shape, named)


def _apply(b: Builder, function: Any, shape: Sequence[int], named: dict[str, Any]) -> Any:
    if (name := function.overloadpacket.__name__) in aten.READERS:
        return aten.READERS[name](b, tuple(shape), *named.values())
    if name in aten.MOVERS:
        return aten.moved(b, function, [*named.values()])
    if name not in ELEMENTWISE:
        raise UnsupportedError(f"the operator {name}")
    arrays = {key: each for key, each in named.items() if key in ("self", "other", "condition")}
    return b.elementwise(name, *arrays.values(), **{k: named[k] for k in named.keys() - arrays})


def _named(function: Any, given: Sequence[Any], keywords: Any) -> dict[str, Any]:
    """Every argument, in order."""
    return {
        each.name: given[i] if i < len(given) else keywords.get(each.name, each.default_value)
        for i, each in enumerate(function._schema.arguments)
    }


def _random(b: Builder, shape: Sequence[int], name: str, given: Sequence[Any]) -> Any:
    if (p := probability_of(name, given)) is None:
        low, span = range_of(name, given)
        return b.random(shape, None).mapped(span, low)
    if isinstance(p, Value | Random) or len(torch.as_tensor(p).unique()) > 1:
        raise UnsupportedError("a drop rate that is learned, or differs between units")
    return b.random(shape, p if isinstance(p, float) else float(p.ravel()[0]))


def _converted(b: Builder, a: Any, before: torch.dtype, after: torch.dtype) -> Any:
    if isinstance(a, Random) or after == before or after.is_floating_point:
        return a
    if after == torch.bool:
        return b.elementwise("ne", a, 0.0)
    return b.elementwise("trunc", a) if before.is_floating_point else a


def _owner(node: fx.Node) -> str:
    path, kind = [*node.meta.get("nn_module_stack", {"": ("", "forward")}).values()][-1]
    name, kind = path.removeprefix("module").lstrip("."), str(kind).rpartition(".")[2]
    return f"its layer {name} (a {kind})" if name else "its own forward"


def _decompositions() -> Any:
    """Into torch's core operators, but for those that we read as they are."""
    table = torch.export.default_decompositions()
    for function in [*table.keys()]:
        if function.overloadpacket.__name__ in KEPT_WHOLE:
            table.pop(function)
    return table


class _Modernised(TorchFunctionMode):
    """Ways to make a mask, rewritten: alpha dropout, older code's `new().resize_()`, and zeros."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return arguments[0].detach()
        if function is torch.Tensor.new and all(isinstance(n, int) for n in arguments[1:]):
            return arguments[0].new_empty(arguments[1:] or 0)
        if function is torch.Tensor.resize_ and not arguments[0].numel():
            return arguments[0].new_empty(*arguments[1:])
        if function is torch.zeros_like and arguments and {*(keywords or {})} <= {"dtype"}:
            # torch 2.6 cannot export a later change to it in place, as in an attention mask.
            like = arguments[0]
            return torch.zeros(like.shape, **{"dtype": like.dtype, **(keywords or {})})
        if function in MASK_AXES and keywords["training"] and 0 < keywords["p"] < 1:
            return _alpha_dropout(arguments[0], keywords["p"], MASK_AXES[function])
        return function(*arguments, **(keywords or {}))


def _alpha_dropout(x: torch.Tensor, p: float, axes: int | None) -> torch.Tensor:
    """Its mean is not x, which it gives at prediction. There a graph's mask is 1, and this is x."""
    keep, shape = 1 - p, [*x.shape[:axes], *[1] * (x.ndim - len(x.shape[:axes]))]
    mask = x.new_empty(shape).bernoulli_(keep) / keep
    square = mask * mask
    at_prediction = (mask / keep - square) / (1 / keep - 1)
    dropped = ((x + ALPHA) * mask * keep - ALPHA * keep) / math.sqrt(keep * (1 + p * ALPHA**2))
    return dropped + at_prediction * (x - dropped)


@contextmanager
def _without_shortcuts() -> Iterator[None]:
    """Two things that only save time, and stop an export."""
    with ExitStack() as scope:
        for name in ("__enter__", "__exit__"):
            scope.enter_context(mock.patch.object(torch.inference_mode, name, return_value=None))
        # An encoder reads its mask's values to learn if it is causal, unless it is told.
        own = torch.nn.modules.transformer, "_detect_is_causal_mask"
        scope.enter_context(
            mock.patch.object(*own, lambda _, told=None, *__: bool(told), create=True)
        )
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """torch prints pages about a trace that fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
