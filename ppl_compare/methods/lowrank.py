"""VI in Pyro with a covariance that is diagonal plus low rank (Ong et al. 2018).

Beside `meanfield`, it shows whether independence is what fails.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.seeds import derive, generator, stratified_normal

REVISION = 1
RANKS = (10, 30)  # within which the default is √size
USUAL_VALUES, MOST_VALUES = 2 * 10**6, 10**8  # rank × size


@dataclass(frozen=True)
class Options(TrainingOptions):
    rank: int = 0

    def checked(self, problem: Problem) -> Self:
        size = problem.bound.size
        usual = min(max(round(math.sqrt(size)), RANKS[0]), RANKS[1], size, USUAL_VALUES // size)
        rank = require_count("rank", self.rank, 0, min(size, MOST_VALUES // size))
        return replace(super().checked(problem), rank=rank or max(usual, 1))


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.torch_scope import isolated
    from ppl_compare.methods.training.elbo import named_draws
    from ppl_compare.methods.training.factors import FactorStack
    from ppl_compare.methods.training.guides import trained_guides
    from ppl_compare.model.torch_namespace import array

    began, network = time.monotonic(), problem.network
    with isolated(network, derive(seed, "lowrank", "training"), options.device):
        stack = FactorStack(problem, options.rank)
        trained = trained_guides(stack, options)
        mean, sd = (array(part[trained.best]) for part in stack.unpack(trained.values))
        factor = sd * array(stack.factors(trained.values)[trained.best])
    rng = generator(seed, "lowrank", "draws")
    own, shared = (stratified_normal(rng, options.draws, n) for n in (len(mean), options.rank))
    draws = named_draws(problem.bound, mean + sd * own + shared @ factor)
    settings = {"rank": options.rank, **trained.settings, "elbo": -trained.lowest}
    seconds = time.monotonic() - began
    record = Record("lowrank", seed, trained.converged, trained.status, settings, None, seconds)
    guide = {"mean": ("z", mean), "sd": ("z", sd), "factor": (("rank", "z"), factor)}
    groups = {"training": trained.trace, "lowrank_guide": xr.Dataset(guide)}
    return WeightPosterior(problem.bound, problem.encoding, draws, record, groups)
