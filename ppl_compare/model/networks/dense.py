"""A tuned path: dense layers over many draws, in NumPy, in pieces that fit the processor's cache.

The tests hold it equal to `Layers.apply`.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import BLOCK_VALUES, Masks, Weights

IN_PLACE = dataclasses.replace(
    NUMPY, relu=lambda a: a.clip(0, np.inf, out=a), tanh=lambda a: np.tanh(a, out=a)
)


class DenseBlocks:
    """Its arguments are as for `Network.blocks`."""

    def __init__(
        self, widths: Sequence[int], activation: str, weights: Weights, masks: Masks, draws: int
    ) -> None:
        self.activate, self.draws = getattr(IN_PLACE, activation), draws
        self.layers = []  # each (draw or 1, fan_out, fan_in + 1), with the bias last
        for layer in range(len(widths) - 1):
            w = weights[f"w{layer}"]
            b = weights[f"b{layer}"][:, None] if f"b{layer}" in weights else np.zeros_like(w[:, :1])
            count = 1 if all((part == part[0]).all() for part in (b, w)) else draws
            self.layers.append(np.ascontiguousarray(np.concatenate([w[:count], b[:count]], 1).mT))
        self.masks = [  # no bias is dropped
            None if mask is None else np.pad(mask, [(0, 0), (0, 1)], constant_values=1)[:, None]
            for mask in masks or [None] * len(self.layers)
        ]
        # What no draw changes, such as a layer that dropout spares, is computed once.
        varies = [len(w) > 1 or m is not None for w, m in zip(self.layers, self.masks, strict=True)]
        self.shared = [*varies, True].index(True)

    def __call__(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        start = np.ones((1, x.shape[1] + 1, len(x)))
        start[0, :-1] = x.T
        for index, layer in enumerate(self.layers[: self.shared]):
            start = self._through(index, slice(1), start, np.empty((1, layer.shape[1], len(x))))
        if not (own := self.layers[self.shared :]):
            yield slice(None), start.mT
            return
        largest = max(max(len(x) * layer.shape[1], layer[0].size // 8) for layer in own)
        count = min(self.draws, max(1, BLOCK_VALUES // largest))
        # Fresh memory for each product would cost several times the product itself.
        room = [np.empty((count, layer.shape[1], len(x))) for layer in own]
        for first in range(0, self.draws, count):
            h, some = start, slice(first, min(first + count, self.draws))
            for index, out in enumerate(room, self.shared):
                h = self._through(index, some, h, out[: some.stop - first])
            yield some, h.mT

    def _through(self, index: int, some: slice, x: np.ndarray, h: np.ndarray) -> np.ndarray:
        """One layer, from x into h (draw, unit, row). The first one's x ends in a row of ones."""
        layer, mask = self.layers[index], self.masks[index]
        layer = layer[some] if len(layer) > 1 else layer
        if mask is not None:
            layer = layer * mask[some]
        w = layer[..., : x.shape[1]].astype(float)
        if len(x) == 1:  # inputs that all draws share make one large product, not many small ones
            np.matmul(w.reshape(-1, x.shape[1]), x[0], out=h.reshape(-1, x.shape[2]))
        else:
            np.matmul(w, x, out=h)
        if index:
            h += layer[..., -1:]
        return self.activate(h) if index < len(self.layers) - 1 else h
