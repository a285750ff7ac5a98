"""VI in Pyro with a covariance that is diagonal plus low rank (Ong et al. 2018).

Beside `meanfield`, it shows whether independence is what fails.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.methods.training.options import GuideOptions
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator, stratified_normal

REVISION = 1
RANKS = (10, 30)  # within which the default is √size
USUAL_VALUES, MOST_VALUES = 2 * 10**6, 10**8  # rank × size


@dataclass(frozen=True)
class Options(GuideOptions):
    rank: int = 0

    def checked(self, problem: Problem) -> Self:
        size = problem.bound.size
        usual = min(max(round(math.sqrt(size)), RANKS[0]), RANKS[1], size, USUAL_VALUES // size)
        rank = require_count("rank", self.rank, 0, min(size, MOST_VALUES // size))
        return replace(super().checked(problem), rank=rank or max(usual, 1))


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.training.guides import best_guide

    began = time.monotonic()
    trained, guide = best_guide(problem, seed, options, "lowrank", options.rank)
    mean, sd, factor = (guide[name].to_numpy() for name in ("mean", "sd", "factor"))
    rng = generator(seed, "lowrank", "draws")
    own, shared = (stratified_normal(rng, options.draws, n) for n in (len(mean), options.rank))
    settings = {"rank": options.rank, **trained.settings, "elbo": -trained.lowest}
    record = trained.record("lowrank", seed, began, settings)
    return trained.posterior(
        problem, mean + sd * own + shared @ factor, record, lowrank_guide=guide
    )
