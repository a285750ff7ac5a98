"""Convolutions and pooling, which turn an image into the inputs of the dense layers."""

import math
from dataclasses import dataclass
from typing import Literal

from ppl_compare.errors import InputError, require_count, require_flag, unknown
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.networks.base import Image

POOLINGS = ("max", "average")


@dataclass(frozen=True)
class Conv:
    """A square convolution, then the model's activation, then pooling over squares of `pool`."""

    channels: int = 0
    kernel: int = 0
    pool: int = 1
    pooling: Literal["max", "average"] = "max"
    stride: int = 1
    padding: int = 0
    activate: bool = True

    def __post_init__(self) -> None:
        for name in ("channels", "kernel", "pool", "stride", "padding"):
            count = require_count(f"A conv's {name}", getattr(self, name), int(name != "padding"))
            object.__setattr__(self, name, count)
        require_flag("activate", self.activate)
        if self.pooling not in POOLINGS:
            raise unknown("pooling", self.pooling, POOLINGS)

    def convolved(self, image: Image) -> Image:
        height, width = ((n + 2 * self.padding - self.kernel) // self.stride + 1 for n in image[1:])
        return self.channels, height, width

    def output(self, image: Image) -> Image:
        channels, height, width = self.convolved(image)
        if min(height, width) < self.pool:
            raise InputError(
                f"An image of {image[1]} × {image[2]} is too small for a kernel of {self.kernel} "
                f"and a pool of {self.pool}; use smaller ones, padding, or fewer convolutions."
            )
        return channels, height // self.pool, width // self.pool

    def __call__(
        self, xp: Namespace, activation: str, h: Array, w: Array, b: Array | None
    ) -> Array:
        """h is (..., row, channel, height, width), and w (..., channel × kernel², channels)."""
        h = xp.convolve(h, w, self.kernel, self.stride, self.padding)
        # A maximum commutes with a bias and a rising activation, and leaves them less to do.
        early = self.pooling == "max" and activation != "gelu"
        h = self._pooled(xp, h) if early else h
        h = h if b is None else h + b[..., None, :, None, None]
        h = getattr(xp, activation)(h) if self.activate else h
        return h if early else self._pooled(xp, h)

    def _pooled(self, xp: Namespace, h: Array) -> Array:
        if (size := self.pool) == 1:
            return h
        height, width = h.shape[-2] // size, h.shape[-1] // size
        h = h[..., : height * size, : width * size]
        if self.pooling == "max":
            return xp.max_pool(h, size)
        return h.reshape((*h.shape[:-2], height, size, width, size)).mean((-3, -1))


def image_of(stated: Image | None, own: Image | None, columns: int) -> Image:
    """As the model states it, or as the data came; or else one square channel."""
    image = stated or own or (1, math.isqrt(columns), math.isqrt(columns))
    if math.prod(image) != columns or (own and own != image):
        raise InputError(
            f"The inputs, of {' × '.join(map(str, own or [columns]))} values, are no images of "
            f"{' × '.join(map(str, image))}; give the model image = [channels, height, width]."
        )
    return image
