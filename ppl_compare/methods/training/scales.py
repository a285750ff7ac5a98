"""How large each parameter is likely to be, which sets its start and its learning rate."""

import math

import numpy as np

from ppl_compare.data.problem import Problem

HE_SD = math.sqrt(2)


def natural_units(problem: Problem) -> np.ndarray:
    """For each entry of u, the change that moves f by about the target's own size.

    A vague prior would be a poor start, and a step sized by it would kill every ReLU at once.
    """
    network = problem.network
    x_size = np.sqrt(np.einsum("ij,ij->j", problem.x, problem.x, dtype=float) / problem.rows)
    y_size = 1.0 if network.categorical else np.sqrt((problem.y.astype(float) ** 2).mean(axis=0))
    units = np.ones(network.size)
    for layer in range(len(network.model.conv)):
        conv, pixel = network.parameters[f"conv{layer}"], 1.0 if layer else x_size.max() or 1.0
        units[conv.span] = HE_SD / math.sqrt(conv.shape[0]) / pixel / conv.sd
        if bias := network.parameters.get(f"conv_bias{layer}"):
            units[bias.span] = 1 / bias.sd
        x_size = np.ones(network.widths[0])
    for layer, fan_in in enumerate(network.widths[:-1]):
        size = np.where(y_size > 0, y_size, 1.0) if layer == network.layers - 1 else 1.0
        inputs = np.where(x_size > 0, x_size, 1.0)[:, None] if layer == 0 else 1.0
        for name, value in ((f"w{layer}", HE_SD / math.sqrt(fan_in) / inputs), (f"b{layer}", 1.0)):
            if row := network.parameters.get(name):
                units[row.span] = np.broadcast_to(value * size / row.sd, row.shape).ravel()
    return units


def first_log_noise(problem: Problem) -> np.ndarray:
    """A low start, so that the network tries to explain the data before it calls them noise."""
    spread = problem.y.std(axis=0)
    return np.log(0.2 * np.where(spread > 0, spread, 1.0))
