"""A scope that keeps a fit in torch apart from its caller's settings and random numbers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

from ppl_compare import parallel
from ppl_compare.methods.devices import Device
from ppl_compare.model.networks.base import Network
from ppl_compare.model.torch_namespace import without_autocast_or_inference_mode

THREADS_PAY_FROM = 20_000  # parameters; below this, waking a second thread costs what it saves
MOST_THREADS = 8

# A fit has its own, for torch's global generator is shared with every other thread.
_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


def draw(sampler: Callable[..., torch.Tensor], size: Any) -> torch.Tensor:
    """From the generator in use. The `sampler` is one of torch's, such as `torch.rand`."""
    return sampler(size, generator=_generator.get())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """`draw` from a new generator on the default device."""
    device = _default_device()
    generator = torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
    token = _generator.set(generator)
    try:
        yield
    finally:
        _generator.reset(token)


def torch_device(device: Device) -> torch.device:
    if device.kind == "cuda":
        if not (torch.cuda.is_available() and device.index < torch.cuda.device_count()):
            raise device.missing("torch", "a CUDA build of torch")
        torch.cuda.init()
    return torch.device(str(device))


def _default_device() -> torch.device:
    """Before 2.8, torch.get_default_device overlooks a `with device` block."""
    return torch.empty(0).device


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Idle units decay to subnormal numbers, on which some processors are slow: make them zero.

    The setting belongs to a thread, and torch's other threads would inherit it for good.
    """
    if torch.get_num_threads() > 1 or sys.float_info.min / 2 == 0:
        yield
        return
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def repeatable_in_full_precision(device: str) -> Iterator[None]:
    """torch may otherwise round products to 8 or 10 bits, and a GPU sum them in no fixed order."""
    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    kernels: dict[str, Any] = {"cuda": (cuda, cudnn), "cpu": (mkldnn, mkldnn)}
    products, convolutions = kernels.get(device, kernels["cpu"])
    with ExitStack() as undo:
        wanted: list[tuple[object, str, object]] = [(mkldnn, "enabled", True)]
        if hasattr(cudnn, "conv"):  # from torch 2.9
            wanted += [
                (of, "fp32_precision", "ieee") for of in (products.matmul, convolutions.conv)
            ]
        else:
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
            wanted += [(cudnn, "allow_tf32", False)]
        if device == "cuda":
            wanted += [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
        for owner, name, value in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def isolated(network: Network, seed: int, device: str) -> Iterator[None]:
    """Make tensors on `device`, seeded, under torch's own defaults; then restore the caller's."""
    wanted = torch_device(Device.parse(device))
    with ExitStack() as scope:
        scope.enter_context(usual_execution(network))
        scope.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # Changing the default slows every call into torch, so it is done only where it is needed.
        scope.enter_context(nullcontext() if wanted == _default_device() else wanted)
        scope.enter_context(repeatable_in_full_precision(wanted.type))
        scope.enter_context(torch.no_grad())
        scope.enter_context(torch.autograd.set_detect_anomaly(False))
        scope.enter_context(seeded(seed))
        yield


@contextmanager
def usual_execution(network: Network) -> Iterator[None]:
    """No autocast or inference mode; and our own number of threads, on which rounding depends."""
    threaded = network.size >= THREADS_PAY_FROM and not parallel.shared.get()
    with ExitStack() as scope:
        scope.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(min(parallel.cores(), MOST_THREADS) if threaded else 1)
        scope.enter_context(without_autocast_or_inference_mode())
        yield
