"""How much of the posterior a mode holds, and whether a fit leaves room for a better one."""

import math

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Weights

FAR = 10.0  # nats, of a log-likelihood or a log mass
MOST_WORK, AT_ONCE = 2e10, 2e6  # multiplications for one log mass; values held for it at a time
NUDGE = 1e-6
MOST_ROWS, MOST_OUTPUTS = 2_000, 10  # whose residuals are examined
LEAST_GAIN = 0.05  # nats a row over a constant: a tenth of the variance
ALIKE = 0.3  # the correlation of neighbours' residuals, from which a network has missed something


def log_mass(problem: Problem, z: np.ndarray) -> float:
    """log ∫ p(y | z) p(z) dz over the mode of which z is a draw, by Laplace's approximation.

    It is log p(y, z) plus the entropy of a Gaussian whose precision is the prior's and the rows'
    Fisher information. Copies of the mode, with its units in other orders, are not counted.
    """
    bound, size, cost = problem.bound, len(z), problem.rows * problem.network.row_cost
    if size * cost > MOST_WORK:
        return -math.inf

    def by_row(at: np.ndarray) -> np.ndarray:
        return bound.log_likelihood(NUMPY, bound.parameters(NUMPY, at), problem.x, problem.y)

    here = by_row(z := z.astype(float))
    parts = math.ceil(size * problem.rows * problem.network.row_values / AT_ONCE)
    nudges = np.array_split(NUDGE * np.eye(size), min(parts, size))
    slopes = (np.vstack([by_row(z + some) for some in nudges]) - here) / NUDGE
    if not np.isfinite(slopes).all():
        return -math.inf
    log_det = np.log1p(np.linalg.svdvals(slopes) ** 2).sum()
    entropy = (size * math.log(2 * math.pi * math.e) - log_det) / 2
    return float(here.sum() + bound.log_prior(NUMPY, z) + entropy)


def least_cost(problem: Problem, z: np.ndarray) -> float:
    """The least KL divergence from the prior of any distribution whose u are as large as this."""
    size = problem.network.size
    square = float(np.square(z[:size], dtype=float).mean())
    return size / 2 * (square - 1 - math.log(square)) if square > 1 else 0.0


def leaves_structure(problem: Problem, draws: Weights) -> bool:
    """Whether these draws explain nothing, or err alike at rows that are neighbours."""
    from sklearn.neighbors import NearestNeighbors

    likelihood, some = problem.likelihood, slice(None, None, math.ceil(problem.rows / MOST_ROWS))
    x, first = np.unique(problem.x[some], axis=0, return_index=True)
    if problem.bound.has_one_mode or len(x) < 2:
        return False
    last = {name: values[:4, -1].astype(float) for name, values in draws.items()}
    f = problem.bound.f(NUMPY, last, x)

    def fit(f: np.ndarray) -> np.ndarray:
        return likelihood.log_prob(NUMPY, f, problem.y[some][first], last).mean(axis=0)

    if (fit(f) - fit(0 * f + f.mean(axis=1, keepdims=True))).mean() < LEAST_GAIN:
        return True
    # Under any likelihood, the slope of the log density in f stands for a residual.
    units = np.eye(f.shape[-1])[:MOST_OUTPUTS]
    residuals = np.array([fit(f + NUDGE * unit) - fit(f) for unit in units])
    residuals -= residuals.mean(axis=1, keepdims=True)
    nearest = NearestNeighbors(n_neighbors=1).fit(x).kneighbors(return_distance=False)[:, 0]
    alike = (residuals * residuals[:, nearest]).mean(axis=1) / residuals.var(axis=1).clip(1e-300)
    return bool(alike.max() > max(ALIKE, 4 / math.sqrt(len(x))))
