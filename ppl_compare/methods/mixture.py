"""The whole Bernoulli-mixture family, with σ > 0, as a Pyro guide trained on its true ELBO.

As σ → 0 it becomes MC dropout, and with nothing dropped a Gaussian with one σ for each layer.
Learned prior scales and a learned noise have Gaussian factors of their own, as in mean-field VI.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr
from scipy import special
from torch.distributions import Independent, constraints, register_kl
from torch.nn.functional import logsigmoid

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_flag, require_positive, unknown
from ppl_compare.methods.kernels.local import output_moments, row_log_likelihoods
from ppl_compare.methods.torch_scope import draw, isolated
from ppl_compare.methods.training.elbo import FIRST_SD, ElboStack
from ppl_compare.methods.training.loop import Schedule, train
from ppl_compare.methods.training.options import RateOptions, units_of_z
from ppl_compare.model.divergence import SAVINGS
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.model.networks.base import Parameter
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, array, tensor
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import derive, generator, stratified_normal, stratified_uniform

REVISION = 1
SCHEDULE = Schedule("mixture", rate=0.12)
FIRST_RATES = (0.02, 0.5)  # the restarts of a learned rate are spread between these
SIGMAS = (1e-8, 1e8)  # beyond these, squares leave single precision


@dataclass(frozen=True)
class Options(RateOptions):
    sigma: float | None = None  # in the units of the weights; learned for each layer if None
    rate_per_unit: bool = False  # learn a drop rate for each unit, not one for each layer
    kl: str = "exact"  # or "large-k", the paper's approximation

    def checked(self, problem: Problem) -> Self:
        if type(problem.network) is not Layers:
            raise InputError(
                f"mixture takes plain layers, not {problem.network.describe()}; leave it out."
            )
        if self.kl not in tuple(SAVINGS):
            raise unknown("kl", self.kl, SAVINGS)
        sigma = self.sigma
        if sigma is not None:
            sigma = require_positive("sigma", sigma, " (for 0, use dropout) or None")
            if not SIGMAS[0] <= sigma <= SIGMAS[1]:
                raise InputError(f"sigma must be from {SIGMAS[0]:g} to {SIGMAS[1]:g}, not {sigma}.")
        if require_flag("rate_per_unit", self.rate_per_unit) and self.drop_rate is not None:
            raise InputError("rate_per_unit learns the drop rates; leave drop_rate out.")
        return replace(super().checked(problem), sigma=sigma)


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    began, network = time.monotonic(), problem.network
    with isolated(network, derive(seed, "mixture", "training"), options.device):
        stack = MixtureStack(problem, options)
        trained = train(stack, options, SCHEDULE)
        guide = stack.unpack(trained.values[[trained.best]])
        mean, sd = array(guide.loc[0]), array(guide.scale[0])
        rates = [
            np.zeros(units) if logits is None else special.expit(-array(logits[0]).astype(float))
            for logits, units in zip(guide.keep_logits, stack.network.widths, strict=False)
        ]
    rng = generator(seed, "mixture", "draws")
    z, sigmas = np.tile(mean, (options.draws, 1)), []
    for layer, rate in enumerate(rates):
        row = network.parameters[f"w{layer}"]
        kept = stratified_uniform(rng, options.draws, len(rate)) >= rate
        z[:, row.span] *= kept.repeat(row.shape[1], axis=1)
        sigmas.append(options.sigma or float(row.sd * sd[row.start]))
    z = z + sd * stratified_normal(rng, *z.shape)
    learned = [float(rate.mean()) for rate in rates]
    settings = {
        "drop_rate": learned if options.drop_rate is None else list(stack.rates),
        "sigma": sigmas,
        **trained.settings,
        "elbo": -trained.lowest,
    }
    by_unit = xr.Dataset({f"drop_rate{i}": (f"units{i}", rate) for i, rate in enumerate(rates)})
    record = trained.record("mixture", seed, began, settings)
    return trained.posterior(problem, z, record, rates=by_unit)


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
        self.saving, self.likelihood = SAVINGS[kl], likelihood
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


class MixtureStack(ElboStack):
    """After its means, a row of `values` holds log sds, then any learned keep logits.

    There is a log sd for each layer, then for each entry of z that is no weight or bias.
    """

    network: Layers

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem, options.restarts)
        network, self.options = self.network, options
        self.rates = options.rates(network, FIRST_RATES[0])
        source, prior_sd = np.full(len(self.units), -1), np.ones(len(self.units))
        self.sizes, natural = [], units_of_z(problem)
        for layer in range(network.depth):
            weights = network.parameters[f"w{layer}"]
            self.sizes.append(weights.sd * natural[weights.span].min())
            for row in filter(None, (weights, network.parameters.get(f"b{layer}"))):
                source[row.span], prior_sd[row.span] = layer, row.sd
        self.others = int((source < 0).sum())
        source[source < 0] = network.depth + np.arange(self.others)
        self.source, self.prior_sd = torch.as_tensor(source), tensor(prior_sd)
        self.logits = [  # how many each layer learns
            (units if options.rate_per_unit else 1) if rate and options.drop_rate is None else 0
            for rate, units in zip(self.rates, network.widths, strict=False)
        ]

    def unpack(self, values: torch.Tensor) -> BernoulliMixture:
        network, sigma = self.network, self.options.sigma
        mean, log_sigma, log_others, *learned = values.split(
            [len(self.units), network.depth, self.others, *self.logits], -1
        )
        if sigma is not None:
            log_sigma = torch.full_like(log_sigma, math.log(sigma))
        sd = torch.cat([log_sigma, log_others], -1).exp()[:, self.source] / self.prior_sd
        logits = [
            (own if own.shape[1] else tensor(-special.logit(rate))).expand(len(values), units)
            if rate
            else None
            for own, rate, units in zip(learned, self.rates, network.widths, strict=False)
        ]
        return BernoulliMixture(
            network, self.bound.likelihood, self.units * mean, sd, logits, self.options.kl
        )

    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        log_sds = np.log(FIRST_SD * np.array([*self.sizes, *[1.0] * self.others]))
        logits = -special.logit(np.geomspace(*FIRST_RATES, len(mean)))
        return tensor(np.array([[*log_sds, *[each] * sum(self.logits)] for each in logits]))

    def _guide(self, values: torch.Tensor) -> tuple[Callable, Callable[..., Any]]:
        guide = self.unpack(values)
        return partial(pyro.sample, "z", guide), guide.log_likelihood
