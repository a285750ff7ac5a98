"""A deep ensemble (Lakshminarayanan et al. 2017): modes from random starts, trained as a stack."""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.methods.training.options import MOST_RESTARTS, MOST_VALUES, ModeOptions
from ppl_compare.posterior.posterior import Posterior

REVISION = 1


@dataclass(frozen=True)
class Options(ModeOptions):
    members: int = 10

    def checked(self, problem: Problem) -> Self:
        most = min(MOST_RESTARTS, MOST_VALUES // problem.network.size)
        members = require_count("members", self.members, 2, most)
        return replace(super().checked(problem), members=members)


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.training.modes import modes

    began = time.monotonic()
    z, trained = modes(problem, seed, options.training(options.members), "ensemble", np.mean)
    settings = dict(trained.settings)
    settings["members"] = settings.pop("restarts")
    record = replace(trained.record("ensemble", seed, began, settings), finite=True)
    return trained.posterior(problem, z, record)
