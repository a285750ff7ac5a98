"""A gradient recorded once and then replayed, without Pyro, autograd or Python between its parts.

On a small network those take much of a step. The replay does the same operations on the same
random numbers, so a fit is the same to the last bit with it or without.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ppl_compare import progress
from ppl_compare.methods.randomness import Sampler, draw, drawing_from, seeded

Gradient = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def replayed(gradient: Gradient, plain_steps: int) -> Gradient:
    """For a `gradient(values, batch)` whose operations depend on the shapes of those two alone."""
    steps, by_shape = itertools.count(), dict[tuple[torch.Size, torch.Size], Gradient]()

    def either(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        if next(steps) < plain_steps:
            return gradient(values, batch)
        if (shapes := (values.shape, batch.shape)) not in by_shape:
            if (record := recorded(gradient, values, batch)) is None:
                progress.notice("The gradient cannot be replayed here, so steps take longer.")
            by_shape[shapes] = record or gradient
        return by_shape[shapes](values, batch)

    return either


def recorded(gradient: Gradient, values: torch.Tensor, batch: torch.Tensor) -> Gradient | None:
    """None unless a record made on other inputs is exact on these."""
    try:
        with seeded(0), warnings.catch_warnings(action="ignore"):
            replay = _record(gradient, values + 0.1, batch.roll(1))
        with seeded(1):
            found = replay(values, batch)
    except Exception:  # one of torch's two tracers is experimental, and the other deprecated
        return None
    with seeded(1):
        return replay if torch.equal(found, gradient(values, batch)) else None


def _record(gradient: Gradient, *example: torch.Tensor) -> Gradient:
    from torch.fx.experimental.proxy_tensor import make_fx  # takes seconds to load

    # The random numbers are arguments of the record, which can hold no generator.
    requests: list[tuple[Sampler, Any]] = []

    def noting(sampler: Sampler, size: Any) -> torch.Tensor:
        requests.append((sampler, size))
        return sampler(size, generator=torch.Generator(example[0].device))

    def given(values: torch.Tensor, batch: torch.Tensor, *numbers: torch.Tensor) -> torch.Tensor:
        queue = iter(numbers)
        with drawing_from(lambda sampler, size: next(queue)):
            return gradient(values, batch)

    with drawing_from(noting):
        gradient(*example)
    example += tuple(itertools.starmap(draw, requests))
    # Only make_fx can see through autograd, and only TorchScript replays without Python.
    module = make_fx(given)(*example)
    script = torch.jit.trace(module, example, check_trace=False)

    def replay(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        # Fused operations would round differently.
        with torch.jit.optimized_execution(False), torch.inference_mode():
            return script.forward(values, batch, *itertools.starmap(draw, requests))

    return replay
