"""f for many draws at many rows, in NumPy, on all cores."""

from typing import Self

import numpy as np

from ppl_compare.data.encoding import Encoding
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Masks, Weights
from ppl_compare.parallel import thread_map


def mask_name(site: int) -> str:
    """Among draws of the weights, a mask that cannot be folded into them."""
    return f"mask{site}"


class Evaluator:
    """`weights`, `masks` and `draws` are as for `Network.blocks`.

    With a `mode`, the network is linearised around it, and `weights` are those that vary.
    f is in the user's units if an encoding is given, and otherwise in the network's.
    """

    def __init__(
        self,
        bound: BoundModel,
        weights: Weights,
        masks: Masks,
        draws: int,
        units: Encoding | None = None,
        mode: Weights | None = None,
    ) -> None:
        self.bound, self.draws = bound, draws
        self.weights, self.masks, self.mode = weights, masks, mode
        self.units = units and bound.likelihood.f_units(units.units)
        if mode is None:
            self.blocks = bound.network.blocks(weights, masks, draws)
        else:
            self.blocks = bound.network.tangent_blocks(mode, weights, draws)

    @classmethod
    def of(
        cls,
        bound: BoundModel,
        draws: Weights,
        units: Encoding | None = None,
        mode: Weights | None = None,
    ) -> Self:
        """For draws of the weights, each (chain, draw, ...)."""
        flat = {
            name: values.reshape(-1, *values.shape[2:])
            for name, values in draws.items()
            if name in bound.network.parameters
        }
        count = len(next(iter(flat.values())))
        masks = [draws.get(mask_name(site)) for site in range(len(bound.network.sites))]
        kept = [None if mask is None else mask.reshape(count, -1) for mask in masks]
        masked = any(mask is not None for mask in kept)
        return cls(bound, flat, kept if masked else (), count, units, mode)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(draw, row, output), in double precision."""
        f = self._room(x)
        thread_map(lambda rows: self._fill(x[rows], f[:, rows]), self._tiles(x))
        return f

    def serial(self, x: np.ndarray) -> np.ndarray:
        """The same, on the calling thread."""
        f = self._room(x)
        for rows in self._tiles(x):
            self._fill(x[rows], f[:, rows])
        return f

    def _room(self, x: np.ndarray) -> np.ndarray:
        return np.empty((self.draws, len(x), self.bound.likelihood.functions))

    def _tiles(self, x: np.ndarray) -> list[slice]:
        size = self.bound.network.tile_rows
        return [slice(start, start + size) for start in range(0, len(x), size)]

    def _fill(self, x: np.ndarray, f: np.ndarray) -> None:
        for draws, outputs in self.blocks(x):
            block = self.bound.likelihood.to_f(NUMPY, outputs)
            if self.units:  # in place, while the block is in the processor's cache
                block *= self.units.sd
                block += self.units.mean
            f[draws] = block
