"""The check of a graph against the module that it was traced from."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ppl_compare.model.importing.masking import Masking
from ppl_compare.model.importing.runner import Runner
from ppl_compare.model.importing.tracing import Trace, UntraceableError
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.torch_namespace import TORCH, array, tensor

TOLERANCE = 1e-4  # of the size of an output, beside which single precision's rounding is small
DRAWS, ROWS = 4, 4  # of random masks, and the rows that share them
FIXED = (0.5, 0.0)  # each mask at its likelier value, and at 1
MOST_WORK = 2e9  # multiplications, for the rows that are checked under fixed masks


def require_agreement(runner: Runner, trace: Trace, x: np.ndarray, everywhere: bool) -> None:
    """On the rows x, under the module's own masks: in NumPy, and `everywhere` in torch and JAX."""
    graph, draws = trace.graph(trace.builder.concatenate(trace.heads, 0), runner)
    positions = [i for i, each in enumerate(trace.builder.draws) if any(each is d for d in draws)]

    def run(rows: np.ndarray, masking: Masking) -> np.ndarray:
        return np.hstack(runner.heads(rows, masking))

    def refusal(fault: str) -> UntraceableError:
        return UntraceableError(f"The {runner.name} cannot be traced: {fault}.")

    rows, wanted, drawn = x[:: -(-len(x) // ROWS)], [], []
    first = np.tile(x[0], (trace.copies, 1))
    run(first, masking := Masking())
    if len(used := [*range(len(masking.drawn))]) > len(trace.builder.draws):
        # A trace leaves out the masks that no head needs.
        used = [
            i
            for i in used
            if any(
                (run(first, Masking(fixed=at, spoiled=i)) != run(first, Masking(fixed=at))).any()
                for at in FIXED
            )
        ]
    if [masking.drawn[i].size for i in used] != [np.prod(d.shape) for d in trace.builder.draws]:
        raise refusal("it draws other random numbers than its trace does")
    weights = {name: trace.weights[name] for name in graph.parameters}

    def require(library: str, rows: np.ndarray, wanted: list, drawn: list) -> None:
        own = ([each[used[position]].ravel() for each in drawn] for position in positions)
        masks = [
            ((draw.read(np.array(numbers)) == draw.kept) / draw.keep)[:, None].astype(np.float32)
            for draw, numbers in zip(draws, own, strict=True)
        ]
        with torch.no_grad(), torch.autocast("cpu", enabled=False), np.errstate(all="ignore"):
            found = LIBRARIES[library](graph, weights, rows.astype(np.float32), masks)
        tolerance = max(TOLERANCE, 16 * torch.finfo(runner.caller.dtype).eps)
        if not _close(found, np.array(wanted), tolerance):
            gap = np.abs(found - wanted).max()
            raise refusal(f"under {library}, its graph differs from it by {gap:.2g}")

    for seed in range(DRAWS):
        masking = Masking(seed=seed)  # it starts afresh with each row
        wanted.append([run(np.tile(row, (trace.copies, 1)), masking)[0] for row in rows])
        drawn.append(masking.drawn)
    for library in [*LIBRARIES][: None if everywhere else 1]:
        require(library, rows, wanted, drawn)
    # An input that only some rows have, such as padding, may be what a graph gets wrong.
    many = x[:: int(np.ceil(len(x) * graph.row_cost / MOST_WORK)) or 1]
    many = np.resize(many, (max(len(many), trace.copies), x.shape[1]))
    for at in FIXED:
        run(first, masking := Masking(fixed=at))
        require("NumPy", many, [run(many, Masking(fixed=at))], [masking.drawn])


def _close(found: np.ndarray, wanted: np.ndarray, tolerance: float) -> bool:
    size = np.abs(wanted).reshape(-1, wanted.shape[-1]).max(axis=0) + np.abs(wanted).max() / 10
    return bool((np.abs(found - wanted) <= tolerance * size + 1e-7).all())


def _in_torch(graph: Graph, weights: dict, x: np.ndarray, masks: list) -> np.ndarray:
    own = {name: tensor(values) for name, values in weights.items()}
    return array(graph.apply(TORCH, own, tensor(x), [*map(torch.as_tensor, masks)]))


def _in_jax(graph: Graph, *arguments: Any) -> np.ndarray:
    # Or JAX would take most of a GPU's memory as it starts, though it runs on the CPU here.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from ppl_compare.model.jax_namespace import JAX

    with (
        jax.default_device(jax.devices("cpu")[0]),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
    ):
        return np.asarray(jax.jit(partial(graph.apply, JAX))(*arguments))


LIBRARIES: dict[str, Callable[..., np.ndarray]] = {
    "NumPy": lambda graph, *arguments: graph.apply(NUMPY, *arguments),
    "torch": _in_torch,
    "compiled JAX": _in_jax,
}
