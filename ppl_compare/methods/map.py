"""The maximum a posteriori weights: the baseline, with no uncertainty about f."""

import time
from dataclasses import dataclass, replace
from typing import Self

from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.methods.training.options import MOST_RESTARTS, ModeOptions
from ppl_compare.posterior.posterior import Posterior

REVISION = 1


@dataclass(frozen=True)
class Options(ModeOptions):
    restarts: int = 4

    def checked(self, problem: Problem) -> Self:
        restarts = require_count("restarts", self.restarts, most=MOST_RESTARTS)
        return replace(super().checked(problem), restarts=restarts)


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.training.modes import modes

    began = time.monotonic()
    z, trained = modes(problem, seed, options.training(options.restarts), "map")
    record = replace(trained.record("map", seed, began, trained.settings), finite=True)
    return trained.posterior(problem, z[[trained.best]], record)
