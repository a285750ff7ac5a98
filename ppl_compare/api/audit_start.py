"""An audited network's trained weights, as the start of a sampler of the reference's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ppl_compare.api.modules import some_rows
from ppl_compare.data.problem import Problem
from ppl_compare.methods.plan import Plan
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Weights
from ppl_compare.posterior.posterior import Posterior


def starting_from(network: Posterior, plan: Plan) -> Plan:
    """For a method that takes a start."""
    if not hasattr(plan.options, "start"):
        return plan
    return replace(plan, options=replace(plan.options, start=z_of(network, plan.problem)))


def z_of(network: Posterior, problem: Problem) -> np.ndarray:
    """Of the network with its dropout averaged out."""
    average, own = network.weight_average(), network.likelihood_parameters()
    weights: Weights = {name: average.draws[name][0, 0] for name in network.network.parameters}
    if problem.bound.spec.standardize:
        weights = _standardised(weights, average, problem)
    units = {NOISE: np.array(problem.encoding.y_sd)}
    logs = [np.log(own[name][0, 0] / units.get(name, 1)) for name in problem.likelihood.priors]
    return np.concatenate([problem.network.whitened(weights), *logs]).astype(np.float32)


def _standardised(weights: Weights, average: Posterior, problem: Problem) -> Weights:
    """Only plain dense layers with biases are. The last bias gives f its former mean."""
    layers: Any = problem.network
    encoding, likelihood, x = problem.encoding, problem.likelihood, some_rows(problem.data).x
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
