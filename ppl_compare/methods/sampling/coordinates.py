"""The vector z that HMC moves: u and the log noise, changed so that longer steps are stable.

Each change has a constant Jacobian, so the posterior is the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.model import JAX
from ppl_compare.model.namespace import Array
from ppl_compare.model.network import Network, Weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coordinates:
    """At most one of `level_step` and `root` is set."""

    # z holds the mean of f over the rows in place of the output bias. Moving that mean is by far
    # the stiffest motion of a network, and now it belongs to one coordinate with its own scale.
    level_step: Array | None = None
    # Linear regression: u = centre + root z, with root a square root of the posterior covariance.
    root: Array | None = None
    centre: Array | None = None
    noise_step: Array = 1.0

    def unpack(
        self, network: Network, z: Array, forward: Callable[[Weights], Array]
    ) -> tuple[Array, Array | None, Array]:
        """u, the log noise if it is learned, and f at the training rows."""
        u, log_noise = z[: network.size], None
        if network.learns_noise:
            log_noise = z[network.size :] * self.noise_step
        if self.root is not None:
            u, centre = u.reshape(-1, network.outputs), self.centre
            u = (centre[: len(u)] + (self.root * u.T[:, None]).sum(-1).T).ravel()  # type: ignore[index]
            if log_noise is not None:
                log_noise = log_noise + centre[-1]  # type: ignore[index]
        if self.level_step is None:
            return u, log_noise, forward(network.weights(JAX, u))
        bias = network.parameters[f"b{network.layers - 1}"]
        f = forward({**network.weights(JAX, u), bias.name: JAX.asarray([0.0] * network.outputs)})
        shift = u[bias.span] * self.level_step - f.mean(0)
        return jax.numpy.concatenate([u[: bias.start], shift / bias.sd]), log_noise, f + shift


def choose(problem: Problem) -> Coordinates:
    network = problem.network
    if network.categorical:
        return Coordinates()
    noise_is_known = not network.learns_noise or problem.rows >= 2 * network.inputs + 10
    if not network.model.hidden and not network.learns_scales and noise_is_known:
        return _whitened_regression(problem)
    noise = largest_noise(problem)
    spread = 2 * np.maximum(noise, 1) / math.sqrt(problem.rows)
    if network.model.bias and (spread < network.model.prior.bias_sd).all():
        return Coordinates(level_step=spread.astype(np.float32))
    return Coordinates()


def largest_noise(problem: Problem) -> np.ndarray:
    """The fixed noise, or the most that a learned one has to explain."""
    if problem.network.fixed_noise is not None:
        return np.array(problem.network.fixed_noise)
    return np.where((spread := problem.y.std(axis=0)) > 0, spread, 1.0)


def _whitened_regression(problem: Problem) -> Coordinates:
    network, y = problem.network, problem.y.astype(float)
    design = problem.x.astype(float) * network.parameters["w0"].sd
    if network.model.bias:
        design = np.column_stack([design, np.full(problem.rows, network.model.prior.bias_sd)])
    eigenvalues, axes = np.linalg.eigh(design.T @ design)
    noise = largest_noise(problem)
    for _ in range(10 if network.learns_noise else 1):
        precision = 1 + np.maximum(eigenvalues, 0)[:, None] / noise**2
        mean = axes @ (axes.T @ design.T @ y / noise**2 / precision)
        if network.learns_noise:
            freedom = problem.rows - (1 - 1 / precision).sum(axis=0)
            noise = np.sqrt(((y - design @ mean) ** 2).sum(axis=0) / freedom).clip(1e-6)
    return Coordinates(
        root=(axes / np.sqrt(precision.T)[:, None]).astype(np.float32),
        centre=np.vstack([mean, np.log(noise)]).astype(np.float32),
        noise_step=np.float32(1 / math.sqrt(2 * problem.rows)),
    )
