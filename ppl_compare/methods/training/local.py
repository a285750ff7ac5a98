"""The mean log-likelihood under a guide, with far less noise than a draw of weights.

Given a layer's inputs and masks, each of its sums is Gaussian under the guide, so the sums are
drawn, afresh for each row (local reparameterisation: Kingma, Salimans and Welling, 2015). Under a
Gaussian likelihood the last layer needs no draw at all. The tests hold the mean equal to the plain
model's.
"""

import math
from collections.abc import Sequence

import torch

from ppl_compare.methods.training.backend import TORCH, tensor
from ppl_compare.methods.training.randomness import draw
from ppl_compare.model.network import HALF_LOG_2PI, Network


def expected_log_likelihood(
    network: Network,
    mean: torch.Tensor,
    sd: torch.Tensor,
    u: torch.Tensor,
    noise: torch.Tensor | None,
    x: torch.Tensor,
    y: torch.Tensor,
) -> torch.Tensor:
    """Summed over rows, for each mean-field guide (replica, size)."""
    return row_log_likelihoods(network, *output_moments(network, mean, sd, u, x), noise, y).sum(-1)


def output_moments(
    network: Network,
    mean: torch.Tensor,
    sd: torch.Tensor,
    u: torch.Tensor,
    x: torch.Tensor,
    gates: Sequence[torch.Tensor | None] = (),
) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and variance of f (replica, output, row), given a draw of the hidden layers.

    Learned scales keep their draws in u. `gates[l]` (replica, unit, row) masks the means of layer
    l's weights; in the last layer it may hold the probabilities of the masks instead.
    """
    table, replicas = network.parameters, len(mean)
    lengths = [math.prod(row.shape) for row in table.values()]
    lengths.append(mean.shape[-1] - network.size)
    means = dict(zip(table, mean.split(lengths, -1), strict=False))
    variances = dict(zip(table, sd.square().split(lengths, -1), strict=False))

    def moments(layer: int, h: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and variance of the layer's sums (replica, unit, row), given its inputs."""
        row, bias = table[f"w{layer}"], table.get(f"b{layer}")
        w, w_variance = (
            part[row.name].view(replicas, *row.shape).mT for part in (means, variances)
        )
        if row.scale:
            scale = u[:, table[row.scale].span, None].exp()
            w, w_variance = w * scale, w_variance * scale.square()
        gate, squares, both = gates[layer] if gates else None, h * h, []
        kept = h if gate is None else h * gate
        for power, weights, inputs, of in (
            (1, w, kept, means),
            (2, w_variance, squares, variances),
        ):
            offset, offset_sd = (of[bias.name][..., None], bias.sd) if bias else (tensor(0.0), 0)
            inputs = inputs.expand(replicas, -1, -1)
            both.append(
                torch.baddbmm(offset, weights, inputs, beta=offset_sd**power, alpha=row.sd**power)
            )
        if gate is not None and layer == network.layers - 1:
            both[1] = both[1].baddbmm(w.square(), gate * (1 - gate) * squares, alpha=row.sd**2)
        return both[0], both[1]

    if (
        network.model.conv
    ):  # its weights are shared by all pixels, whose sums are then not independent
        x = network.convolved(TORCH, network.weights(TORCH, u), x)
    centre, variance = moments(0, x.mT)
    for layer in range(1, network.layers):
        centre, variance = moments(
            layer, getattr(TORCH, network.model.activation)(_draw(centre, variance))
        )
    return centre, variance


def row_log_likelihoods(
    network: Network,
    centre: torch.Tensor,
    variance: torch.Tensor,
    noise: torch.Tensor | None,
    y: torch.Tensor,
) -> torch.Tensor:
    """(replica, row), from the moments of f."""
    if network.categorical:
        f = network.to_outputs(TORCH, _draw(centre, variance).mT)
        return network.log_likelihood(TORCH, f, y, None)
    sd = (tensor(network.fixed_noise) if noise is None else noise)[..., None]
    squares = (y.T - centre).square() + variance
    return torch.addcmul(-HALF_LOG_2PI - sd.log(), squares, -0.5 / sd.square()).sum(-2)


def _draw(centre: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    # The floor keeps the root's gradient finite where a row's inputs are all zero.
    return torch.addcmul(centre, (variance + 1e-20).sqrt(), draw(torch.randn, centre.shape[1:]))
