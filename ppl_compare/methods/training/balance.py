"""The best scale for each ReLU, in closed form.

Multiplying a ReLU's incoming weights by c, and dividing its outgoing ones by c, leaves f as it was.
So only the prior pulls along that path, and with many rows the noise of a batch drowns its pull.
"""

import torch

from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.layers import Layers

SHARE = 0.1  # of the way that one move goes; whole jumps lead to worse optima
TINY = 1e-12  # nats; keeps the scale of a dead unit finite


def rescaling(
    network: Network, penalty: torch.Tensor, with_entropy: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """A move towards the best scales, as a factor for each entry of u (replica, size); and the
    nats that the whole way would save each replica.

    `penalty` is each entry's term in the objective, which grows as the square of its factor.
    `with_entropy`, a guide's sd is scaled too, which saves the logarithm of the factor.
    """
    factors = torch.ones_like(penalty)
    rectifies = type(network) is Layers and network.activation == "relu"
    for layer in range(len(network.sites) - 1 if rectifies else 0):
        now = penalty * factors.square()
        (into, out), (into_by, out_by) = (_sides(network, layer, each) for each in (now, factors))
        a, b = into.sum(1) + TINY, out.sum(2) + TINY
        # The least of a c² + b / c² − surplus log c.
        surplus = (into.shape[1] - out.shape[2]) * with_entropy
        root = (surplus**2 + 16 * a * b).sqrt() + abs(surplus)
        c = (root / (4 * a) if surplus >= 0 else 4 * b / root).sqrt()
        into_by *= c[:, None]
        out_by /= c[:, :, None]
    saved = penalty * (1 - factors.square()) + with_entropy * factors.log()
    return factors**SHARE, saved.sum(-1)


def _sides(network: Network, layer: int, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Views (replica, input or bias, unit) and (replica, unit, output) of a hidden layer."""
    into, out = (network.parameters[f"w{each}"] for each in (layer, layer + 1))
    return (
        rows[:, into.start : out.start].unflatten(1, (-1, into.shape[1])),
        rows[:, out.span].unflatten(1, out.shape),
    )
