"""The weights of other fits, as starts for a sampler and as evidence against a reference."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ppl_compare.data.dataset import spaced
from ppl_compare.data.probes import Probes
from ppl_compare.data.problem import Problem
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import is_built_in
from ppl_compare.methods.sampling.mass import FAR
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.layers import Layers
from ppl_compare.posterior.linearised import LinearisedPosterior
from ppl_compare.posterior.masks import MaskPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.certificate import MIN_CHAINS
from ppl_compare.reference.chains import HMCPosterior

ROWS = 500  # at which a standardised network is matched to its original
TRIED = 12  # of a fit's draws, evenly spaced


def starting_from(network: Posterior, plan: Plan) -> Plan:
    """For a method that takes a start."""
    if not (is_built_in(plan.name) and hasattr(plan.options, "start")):
        return plan
    start = vectors(network, plan.problem)[0]
    # The fitted noise's last bits depend on the processor, and must not change the fit's key.
    start[plan.problem.network.size :] = start[plan.problem.network.size :].round(2)
    once = {"restarts": 1} if hasattr(plan.options, "restarts") else {}
    return replace(plan, options=replace(plan.options, start=start, **once))


def held_against(
    reference: HMCPosterior, fit: Posterior, probes: Probes
) -> tuple[HMCPosterior, list[np.ndarray]]:
    """The reference, with the grade that it keeps after a search from the fit's weights.

    Also those weights.
    """
    certificate = reference.certificate
    if reference.grade == "none" or reference.bound.has_one_mode or fit.draws is reference.draws:
        return reference, []
    assert certificate is not None
    assert reference.train is not None
    problem = Problem.pose(reference.model, reference.train)
    rivals, bound = vectors(fit, problem), problem.bound
    if fit.method != NETWORK:  # an audited network is tried however well it fits
        best = float(reference.log_likelihood.max())
        each = (bound.parameters(NUMPY, z) for z in rivals)
        gains = [bound.log_likelihood(NUMPY, w, problem.x, problem.y).sum() - best for w in each]
        rivals = [rivals[i] for i in np.argsort(gains)[::-1] if gains[i] > FAR][:MIN_CHAINS]
    if not rivals and certificate.looked_wider:
        return reference, []
    from ppl_compare.methods import hmc

    return hmc.held_against(reference, probes, rivals), rivals


def vectors(fit: Posterior, problem: Problem) -> list[np.ndarray]:
    """Some of its draws as the problem's z; none if they are no weights of that network."""
    ours, theirs = (
        {n: p.shape for n, p in each.network.parameters.items() if not p.positive}
        for each in (fit, problem)
    )
    rescaled = fit.model.standardize != problem.bound.spec.standardize
    layers = problem.network
    if rescaled:  # which leaves out any constant input
        dense = isinstance(layers, Layers) and layers.bias and not layers.conv
        alike = dense and not fit.model.standardize and [*ours.items()][1:] == [*theirs.items()][1:]
    if not (alike if rescaled else ours == theirs) or not isinstance(fit, WeightPosterior):
        return []
    single = fit.weight_average() if isinstance(fit, MaskPosterior) else fit
    count, found = math.prod(single.shape), []
    for index in spaced(count, TRIED):
        chain, draw = divmod(index, single.shape[1])
        one = single.take(chains=chain, draws=draw)
        weights: Weights = {name: values[0, 0] for name, values in one.draws.items()}
        if isinstance(fit, LinearisedPosterior):
            weights = fit.mode
        weights = {name: weights[name] for name in ours}
        weights = _standardised(weights, one, problem) if rescaled else weights
        found.append(np.r_[layers.whitened(weights), _log_parameters(one, problem)])
    return [z.astype(np.float32) for z in found if np.isfinite(z).all()]


def _log_parameters(one: Posterior, problem: Problem) -> np.ndarray:
    own, likelihood = one.likelihood_parameters(), problem.likelihood
    units, usual = (
        {NOISE: np.array(problem.encoding.y_sd)},
        likelihood.split(likelihood.start(problem.y)),
    )
    logs = [np.log(own[n][0, 0] / units.get(n, 1)) if n in own else usual[n] for n in usual]
    return np.concatenate([[], *logs])


def _standardised(weights: Weights, average: Posterior, problem: Problem) -> Weights:
    """Only plain dense layers with biases are. The last bias gives f its former mean."""
    layers: Any = problem.network
    encoding, likelihood, x = problem.encoding, problem.likelihood, problem.data.spaced(ROWS).x
    units, centre = likelihood.f_units(encoding.units), x[0].copy()  # a column left out is constant
    centre[[*encoding.used]] = encoding.x_mean
    sizes = np.array(units.sd[: likelihood.width])
    found = layers.in_units(weights, encoding.used, centre, encoding.x_sd, sizes)
    outputs = layers.apply(NUMPY, found, encoding.encode_x(x))
    wanted = (average.at(x)[0, 0] - units.mean) / units.sd

    def errors(shift: np.ndarray) -> np.ndarray:
        return (likelihood.to_f(NUMPY, outputs + shift) - wanted).mean(axis=0)

    bias = layers.last_layer[-1]
    return found | {bias: found[bias] + least_squares(errors, -outputs.mean(axis=0)).x}
