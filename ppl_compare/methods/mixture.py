"""The whole Bernoulli-mixture family, with σ > 0, as a Pyro guide trained on its true ELBO.

As σ → 0 it becomes MC dropout, and with nothing dropped a Gaussian with one σ for each layer.
Learned prior scales and a learned noise have Gaussian factors of their own, as in mean-field VI.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyro
import torch
import xarray as xr
from scipy.special import expit, logit

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_flag, require_positive, unknown
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.bernoulli import BernoulliMixture
from ppl_compare.methods.training.elbo import FIRST_SD, ElboStack, named_draws
from ppl_compare.methods.training.loop import Schedule
from ppl_compare.methods.training.rates import RateOptions
from ppl_compare.methods.training.starts import natural_units
from ppl_compare.model.divergence import SAVINGS
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import array, tensor
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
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
        trained = stack.train(options, SCHEDULE)
        guide = stack.unpack(trained.values[[trained.best]])
        mean, sd = array(guide.loc[0]), array(guide.scale[0])
        rates = [
            np.zeros(units) if logits is None else expit(-array(logits[0]).astype(float))
            for logits, units in zip(guide.keep_logits, stack.network.widths, strict=False)
        ]
    rng = generator(seed, "mixture", "draws")
    z, sigmas = np.tile(mean, (options.draws, 1)), []
    for layer, rate in enumerate(rates):
        row = network.parameters[f"w{layer}"]
        kept = stratified_uniform(rng, options.draws, len(rate)) >= rate
        z[:, row.span] *= kept.repeat(row.shape[1], axis=1)
        sigmas.append(options.sigma or float(row.sd * sd[row.start]))
    draws = named_draws(problem.bound, z + sd * stratified_normal(rng, *z.shape))
    learned = [float(rate.mean()) for rate in rates]
    settings = {
        "drop_rate": learned if options.drop_rate is None else list(stack.rates),
        "sigma": sigmas,
        **trained.settings,
        "elbo": -trained.lowest,
    }
    by_unit = xr.Dataset({f"drop_rate{i}": (f"units{i}", rate) for i, rate in enumerate(rates)})
    seconds = time.monotonic() - began
    record = Record("mixture", seed, trained.converged, trained.status, settings, None, seconds)
    groups = {"training": trained.trace, "rates": by_unit}
    return WeightPosterior(problem.bound, problem.encoding, draws, record, groups)


class MixtureStack(ElboStack):
    """After its means, a row of `values` holds log sds, then any learned keep logits.

    There is a log sd for each layer, then for each entry of z that is no weight or bias.
    """

    network: Layers

    def __init__(self, problem: Problem, options: Options) -> None:
        super().__init__(problem)
        network, self.options = self.network, options
        self.rates = options.rates(network, FIRST_RATES[0])
        source, prior_sd = np.full(len(self.units), -1), np.ones(len(self.units))
        self.sizes, natural = [], np.minimum(natural_units(problem), 1)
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
            (own if own.shape[1] else tensor(-logit(rate))).expand(len(values), units)
            if rate
            else None
            for own, rate, units in zip(learned, self.rates, network.widths, strict=False)
        ]
        return BernoulliMixture(
            network, self.bound.likelihood, self.units * mean, sd, logits, self.options.kl
        )

    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        log_sds = np.log(FIRST_SD * np.array([*self.sizes, *[1.0] * self.others]))
        logits = -logit(np.geomspace(*FIRST_RATES, len(mean)))
        return tensor(np.array([[*log_sds, *[each] * sum(self.logits)] for each in logits]))

    def _guide(self, values: torch.Tensor) -> tuple[Callable, Callable[..., Any]]:
        guide = self.unpack(values)
        return partial(pyro.sample, "z", guide), guide.log_likelihood
