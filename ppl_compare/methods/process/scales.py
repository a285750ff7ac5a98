"""The posterior of learned prior scales, by importance sampling on the marginal likelihood.

There are only a few, and log weight_sd is N(0, 1). Each round's proposal is fitted to all the draws
so far, and each draw is weighted against all the proposals (Cornuet and others, 2012).
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, ndtri, softmax
from scipy.stats import multivariate_normal, qmc

from ppl_compare import progress
from ppl_compare.methods import deadline
from ppl_compare.parallel import thread_map

ROUND, MOST_ROUNDS = 64, 22
SCOUTING_SD = 2.5  # of the first rounds: the evidence may peak far out in the prior's tail
ENOUGH_ESS, LEAST_FITTED_ESS = 200, 8
WIDENING = 1.5  # of a proposal's covariance
KEPT = 64  # sets of scales; each costs a factor of the kernel matrix at prediction


def sample_scales(
    log_evidence: Callable[[np.ndarray], float], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """Equally weighted scales (KEPT, count), the ESS behind them, and the log evidence."""
    sobol = qmc.Sobol(count, seed=rng)
    prior, wide = (multivariate_normal(np.zeros(count), sd**2) for sd in (1, SCOUTING_SD))
    scouts, proposals = [wide, wide, prior], []
    points, joint, ratios = np.empty((0, count)), np.empty(0), np.empty(0)
    with progress.bar("gp") as bar:
        for _ in range(MOST_ROUNDS):
            proposals.append(scouts.pop(0) if scouts else _fitted(points, ratios))
            normal = ndtri(sobol.random(ROUND).clip(1e-9, 1 - 1e-9))
            new = proposals[-1].mean + normal @ np.linalg.cholesky(proposals[-1].cov).T
            found = prior.logpdf(new) + thread_map(log_evidence, list(np.exp(new)))
            points, joint = np.vstack([points, new]), np.append(joint, found)
            ratios = joint - logsumexp([each.logpdf(points) for each in proposals], axis=0)
            if (ess := _ess(ratios)) >= ENOUGH_ESS:
                break
            deadline.check()
            bar.update(ess, ENOUGH_ESS, "integrating over the prior scales")
    # In order along the widest direction, so that evenly spaced picks cover it.
    order = np.argsort(points @ np.linalg.eigh(_fitted(points, ratios).cov)[1][:, -1])
    picks = np.searchsorted(softmax(ratios[order]).cumsum()[:-1], (np.arange(KEPT) + 0.5) / KEPT)
    return np.exp(points[order[picks]]), ess, float(logsumexp(ratios) - np.log(ROUND))


def _fitted(points: np.ndarray, ratios: np.ndarray) -> multivariate_normal:
    """Weights that rest on a few draws are flattened first."""
    while _ess(ratios) < LEAST_FITTED_ESS:
        ratios = 0.7 * ratios
    weights = softmax(ratios)
    covariance = np.atleast_2d(np.cov(points.T, aweights=weights)) + 1e-6 * np.eye(points.shape[1])
    return multivariate_normal(weights @ points, WIDENING * covariance)


def _ess(ratios: np.ndarray) -> float:
    return float(1 / (softmax(ratios) ** 2).sum())
