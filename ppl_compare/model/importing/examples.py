"""Rows to trace a module on: the user's, or made up for an `nn.Sequential`."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from ppl_compare.errors import InputError

PLAIN = (
    nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout, nn.Flatten,
    nn.Identity, nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.Softmax, nn.LogSoftmax,
)  # fmt: skip
LARGEST_SIDE = 1_024


def as_rows(example: Any) -> torch.Tensor:
    if isinstance(example, tuple | dict):
        raise InputError(
            "example must be one array of rows; wrap a module that takes several in one that "
            "slices them from a single tensor."
        )
    try:
        rows = torch.as_tensor(example if torch.is_tensor(example) else np.array(example))
    except (TypeError, ValueError) as error:
        raise InputError(f"example must hold numbers, such as x[:2]: {error}") from None
    if rows.ndim < 1 or not rows.numel():
        raise InputError("example must hold at least one row, as x[:2] does.")
    return rows


def is_sequential(module: Any) -> bool:
    """Whether it holds only stock layers that `Layers` has too, the first perhaps an Unflatten."""
    if not isinstance(module, nn.Module) or any(map(_is_altered, module.modules())):
        return False
    first, *others = [*map(type, _layers(module))] or [object]
    return first in (*PLAIN, nn.Unflatten) and {*others} <= {*PLAIN}


def made_up(module: Any, image: Any) -> tuple[np.ndarray, bool]:
    """Rows that it takes, and whether they are images of a size that is only one of several."""
    layers = _layers(module) if is_sequential(module) else []
    sized: list[Any] = [
        each for each in layers if isinstance(each, nn.Linear | nn.Conv2d | nn.Unflatten)
    ]
    if not sized or type(sized[-1]) is not nn.Linear:
        raise InputError(
            f"The {type(module).__name__} is no nn.Sequential of plain layers; give example=x[:2]."
        )
    first = sized[0]
    if isinstance(first, nn.Conv2d):
        shape = image or (first.in_channels, *_sides(layers))
    else:
        shape = [getattr(first, "in_features", 0) or math.prod(first.unflattened_size)]
    rows = np.random.default_rng(0).normal(size=(2, *shape))
    return rows, isinstance(first, nn.Conv2d) and not image


def _is_altered(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks or layer._forward_pre_hooks
    return bool(hooks or "forward" in vars(layer) or getattr(layer, "ceil_mode", False))


def _layers(module: nn.Module) -> list[Any]:
    if type(module) is not nn.Sequential:
        return [module]
    return [layer for each in module for layer in _layers(each)]


def _sides(layers: list[Any]) -> list[int]:
    """The squarest and then the largest image that leaves the first Linear its inputs."""
    left, channels = np.arange(LARGEST_SIDE + 1), 1  # of a side of each length
    for layer in layers:
        if isinstance(layer, nn.Linear):
            break
        channels = getattr(layer, "out_channels", channels)
        if hasattr(layer, "kernel_size") and layer.padding != "same":
            padding = 0 if layer.padding == "valid" else np.max(layer.padding)
            steps = (left + 2 * padding - np.max(layer.kernel_size)) // np.max(layer.stride)
            left = np.where(left > 0, steps + 1, 0).clip(0)
    fitting = np.argwhere(channels * np.outer(left, left) == layer.in_features).tolist()
    if not fitting:
        raise InputError("The size of the network's images is unknown; give example=x[:2].")
    return min(fitting, key=lambda sides: (abs(sides[0] - sides[1]), -sides[0]))
