"""Gaussian-process regression, in function space and in the weight space of a last layer."""

from dataclasses import dataclass

import numpy as np

from ppl_compare.model.kernel import features
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import HALF_LOG_2PI, Network


@dataclass(frozen=True)
class Spectrum:
    """A prior covariance C of f at the training rows, in the axes where any noise is cheap."""

    variances: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, covariance: np.ndarray) -> "Spectrum":
        variances, axes = np.linalg.eigh(covariance)
        return cls(variances.clip(0), axes)

    @property
    def root(self) -> np.ndarray:
        return self.axes * np.sqrt(self.variances)

    def log_evidence(self, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """log N(y; 0, C + noise² I), as (noise, output), for y (row, output)."""
        total = self.variances + noise[:, None] ** 2
        misfit = (1 / total) @ (self.axes.T @ y) ** 2
        return -0.5 * (misfit + np.log(total).sum(axis=1, keepdims=True)) - len(y) * HALF_LOG_2PI


def last_layer(
    phi: np.ndarray, y: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """For y = Φ u + noise and u ~ N(0, I): the posterior's mean and covariance, and log p(y)."""
    precision = np.eye(phi.shape[1]) + phi.T @ phi / noise**2
    mean = np.linalg.solve(precision, phi.T @ y / noise**2)
    energy = ((y - phi @ mean) ** 2).sum() / noise**2 + mean @ mean
    volume = 0.5 * np.linalg.slogdet(precision)[1] + len(y) * (np.log(noise) + HALF_LOG_2PI)
    return mean, np.linalg.inv(precision), float(-0.5 * energy - volume)


def deep_process_draws(
    network: Network, x: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """f (draw, row, output) from a stack of processes of finite rank, with no weights at all.

    Each unit's sums are N(0, ΦΦᵀ), with Φ from the layer before. This is the network's own prior.
    """
    inputs = x
    for layer, units in enumerate(network.widths[1:]):
        phi = features(network, layer, inputs)
        variances, axes = np.linalg.eigh(phi @ phi.mT)
        normal = rng.normal(size=(count, len(x), units))
        sums = axes @ (np.sqrt(variances.clip(0))[..., None] * normal)
        inputs = getattr(NUMPY, network.model.activation)(sums)
    return sums
