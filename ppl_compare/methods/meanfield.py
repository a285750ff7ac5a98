"""Mean-field VI in Pyro: an independent Gaussian for each entry of z."""

import time

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.methods.training.options import GuideOptions
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator, stratified_normal

REVISION = 3
Options = GuideOptions


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.training.guides import best_guide

    began = time.monotonic()
    trained, guide = best_guide(problem, seed, options, "meanfield")
    mean, sd = (guide[name].to_numpy() for name in ("mean", "sd"))
    normal = stratified_normal(generator(seed, "meanfield", "draws"), options.draws, len(mean))
    record = trained.record("meanfield", seed, began, {**trained.settings, "elbo": -trained.lowest})
    return trained.posterior(problem, mean + sd * normal.astype(np.float32), record, guide=guide)
