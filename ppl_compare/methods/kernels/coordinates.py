"""The vector z that HMC moves: u and the log noise, changed so that longer steps are stable.

A leapfrog step must be short enough for the fastest oscillation, and a network has a few that are
far faster than the rest. Each change here slows some of them, and has a constant Jacobian, so the
posterior is the same.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.namespace import NUMPY, Array, Namespace
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.layers import Layers

NOISE_STRIDE, SCALE_STRIDE = 0.3, 0.5
TREND_DAMPING = 3.0  # how many times slower the trend moves, along the inputs' first component
SLOPE_REACH = 0.5  # a unit's mean slope changes over a bias of about 1 / SLOPE_REACH
TREND_UNITS = 16  # in a narrower layer, the direction that moves the trend turns too quickly


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coordinates:
    """`root` excludes `level_step` and `damping`."""

    stride: Array  # a unit of each coordinate; a diagonal mass matrix
    # z holds the mean of f over the rows in place of the output bias, so that this one
    # coordinate, with its own scale, moves the level of f and no other does.
    level_step: Array | None = None
    damping: Array | None = None  # (inputs, inputs); see `_damp_trend`
    # Linear regression: u = centre + root z, with root a square root of the posterior covariance.
    root: Array | None = None
    centre: Array | None = None

    def unpack(
        self, xp: Namespace, bound: BoundModel, z: Array, f_of: Callable[[Weights], Array]
    ) -> tuple[Array, Array, Array]:
        """u, the logarithms of the likelihood's parameters, and f at the training rows."""
        network: Any = bound.network
        z = z * self.stride
        u, logs = z[: network.size], z[network.size :]
        if self.root is not None:
            u, centre = u.reshape(-1, network.outputs), self.centre
            u = (centre[: len(u)] + (self.root * u.T[:, None]).sum(-1).T).ravel()  # type: ignore[index]
            logs = logs + centre[-1, : len(logs)]  # type: ignore[index]
        if self.damping is not None:
            u = _damp_trend(xp, network, self.damping, u)
        if self.level_step is None:
            return u, logs, f_of(network.weights(xp, u))
        bias = network.parameters[f"b{network.depth - 1}"]
        f = f_of({**network.weights(xp, u), bias.name: xp.asarray([0.0] * network.outputs)})
        shift = u[bias.span] * self.level_step - f.mean(0)
        return xp.concatenate([u[: bias.start], shift / bias.sd]), logs, f + shift

    def pack(self, bound: BoundModel, plain: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The z that `unpack` takes to these u and logarithms, for the training inputs x."""
        network: Any = bound.network
        u, logs = np.split(plain.astype(float), [network.size])
        if self.root is not None and self.centre is not None:
            moved = u.reshape(-1, network.outputs) - self.centre[:-1]
            u = np.linalg.solve(self.root, moved.T[..., None])[..., 0].T.ravel()
            logs = logs - self.centre[-1, : len(logs)]
        if self.level_step is not None:
            level = bound.f(NUMPY, network.weights(NUMPY, u), x).mean(axis=0)
            u[network.parameters[f"b{network.depth - 1}"].span] = level / self.level_step
        if self.damping is not None:
            one = np.eye(len(self.damping))
            u = _damp_trend(NUMPY, network, one - np.linalg.inv(one - self.damping), u)
        return (np.concatenate([u, logs]) / self.stride).astype(np.float32)


def choose(problem: Problem) -> Coordinates:
    """Tuned for layers under a Gaussian likelihood. For any other model, z is left as it is."""
    network, likelihood = problem.network, problem.likelihood
    stride = np.ones(problem.bound.size, np.float32)
    if type(network) is not Layers or not isinstance(likelihood, Gaussian):
        return Coordinates(stride)
    noise, rows = likelihood.largest_noise(problem.y), (problem.y == problem.y).sum(axis=0)
    noise_is_known = not likelihood.size or rows.min() >= 2 * network.inputs + 10
    if network.is_linear and not network.scales and noise_is_known:
        stride[network.size :] = 1 / np.sqrt(2 * rows[: likelihood.size])
        return Coordinates(stride, None, None, *_whitened_regression(problem, network, noise))
    stride[network.size :] = np.clip(3 / np.sqrt(2 * rows), NOISE_STRIDE, 1)[: likelihood.size]
    stride[: len(network.scales)] = SCALE_STRIDE
    spread = 2 * np.maximum(noise, 1) / np.sqrt(rows)
    levelled = network.bias and (spread < network.prior.bias_sd).all()
    level_step = spread.astype(np.float32) if levelled else None
    return Coordinates(stride, level_step, _damping(network, problem.x))


def _damp_trend(xp: Namespace, network: Layers, damping: Array, u: Array) -> Array:
    """Shrink the first layer's weights W along the one direction that tilts f.

    The linear trend of f is about W c, where c_j is unit j's outgoing weight times its mean slope.
    W becomes W − D (W c) cᵀ / |c|². As c does not depend on W, the Jacobian is det(I − D).
    """
    table = network.parameters
    first, c = table["w0"], u[table["w1"].span]
    if network.bias:
        b = u[table["b0"].span] * (SLOPE_REACH * network.prior.bias_sd)
        rectifies = network.activation in ("relu", "gelu")
        c = c * (1 + b * xp.rsqrt(1 + b * b)) if rectifies else c / (1 + b * b)
    w = u[first.span].reshape(first.shape)
    w = w - (damping * (w * c).sum(-1)).sum(-1)[:, None] * (c / (c * c).sum())
    return xp.concatenate([u[: first.start], w.ravel(), u[first.span.stop :]])


def _damping(network: Layers, x: np.ndarray) -> np.ndarray | None:
    """D, which slows each principal component of the inputs the more, the larger it is."""
    if network.conv:
        return None
    if network.widths[2:] != (1,) or network.widths[1] < max(TREND_UNITS, network.inputs):
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T, ddof=0)))
    if not variances[-1] > 0:
        return None
    speeds = (1 + (TREND_DAMPING**2 - 1) * variances / variances[-1]) ** -0.5
    return ((axes * (1 - speeds)) @ axes.T).astype(np.float32)


def _whitened_regression(
    problem: Problem, network: Layers, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The root and the centre."""
    learns_noise, y = bool(problem.likelihood.size), problem.y.astype(float)
    design = problem.x.astype(float) * network.parameters["w0"].sd
    if network.bias:
        design = np.column_stack([design, np.full(problem.rows, network.prior.bias_sd)])
    roots, centres = [], []
    for column, sd in zip(y.T, noise, strict=True):
        x, known = design[column == column], column[column == column]
        eigenvalues, axes = np.linalg.eigh(x.T @ x)
        for _ in range(10 if learns_noise else 1):
            precision = 1 + np.maximum(eigenvalues, 0) / sd**2
            mean = axes @ (axes.T @ (x.T @ known) / sd**2 / precision)
            if learns_noise:
                freedom = len(x) - (1 - 1 / precision).sum()
                sd = max(np.sqrt(((known - x @ mean) ** 2).sum() / freedom), 1e-6)
        roots.append(axes / np.sqrt(precision))
        centres.append([*mean, np.log(sd)])
    return np.array(roots, np.float32), np.array(centres, np.float32).T
