"""Adam on a stack of replicas, and two remedies for the valleys along which it crawls.

Nearly equal inputs, and units that do nearly the same, make narrow valleys that lie across the
axes. Adam sizes each axis's step apart, so it crawls along them. SOAP (Vyas et al. 2025) runs it
on the principal axes of each weight matrix's gradients instead.

Multiplying a ReLU's incoming weights by c, and dividing its outgoing ones by c, leaves f as it was.
So only the prior pulls along that path, and with many rows the noise of a batch drowns its pull.
`rescaling` finds the best c in closed form.
"""

import math
from collections.abc import Iterator
from itertools import zip_longest

import torch

from ppl_compare.model.networks.base import Network
from ppl_compare.model.networks.layers import Layers

MOMENTUM, MEMORY = 0.9, 0.99  # Adam's β₁ and β₂
ROTATED_MOMENTUM = 0.97
REFRESH, NOTED = 100, 4  # steps between new axes, and between the gradients that they come from
LONGEST_ROTATED = 128  # side of a matrix; a longer one would cost more than the gradient
SHARE = 0.1  # of the way that one move goes; whole jumps lead to worse optima
TINY = 1e-12  # nats; keeps the scale of a dead unit finite


class Adam:
    """Kingma and Ba's rule. torch.optim takes 3 s to load, and a third of a small step."""

    def __init__(self, start: torch.Tensor) -> None:
        self.values, self.steps = start.clone(), 0
        self.mean, self.square = torch.zeros_like(start), torch.zeros_like(start)
        self.matrices: list[_Matrix] = []

    def rotate(self, network: Network) -> None:
        """From now on. A row of the values must begin with the network's u."""
        self.matrices = [_Matrix(self.values, *each) for each in _matrices(network)]

    def step(self, gradient: torch.Tensor, rate: float) -> None:
        self.steps += 1
        momentum, gradient = (
            (ROTATED_MOMENTUM, gradient.clone()) if self.matrices else (MOMENTUM, gradient)
        )
        for matrix in self.matrices:
            if self.steps % NOTED == 0:
                matrix.note(gradient)
            if self.steps % REFRESH == 0:
                matrix.refresh(self.mean, self.square)
            matrix.turn(gradient)
        self.mean.lerp_(gradient, 1 - momentum)
        self.square.lerp_(gradient * gradient, 1 - MEMORY)
        rate *= math.sqrt(1 - MEMORY**self.steps) / (1 - momentum**self.steps)
        move = self.mean / self.square.sqrt().clamp_min_(1e-8)
        for matrix in self.matrices:
            matrix.turn_back(move)
        self.values.add_(move, alpha=-rate)

    def select(self, replicas: torch.Tensor) -> None:
        self.values, self.mean, self.square = (
            rows[replicas] for rows in (self.values, self.mean, self.square)
        )
        for matrix in self.matrices:
            matrix.select(replicas)

    def put_back(self, replicas: torch.Tensor, values: torch.Tensor) -> None:
        """Let replicas that have blown up go on from `values`."""
        self.values = torch.where(replicas[:, None], values, self.values)
        self.mean.masked_fill_(replicas[:, None], 0)
        self.square.masked_fill_(replicas[:, None], 1)


class _Matrix:
    """The axes of one weight matrix, in each replica. Side 0 is its rows, and 1 its columns."""

    def __init__(self, like: torch.Tensor, start: int, rows: int, columns: int) -> None:
        self.span, self.shape = slice(start, start + rows * columns), (-1, rows, columns)
        self.axes = {
            side: torch.eye(length).repeat(len(like), 1, 1)
            for side, length in enumerate((rows, columns))
            if 1 < length <= LONGEST_ROTATED
        }
        self.moments = {side: torch.zeros_like(axes) for side, axes in self.axes.items()}

    def note(self, gradient: torch.Tensor) -> None:
        own = self._of(gradient)
        for side, moment in self.moments.items():
            moment.baddbmm_(*((own.mT, own) if side else (own, own.mT)), beta=MEMORY**NOTED)

    def refresh(self, mean: torch.Tensor, square: torch.Tensor) -> None:
        """Adam's moments are carried over to the new axes."""
        changes = {}
        for side, moment in self.moments.items():
            found = torch.linalg.eigh(moment.nan_to_num_(0, 0, 0).double())[1].float()
            changes[side], self.axes[side] = self.axes[side].mT @ found, found
        self._multiply(mean, changes)
        self._multiply(square, {side: change.square() for side, change in changes.items()})

    def turn(self, rows: torch.Tensor) -> None:
        self._multiply(rows, self.axes)

    def turn_back(self, rows: torch.Tensor) -> None:
        self._multiply(rows, {side: axes.mT for side, axes in self.axes.items()})

    def select(self, replicas: torch.Tensor) -> None:
        self.axes, self.moments = (
            {side: each[replicas] for side, each in table.items()}
            for table in (self.axes, self.moments)
        )

    def _multiply(self, rows: torch.Tensor, by: dict[int, torch.Tensor]) -> None:
        product = own = self._of(rows)
        for side, axes in by.items():
            product = torch.bmm(product, axes) if side else torch.bmm(axes.mT, product)
        own.copy_(product)

    def _of(self, rows: torch.Tensor) -> torch.Tensor:
        return rows[:, self.span].view(self.shape)


def _matrices(network: Network) -> Iterator[tuple[int, int, int]]:
    """Where each starts in u, and its shape. A bias that follows is one more row of it."""
    table = [*network.parameters.values()]
    for row, following in zip_longest(table, table[1:]):
        if len(row.shape) > 1:
            columns = math.prod(row.shape[1:])
            biased = following is not None and following.shape == (columns,)
            yield row.start, row.shape[0] + biased, columns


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
