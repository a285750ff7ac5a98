"""The forward pass over many draws, in pieces that fit the processor's cache.

The tests hold it equal to `Network.forward`.
"""

import dataclasses
import math

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import Network, Weights
from ppl_compare.parallel import thread_map

TILE_ROWS = 512
TILE_VALUES = 160_000
IMAGE_ROWS, IMAGE_VALUES = 64, 400_000
IN_PLACE = dataclasses.replace(
    NUMPY, relu=lambda a: a.clip(0, np.inf, out=a), tanh=lambda a: np.tanh(a, out=a)
)


class Evaluator:
    """f for every draw of `weights`, whose arrays have the leading axes (chain, draw).

    It is in the user's units if an encoding is given, and otherwise in the network's.
    """

    def __init__(self, network: Network, weights: Weights, units: Encoding | None = None) -> None:
        self.network, self.units = network, units
        self.draws = weights["w0"].shape[0] * weights["w0"].shape[1]
        self.convolutions = {
            name: values.reshape(self.draws, *values.shape[2:])
            for name, values in weights.items()
            if name.startswith("conv")
        }
        if all((values == values[0]).all() for values in self.convolutions.values()):
            self.convolutions = {name: values[:1] for name, values in self.convolutions.items()}
        self.layers = []  # each (draw, fan_out, fan_in + 1), with the bias last
        for layer, width in enumerate(network.widths[1:]):
            w = weights[f"w{layer}"].reshape(self.draws, -1, width)
            b = weights[f"b{layer}"] if network.model.bias else np.zeros_like(w[:, 0])
            b = b.reshape(self.draws, 1, width)
            if layer == network.layers - 1:
                w, b = network.to_outputs(NUMPY, w), network.to_outputs(NUMPY, b)
            # What no draw changes, such as a layer that dropout spares, is computed once.
            count = 1 if all((part == part[0]).all() for part in (b, w)) else self.draws
            self.layers.append(np.ascontiguousarray(np.concatenate([w[:count], b[:count]], 1).mT))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(draw, row, output), in double precision."""
        f = np.empty((self.draws, len(x), self.network.outputs))
        size = IMAGE_ROWS if self.convolutions else TILE_ROWS
        tiles = [slice(start, start + size) for start in range(0, len(x), size)]
        thread_map(lambda rows: self.tile(x[rows], f[:, rows]), tiles)
        return f

    def tile(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The same for a few rows, on the calling thread."""
        f = np.empty((self.draws, len(x), self.network.outputs)) if out is None else out
        if not self.convolutions:
            return self._dense(x, f)
        network, sets = self.network, len(self.convolutions["conv0"])
        pixels = math.prod(network.model.conv[0].convolved(network.images[0]))
        for start in range(0, len(x), IMAGE_ROWS):
            rows = slice(start, start + IMAGE_ROWS)
            count = max(1, IMAGE_VALUES // (pixels * len(x[rows])))
            for first in range(0, sets, count):
                some = slice(first, first + count)
                own = {
                    name: values[some].astype(float) for name, values in self.convolutions.items()
                }
                h = network.convolved(NUMPY, own, x[rows])
                if sets == 1:
                    self._dense(h[0], f[:, rows])
                else:
                    f[some, rows] = self._each_its_own(h, some)
        return f

    def _each_its_own(self, inputs: np.ndarray, draws: slice) -> np.ndarray:
        """The dense layers, on inputs (draw, row, input) that differ between the draws."""
        h = np.concatenate([inputs.mT, np.ones((len(inputs), 1, inputs.shape[1]))], axis=1)
        for index, layer in enumerate(self.layers):
            part = layer[draws] if len(layer) > 1 else layer.repeat(len(h), axis=0)
            h = self._through(index, part, h, np.empty((len(h), layer.shape[1], h.shape[2])))
        return h.mT

    def _dense(self, x: np.ndarray, f: np.ndarray) -> np.ndarray:
        shared = next(
            (i for i, layer in enumerate(self.layers) if len(layer) > 1), len(self.layers)
        )
        start = np.ones((1, x.shape[1] + 1, len(x)))
        start[0, :-1] = x.T
        for index, layer in enumerate(self.layers[:shared]):
            start = self._through(index, layer, start, np.empty((1, layer.shape[1], len(x))))
        sizes = [max(len(x) * layer.shape[1], layer[0].size // 8) for layer in self.layers[shared:]]
        count = min(self.draws, max(1, TILE_VALUES // max(sizes, default=1)))
        # Fresh memory for each product would cost several times the product itself.
        room = [np.empty((count, layer.shape[1], len(x))) for layer in self.layers[shared:]]
        for first in range(0, self.draws, count):
            h, size = start, min(count, self.draws - first)
            for index, layer in enumerate(self.layers[shared:], shared):
                part = layer[first : first + size] if len(layer) > 1 else layer
                h = self._through(index, part, h, room[index - shared][:size])
            f[first : first + size] = h.mT
        return f

    def _through(self, index: int, layer: np.ndarray, x: np.ndarray, h: np.ndarray) -> np.ndarray:
        """One layer, from x into h (draw, unit, row). The first one's x ends in a row of ones."""
        w = layer[..., : x.shape[1]].astype(float)
        if len(x) == 1:  # inputs that all draws share make one large product, not many small ones
            np.matmul(w.reshape(-1, x.shape[1]), x[0], out=h.reshape(-1, x.shape[2]))
        else:
            np.matmul(w, x, out=h)
        if index:
            h += layer[..., -1:]
        if index < self.network.layers - 1:
            return getattr(IN_PLACE, self.network.model.activation)(h)
        if self.units:
            h *= np.array(self.units.y_sd)[:, None]
            h += np.array(self.units.y_mean)[:, None]
        return h
