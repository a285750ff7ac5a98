"""The Bernoulli mixture as a Pyro distribution over z, with its exact KL term."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch.distributions import Independent, constraints, register_kl
from torch.nn.functional import logsigmoid

from ppl_compare.methods.kernels.local import output_moments, row_log_likelihoods
from ppl_compare.methods.torch_scope import draw
from ppl_compare.model import divergence
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.model.networks.base import Parameter
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH


class BernoulliMixture(dist.TorchDistribution):
    """N(mean, sd²), but each unit's outgoing weights lose their mean unless the unit is kept.

    `mean` and `sd` are (replica, size), and `sd` is the same within a unit. For each weight layer,
    `keep_logits` has (replica, unit), or None where every unit is kept.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.real_vector
    has_rsample = True  # in the means and sds; `log_likelihood` carries the gradient of the rates

    def __init__(
        self,
        network: Layers,
        likelihood: Likelihood,
        mean: torch.Tensor,
        sd: torch.Tensor,
        keep_logits: Sequence[torch.Tensor | None],
        kl: str = "exact",
    ) -> None:
        self.saving, self.likelihood = divergence.SAVINGS[kl], likelihood
        self.network, self.loc, self.scale, self.keep_logits = network, mean, sd, keep_logits
        super().__init__(mean.shape[:1], mean.shape[1:], validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> torch.Tensor:
        on = torch.ones((*sample_shape, *self.loc.shape))
        for row, logit in self._dropped():
            kept = draw(torch.rand, (*sample_shape, *logit.shape)) < logit.sigmoid()
            on[..., row.span] = kept.repeat_interleave(row.shape[1], -1)
        return on * self.loc + self.scale * draw(torch.randn, on.shape)

    def log_prob(self, z: torch.Tensor) -> torch.Tensor:
        on, off = (dist.Normal(mean, self.scale).log_prob(z) for mean in (self.loc, 0.0))
        total = on.sum(-1)
        for row, logit in self._dropped():
            slab, spike = (_by_unit(row, each).sum(-1) for each in (on, off))
            either = torch.logaddexp(logsigmoid(logit) + slab, logsigmoid(-logit) + spike)
            total = total + (either - slab).sum(-1)
        return total

    def kl_to_standard_normal(self) -> torch.Tensor:
        total = (0.5 * (self.loc.square() + self.scale.square() - 1) - self.scale.log()).sum(-1)
        for row, logit in self._dropped():
            square, sigma = _by_unit(row, self.loc).square().sum(-1), _by_unit(row, self.scale)
            total = total - self.saving(TORCH, square, sigma[..., 0], logit).sum(-1)
        return total

    def log_likelihood(
        self, u: torch.Tensor, own: Parameters, x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        """An unbiased estimate of its mean under the guide, and of that mean's gradient.

        Under a quadratic likelihood the last layer's masks are summed exactly. Others are drawn in
        antithetic pairs, whose difference gives the rates' gradient (DisARM: Dong, Mnih and
        Tucker, 2020). A relaxed mask would train another objective than the ELBO.
        """
        network = self.network
        exact = [network.depth - 1] if self.likelihood.quadratic else []
        pairs = {
            layer: _antithetic(logit, len(x))
            for layer, logit in enumerate(self.keep_logits)
            if logit is not None and layer not in exact
        }

        def both(values: Any) -> Any:
            return torch.cat([values, values]) if pairs else values

        gates = [
            logit if logit is None else pairs.get(layer, both(logit.sigmoid()[..., None]))
            for layer, logit in enumerate(self.keep_logits)
        ]
        moments = output_moments(network, both(self.loc), both(self.scale), both(u), x, gates)
        rows = row_log_likelihoods(
            self.likelihood, *moments, {n: both(v) for n, v in own.items()}, y
        )
        if not pairs:
            return rows.sum(-1)
        first, second = rows.chunk(2)
        total, half_gap = 0.5 * (first + second).sum(-1), 0.5 * (first - second).detach()
        for layer, masks in pairs.items():
            logit: Any = self.keep_logits[layer]
            slope = (torch.sub(*masks.chunk(2)) @ half_gap[..., None])[..., 0]
            slope = slope * logit.detach().abs().sigmoid()
            total = total + (slope * (logit - logit.detach())).sum(-1)
        return total

    def _dropped(self) -> Iterator[tuple[Parameter, torch.Tensor]]:
        for layer, logit in enumerate(self.keep_logits):
            if logit is not None:
                yield self.network.parameters[f"w{layer}"], logit


@register_kl(BernoulliMixture, Independent)
def _to_the_prior(guide: BernoulliMixture, _: Independent) -> torch.Tensor:
    """The model's one latent site is standard normal."""
    return guide.kl_to_standard_normal()


def _by_unit(row: Parameter, values: torch.Tensor) -> torch.Tensor:
    return values[..., row.span].unflatten(-1, row.shape)


def _antithetic(logit: torch.Tensor, rows: int) -> torch.Tensor:
    """Masks (2 × replica, unit, row): one for every replica, and then its opposite number."""
    keep, uniform = logit.detach().sigmoid()[..., None], draw(torch.rand, (logit.shape[1], rows))
    return torch.cat([uniform < keep, 1 - uniform < keep]).float()
