"""The mean log-likelihood under a guide, with far less noise than a draw of weights.

Given a layer's inputs and masks, each of its sums is Gaussian under the guide, so the sums are
drawn, afresh for each row (local reparameterisation: Kingma, Salimans and Welling, 2015). Under a
quadratic likelihood the last layer needs no draw at all. The tests hold the mean equal to the plain
model's.
"""

import math
from collections.abc import Callable, Sequence

import torch

from ppl_compare.methods.torch_scope import draw
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, tensor


def for_guide(
    bound: BoundModel, mean: torch.Tensor, sd: torch.Tensor
) -> Callable[..., torch.Tensor] | None:
    """An estimator for mean-field guides (replica, size) over layers, under any likelihood."""
    if type(network := bound.network) is not Layers:
        return None

    def estimator(
        u: torch.Tensor, own: Parameters, x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        moments = output_moments(network, mean, sd, u, x)
        return row_log_likelihoods(bound.likelihood, *moments, own, y).sum(-1)

    return estimator


def output_moments(
    network: Layers,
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
        if gate is not None and layer == network.depth - 1:
            both[1] = both[1].baddbmm(w.square(), gate * (1 - gate) * squares, alpha=row.sd**2)
        return both[0], both[1]

    if network.conv:  # its weights are shared by all pixels, whose sums are then not independent
        x = network.convolved(TORCH, network.weights(TORCH, u), x)
    centre, variance = moments(0, x.mT)
    for layer in range(1, network.depth):
        centre, variance = moments(
            layer, getattr(TORCH, network.activation)(_draw(centre, variance))
        )
    return centre, variance


def row_log_likelihoods(
    likelihood: Likelihood,
    centre: torch.Tensor,
    variance: torch.Tensor,
    own: Parameters,
    y: torch.Tensor,
) -> torch.Tensor:
    """(replica, row), from the moments of the outputs."""
    if likelihood.quadratic:
        return likelihood.expected_log_prob(TORCH, centre.mT, variance.mT, y, own)
    return likelihood.log_prob(TORCH, likelihood.to_f(TORCH, _draw(centre, variance).mT), y, own)


def _draw(centre: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    # The floor keeps the root's gradient finite where a row's inputs are all zero.
    return torch.addcmul(centre, (variance + 1e-20).sqrt(), draw(torch.randn, centre.shape[1:]))
