"""Mean-field VI in Pyro: an independent Gaussian for each entry of z."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels import local
from ppl_compare.methods.randomness import draw
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training.elbo import FIRST_SD, ElboStack, Estimator, named_draws
from ppl_compare.methods.training.loop import Schedule, Trained, TrainingOptions, tolerance
from ppl_compare.model.torch_namespace import TORCH, array
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.seeds import derive, generator, stratified_normal

REVISION = 3
# The best guide leaves most units idle, and it takes a high rate to switch them off in time.
SCHEDULE = Schedule("meanfield", rate=0.35)
# That rate can switch them all off before they find a signal that is well hidden.
GENTLE = Schedule("meanfield: a gentler start", rate=0.05)
TRIAL_STEPS = 2_800
FLAT = 0.1  # an sd of f over the rows, in sds of the target or in logits


@dataclass(frozen=True)
class Options(TrainingOptions):
    pass


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    began, network = time.monotonic(), problem.network
    with isolated(network, derive(seed, "meanfield", "training"), options.device):
        stack = GuideStack(problem)
        trained = _train(stack, options)
        mean, sd = (array(part[trained.best]) for part in stack.unpack(trained.values))
    normal = stratified_normal(generator(seed, "meanfield", "draws"), options.draws, len(mean))
    draws = named_draws(problem.bound, mean + sd * normal.astype(np.float32))
    settings, seconds = {**trained.settings, "elbo": -trained.lowest}, time.monotonic() - began
    record = Record("meanfield", seed, trained.converged, trained.status, settings, None, seconds)
    groups = {
        "training": trained.trace,
        "guide": xr.Dataset({"mean": ("z", mean), "sd": ("z", sd)}),
    }
    return WeightPosterior(problem.bound, problem.encoding, draws, record, groups)


def _train(stack: "GuideStack", options: Options) -> Trained:
    """A guide that ignores its inputs stands only if a gentler start finds no better ELBO."""
    trained, network = stack.train(options, SCHEDULE), stack.network
    if network.is_linear or not stack.is_flat(trained.values[trained.best]):
        return trained
    brief = replace(options, max_steps=min(options.max_steps, TRIAL_STEPS))
    margin = tolerance(network, stack.problem.rows)
    if (trial := stack.train(brief, GENTLE)).lowest >= trained.lowest - margin:
        return trained
    if trial.converged or brief == options:
        return trial
    full = stack.train(options, GENTLE)  # from new starts, so it may miss what the trial found
    return full if full.lowest < trial.lowest + margin else trial


def pyro_guide(mean: torch.Tensor, sd: torch.Tensor) -> None:
    """Its parameters are arguments, so that nothing enters Pyro's global store."""
    pyro.sample("z", _Normal(mean, sd).to_event(1))


class _Normal(dist.Normal):
    """Drawn from the fit's own generator."""

    def rsample(self, sample_shape: Any = ()) -> torch.Tensor:
        return self.loc + draw(torch.randn, (*sample_shape, *self.batch_shape)) * self.scale


class GuideStack(ElboStack):
    """After its means, a row of `values` holds its log sds."""

    def unpack(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_sd = values.chunk(2, -1)
        return self.units * mean, self.units * log_sd.exp()

    def is_flat(self, values: torch.Tensor) -> bool:
        """Whether one guide's mean network gives nearly the same f for all training rows."""
        network, some = self.network, slice(None, None, math.ceil(len(self.x) / 500))
        u = self.unpack(values)[0][None, : network.size]
        f = array(self.bound.f(TORCH, network.weights(TORCH, u), self.x[some])[0])
        likelihood = self.bound.likelihood
        return bool(
            (f.std(0)[: likelihood.outputs] < FLAT * likelihood.spread(self.problem.y)).all()
        )

    def _first_spreads(self, mean: torch.Tensor) -> torch.Tensor:
        return torch.full_like(mean, math.log(FIRST_SD))

    def _guide(self, values: torch.Tensor) -> tuple[Callable, Estimator | None]:
        mean, sd = self.unpack(values)
        return partial(pyro_guide, mean, sd), local.for_guide(self.bound, mean, sd)
