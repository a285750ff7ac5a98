"""The check of a graph against the module that it was traced from."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ppl_compare.model.importing.borrowed import Borrowed
from ppl_compare.model.importing.masking import Masking
from ppl_compare.model.importing.tracing import Trace, UntraceableError
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.priors import Prior
from ppl_compare.model.torch_namespace import TORCH, array, tensor

TOLERANCE = 1e-4  # of the size of an output, beside which single precision's rounding is small
ROUNDS = 2  # of masks, for each row


def require_agreement(borrowed: Borrowed, trace: Trace, x: np.ndarray, everywhere: bool) -> None:
    """On the rows x, under the module's own masks: in NumPy, and `everywhere` in torch and JAX."""
    output = trace.builder.concatenate(trace.heads, 0)
    settings, draws = trace.finished(output)
    graph = Graph.build(
        settings | {"input_shape": borrowed.shape}, x.shape[1], output.shape[0], Prior(), None
    )
    positions = [i for i, each in enumerate(trace.builder.draws) if any(each is d for d in draws)]

    def run(rows: np.ndarray, masking: Masking) -> np.ndarray:
        return np.hstack(borrowed.heads(rows, masking))

    def refusal(fault: str) -> UntraceableError:
        return UntraceableError(f"The {borrowed.name} cannot be traced: {fault}.")

    if borrowed.foreign:
        raise refusal("it draws random numbers from NumPy or Python, and not from torch")
    alone = [run(np.tile(row, (trace.copies, 1)), Masking(fixed=True))[0] for row in x]
    if not _close(run(x, Masking(fixed=True)), np.array(alone)):
        raise refusal("its output for a row depends on the other rows, or on chance besides its masks")
    rows, wanted, drawn = np.tile(x, (ROUNDS, 1)).astype(np.float32), [], []
    for seed, row in enumerate(rows):
        wanted.append(run(np.tile(row, (trace.copies, 1)), masking := Masking(seed=seed))[0])
        if [each.size for each in masking.drawn] != [np.prod(d.shape) for d in trace.builder.draws]:
            raise refusal("it draws other random numbers than its trace does")
        drawn.append([masking.drawn[position].ravel() for position in positions])
    masks = [
        ((draw.read(np.array(numbers)) == draw.kept) / draw.keep).astype(np.float32)
        for draw, numbers in zip(draws, zip(*drawn, strict=True), strict=True)
    ]
    weights = {name: trace.weights[name] for name in graph.parameters}
    for library, apply in [*LIBRARIES.items()][: None if everywhere else 1]:
        with borrowed.running(), np.errstate(all="ignore"):
            found = apply(graph, weights, rows, masks)
        if not _close(found, np.array(wanted)):
            gap = np.abs(found - wanted).max()
            raise refusal(f"under {library}, its graph differs from it by {gap:.2g}")


def _close(found: np.ndarray, wanted: np.ndarray) -> bool:
    size = np.abs(wanted).max(axis=0) + np.abs(wanted).max() / 10
    return bool((np.abs(found - wanted) <= TOLERANCE * size + 1e-7).all())


def _in_torch(graph: Graph, weights: dict, x: np.ndarray, masks: list) -> np.ndarray:
    own = {name: tensor(values) for name, values in weights.items()}
    return array(graph.apply(TORCH, own, tensor(x), [*map(torch.as_tensor, masks)]))


def _in_jax(graph: Graph, *arguments: Any) -> np.ndarray:
    import jax

    from ppl_compare.model.jax_namespace import JAX

    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        return np.asarray(jax.jit(partial(graph.apply, JAX))(*arguments))


LIBRARIES: dict[str, Callable[..., np.ndarray]] = {
    "NumPy": lambda graph, *arguments: graph.apply(NUMPY, *arguments),
    "torch": _in_torch,
    "compiled JAX": _in_jax,
}
