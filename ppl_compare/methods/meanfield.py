"""Mean-field VI in Pyro: an independent Gaussian for each entry of z."""

import time
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.seeds import derive, generator, stratified_normal

REVISION = 3


@dataclass(frozen=True)
class Options(TrainingOptions):
    pass


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.torch_scope import isolated
    from ppl_compare.methods.training.elbo import named_draws
    from ppl_compare.methods.training.guides import GuideStack, trained_guides
    from ppl_compare.model.torch_namespace import array

    began, network = time.monotonic(), problem.network
    with isolated(network, derive(seed, "meanfield", "training"), options.device):
        stack = GuideStack(problem)
        trained = trained_guides(stack, options)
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
