"""The changes to a network's weights that keep its function."""

from dataclasses import dataclass

import numpy as np

from ppl_compare.checks.mixture.family import Draws
from ppl_compare.model.networks.layers import Layers


@dataclass(frozen=True)
class Symmetry:
    """What hidden units may do besides changing places."""

    flips: bool  # tanh(−a) = −tanh(a)
    shifts: bool  # sigmoid(−a) = 1 − sigmoid(a), so a flip moves the next biases too
    rescales: bool  # relu(c a) = c relu(a), for c > 0

    @classmethod
    def of(cls, network: Layers) -> "Symmetry":
        shifts = network.activation == "sigmoid" and network.bias
        return cls(network.activation == "tanh" or shifts, shifts, network.activation == "relu")

    def apply(
        self, draws: Draws, hidden: int, factor: np.ndarray, order: np.ndarray | None = None
    ) -> Draws:
        """Put unit `order[draw, j]` of a hidden layer in place j, and scale its input by `factor`.

        The first hidden layer is number 0. `factor` is (draw, unit), or (1, unit) for all draws.
        """
        into, out = draws[hidden], draws[hidden + 1].copy()
        units = into.shape[2]
        if order is not None:
            into = np.take_along_axis(into, order[:, None, :], axis=2)
            out[:, :units] = np.take_along_axis(out, order[:, :, None], axis=1)
        if self.shifts:
            out[:, -1] += (out[:, :units] * (factor < 0)[..., None]).sum(axis=1)
        out[:, :units] /= factor[..., None]
        return [*draws[:hidden], into * factor[:, None, :], out, *draws[hidden + 2 :]]
