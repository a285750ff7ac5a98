"""The gradient of a mean-field guide's loss, written out for dense layers.

It takes the same random numbers as `local`'s estimate through Pyro, and the tests hold the two
gradients equal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ppl_compare.methods.kernels.backprop import BACKWARD, at_outputs
from ppl_compare.methods.torch_scope import draw
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, tensor

Gradient = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]


def for_guides(bound: BoundModel) -> Gradient | None:
    dense = type(network := bound.network) is Layers and not network.conv
    return _GuideGradient(bound, network) if dense else None  # type: ignore[arg-type]


class _GuideGradient:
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
            priors = zip(
                self.likelihood.priors.values(), self.likelihood.split(logs).values(), strict=True
            )
            slopes = torch.cat([prior.slope_of_log(TORCH, each) for prior, each in priors], -1)
            by_z[:, size:] = -weight * own[0] - slopes - logs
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
