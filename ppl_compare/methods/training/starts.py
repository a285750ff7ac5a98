"""How large each parameter is likely to be, which sets its start and its learning rate."""

import numpy as np

from ppl_compare.data.problem import Problem

FIRST_SHARE = 0.2  # of y's spread: so low that the network tries to explain the data first


def natural_units(problem: Problem) -> np.ndarray:
    """For each entry of u, the change that moves f by about the target's own size."""
    return problem.network.natural_units(problem.x, problem.likelihood.output_scale(problem.y))


def first_log_parameters(problem: Problem) -> np.ndarray:
    """Of the likelihood."""
    return problem.likelihood.start(problem.y, FIRST_SHARE)
