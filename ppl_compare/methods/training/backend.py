"""The model's namespace in torch, and a scope that keeps a fit apart from its caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ppl_compare.model.namespace import Namespace
from ppl_compare.model.network import Network

THREADS_PAY_FROM = 20_000  # parameters; below this, waking a second thread costs what it saves


def tensor(values: object) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


TORCH = Namespace(
    asarray=tensor,
    exp=torch.exp,
    log=torch.log,
    # Classes are moved off the last axis, where torch is slow on so few.
    log_softmax=lambda a: torch.log_softmax(a.mT, dim=-2).mT,
    relu=torch.relu,
    tanh=torch.tanh,
    sigmoid=torch.sigmoid,
    gelu=torch.nn.functional.gelu,
)


@contextmanager
def isolated(network: Network, seed: int) -> Iterator[None]:
    """Seed torch, and give the caller's random state and settings back afterwards."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        if network.size < THREADS_PAY_FROM:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_default_dtype(dtype)
