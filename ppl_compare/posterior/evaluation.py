"""The forward pass over many draws, in pieces that fit the processor's cache."""

import numpy as np

from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import Network, Weights
from ppl_compare.parallel import thread_map

TILE_ROWS = 256
TILE_VALUES = 60_000


class Evaluator:
    """f for every draw of `weights`, whose arrays have the leading axes (chain, draw)."""

    def __init__(self, network: Network, weights: Weights) -> None:
        self.network = network
        self.draws = weights["w0"].shape[0] * weights["w0"].shape[1]
        self.weights = {}
        for name, row in network.parameters.items():
            if not row.positive:
                values = weights[name].reshape(self.draws, *row.shape)
                # What no draw changes, such as a layer that dropout spares, is computed once.
                self.weights[name] = values[:1] if (values == values[0]).all() else values

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(draw, row, output), in double precision and in the units that the network sees."""
        f = np.empty((self.draws, len(x), self.network.outputs))

        def fill(start: int) -> None:
            f[:, start : start + TILE_ROWS] = self.tile(x[start : start + TILE_ROWS])

        thread_map(fill, range(0, len(x), TILE_ROWS))
        return f

    def tile(self, x: np.ndarray) -> np.ndarray:
        """The same for a few rows, on the calling thread."""
        varying = [len(values) > 1 for values in self.weights.values()]
        widths = [
            values.shape[-1] for values, v in zip(self.weights.values(), varying, strict=True) if v
        ]
        largest = max(values[0].size for values in self.weights.values())
        count = max(1, TILE_VALUES // max(len(x) * max(widths, default=1), largest // 8))
        x, f = (
            np.asfortranarray(x, dtype=float),
            np.empty((self.draws, len(x), self.network.outputs)),
        )
        for start in range(0, self.draws, count):
            part = {
                name: (values[start : start + count] if len(values) > 1 else values).astype(float)
                for name, values in self.weights.items()
            }
            f[start : start + count] = self.network.forward(NUMPY, part, x)
        return f
