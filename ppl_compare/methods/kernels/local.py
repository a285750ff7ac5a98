"""The mean log-likelihood under a guide, with far less noise than a draw of weights.

Given a layer's inputs and masks, each of its sums is Gaussian under the guide, so the sums are
drawn, afresh for each row (local reparameterisation: Kingma, Salimans and Welling, 2015). Under a
quadratic likelihood the last layer needs no draw at all. The tests hold the mean equal to the plain
model's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ppl_compare.methods.kernels.backprop import BACKWARD, at_outputs, is_dense, prior_slope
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


def written_gradient(bound: BoundModel) -> "GuideGradient | None":
    return GuideGradient(bound, network) if is_dense(network := bound.network) else None


class GuideGradient:
    """Of a mean-field guide's loss, written out for dense layers.

    It takes the same random numbers as the estimate through Pyro, and the tests hold the two equal.
    """

    def __init__(self, bound: BoundModel, network: Layers) -> None:
        self.network, self.likelihood = network, bound.likelihood
        sds, scaled = np.zeros(bound.size), np.zeros((len(network.scales), bound.size))
        for row in network.parameters.values():
            sds[row.span] = row.sd * (not row.positive)
            if row.scale:
                scaled[network.scales.index(row.scale), row.span] = 1
        self.sds, self.scaled = tensor(sds), tensor(scaled)
        self.lengths = [row.span.stop - row.start for row in network.parameters.values()]
        self.lengths.append(bound.likelihood.size)

    def __call__(
        self, mean: torch.Tensor, sd: torch.Tensor, x: torch.Tensor, y: torch.Tensor, weight: float
    ) -> torch.Tensor:
        """At the means (replica, size) and then the log sds. `weight` is as in `pyro_model`."""
        scales, size = len(self.scaled), self.network.size
        spread = draw(torch.randn, mean.shape).mul_(sd)
        z = mean + spread
        sds = self.sds * (z[:, :scales] @ self.scaled).exp_() if scales else self.sds
        w, variance, logs = mean * sds, (sd * sds).square_(), z[:, size:]
        dw, dvariance, own = self._of_likelihood(w, variance, logs, x.mT, y.mT[None])
        by_sd = dvariance.mul_(variance).mul_(2)
        # The scales and the likelihood's parameters are drawn, so their gradient goes through z.
        by_z = torch.zeros_like(z)
        if scales:
            by_z[:, :scales] = -weight * (torch.addcmul(by_sd, dw, w) @ self.scaled.mT)
        if own:
            by_z[:, size:] = -weight * own[0] - prior_slope(self.likelihood, logs) - logs
        at_mean = (mean + by_z).addcmul_(dw, sds, value=-weight)
        at_log_sd = (sd * sd - 1).addcmul_(by_z, spread).sub_(by_sd, alpha=weight)
        return torch.cat([at_mean, at_log_sd], -1)

    def _of_likelihood(
        self,
        w: torch.Tensor,
        variance: torch.Tensor,
        logs: torch.Tensor,
        x: torch.Tensor,
        y: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        """At the weights' means, at their variances, and at any log parameters. Rows are last."""
        network, likelihood, replicas = self.network, self.likelihood, len(w)
        # Each pair holds what belongs to the means, and what to the variances.
        tables = [
            dict(zip(network.parameters, each.split(self.lengths, -1), strict=False))
            for each in (w, variance)
        ]
        layers: list[Any] = []
        a: Any = None
        h = x.expand(replicas, -1, -1)
        for layer in range(network.depth):
            shape = (replicas, *network.parameters[f"w{layer}"].shape)
            weights, inputs = [each[f"w{layer}"].view(shape) for each in tables], (h, h * h)
            centre, square = (
                torch.bmm(each.mT, of) for each, of in zip(weights, inputs, strict=True)
            )
            if network.bias:
                centre += tables[0][f"b{layer}"][..., None]
                square += tables[1][f"b{layer}"][..., None]
            last, before, slope = layer == network.depth - 1, a, None
            if not (last and likelihood.quadratic):
                root, noise = square.add_(1e-20).sqrt_(), draw(torch.randn, centre.shape[1:])
                a, slope = centre.addcmul_(root, noise), (0.5 * noise) / root
            layers.append((weights, inputs, before, slope))
            h = centre if last else getattr(TORCH, network.activation)(centre)

        gradient, *own = at_outputs(likelihood, logs, h, y)
        parts: tuple[list, list] = ([torch.zeros_like(logs)], [torch.zeros_like(logs)])
        for weights, inputs, before, slope in reversed(layers):
            if slope is None:  # the Gaussian's mean log-likelihood falls with the variance
                noise = logs.exp() if own else tensor(likelihood.fixed_noise)[None]  # type: ignore[attr-defined]
                by_square = ((y == y) * (-0.5 * noise[..., None] ** -2)).expand_as(square)
                own = [each - 2 * (by_square * square).sum(-1) for each in own]
            else:
                by_square = gradient * slope
            for found, of, at in zip(parts, inputs, (gradient, by_square), strict=True):
                found += [at.sum(-1)] * network.bias + [torch.bmm(of, at.mT).flatten(1)]
            if before is not None:
                through = [
                    each * at if each.shape[-1] == 1 else torch.bmm(each, at)
                    for each, at in zip(weights, (gradient, by_square), strict=True)
                ]
                gradient = through[0].addcmul_(through[1], inputs[0], value=2)
                gradient = BACKWARD[network.activation](gradient, before, inputs[0])
        unused = torch.zeros(replicas, len(self.scaled))
        dw, dvariance = (torch.cat([unused, *reversed(found)], 1) for found in parts)
        return dw, dvariance, own
