"""The array namespace in torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from ppl_compare.model.namespace import Namespace, scan_by_loop


def tensor(values: object) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


def array(values: torch.Tensor) -> np.ndarray:
    return values.numpy(force=True)


@contextmanager
def without_autocast_or_inference_mode() -> Iterator[None]:
    with ExitStack() as scope:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            scope.enter_context(torch.autocast(device, enabled=False))
        scope.enter_context(torch.inference_mode(False))
        yield


def _convolve(
    h: torch.Tensor, w: torch.Tensor, kernel: int, stride: int, padding: int
) -> torch.Tensor:
    lead = torch.broadcast_shapes(h.shape[:-4], w.shape[:-2])
    images = h.expand(*lead, *h.shape[-4:]).reshape(-1, *h.shape[-4:])
    filters = w.mT.expand(*lead, -1, -1).reshape(-1, w.shape[-1], h.shape[-3], kernel, kernel)
    pairs = zip(images, filters, strict=True)
    sums = torch.stack([torch.conv2d(*pair, None, stride, padding) for pair in pairs])
    return sums.view(*lead, *sums.shape[1:])


def _max_pool(h: torch.Tensor, size: int) -> torch.Tensor:
    pooled = torch.nn.functional.max_pool2d(h.flatten(0, -4), size)
    return pooled.unflatten(0, h.shape[:-3])


def _convolution(h: torch.Tensor, w: torch.Tensor, *settings: Any) -> torch.Tensor:
    convolve, count = getattr(torch, f"conv{h.ndim - 3}d"), max(len(h), len(w))
    if len(w) == 1:
        return convolve(h.flatten(0, 1), w[0], None, *settings).unflatten(0, h.shape[:2])
    return torch.stack([convolve(h[i % len(h)], w[i], None, *settings) for i in range(count)])


TORCH = Namespace(
    asarray=tensor,
    exp=torch.exp,
    expm1=torch.expm1,
    log=torch.log,
    log1p=torch.log1p,
    lgamma=torch.lgamma,
    where=torch.where,
    # Classes are moved off the last axis, where torch is slow on so few.
    log_softmax=lambda a: torch.log_softmax(a.mT, dim=-2).mT,
    concatenate=lambda parts: torch.cat(parts, -1),
    rsqrt=torch.rsqrt,
    softplus=torch.nn.functional.softplus,
    relu=torch.relu,
    tanh=torch.tanh,
    sigmoid=torch.sigmoid,
    gelu=torch.nn.functional.gelu,
    convolve=_convolve,
    max_pool=_max_pool,
    library=torch,
    like=lambda values, other: torch.as_tensor(values, dtype=other.dtype, device=other.device),
    whole=torch.Tensor.long,
    erf=torch.erf,
    permute=torch.permute,
    convolution=_convolution,
    scan=partial(scan_by_loop, torch.stack),
)
