"""A fit's own random numbers. torch's global generator is shared with every other thread."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch

Sampler = Callable[..., torch.Tensor]  # such as torch.rand
Source = Callable[[Sampler, Any], torch.Tensor]  # from a sampler and a size to its numbers

_source: ContextVar[Source] = ContextVar("source", default=lambda sampler, size: sampler(size))


def draw(sampler: Sampler, size: Any) -> torch.Tensor:
    """`sampler(size)`, from the source in use."""
    return _source.get()(sampler, size)


def seeded(seed: int) -> AbstractContextManager[None]:
    """Draw from a new generator on the default device."""
    device = torch.empty(0).device
    generator = torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
    return drawing_from(lambda sampler, size: sampler(size, generator=generator))


@contextmanager
def drawing_from(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
