"""The steps of docs/science/mathematics.md that no fit needs, as functions that can be checked."""

from collections.abc import Mapping

import numpy as np
from internals import NUMPY, SAVINGS, Array, Layers, Namespace


def last_layer(
    phi: np.ndarray, y: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """For y = Φ u + noise and u ~ N(0, I): the posterior's mean and covariance, and log p(y)."""
    precision = np.eye(phi.shape[1]) + phi.T @ phi / noise**2
    mean = np.linalg.solve(precision, phi.T @ y / noise**2)
    energy = ((y - phi @ mean) ** 2).sum() / noise**2 + mean @ mean
    volume = 0.5 * np.linalg.slogdet(precision)[1] + len(y) * np.log(noise * np.sqrt(2 * np.pi))
    return mean, np.linalg.inv(precision), float(-0.5 * energy - volume)


def deep_process_draws(
    network: Layers, x: np.ndarray, count: int, rng: np.random.Generator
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
        inputs = getattr(NUMPY, network.activation)(sums)
    return sums


def features(network: Layers, layer: int, inputs: np.ndarray) -> np.ndarray:
    """Φ, of a weight layer's inputs (..., row, unit): its sums have the covariance ΦΦᵀ."""
    scaled = network.parameters[f"w{layer}"].sd * inputs
    ones = np.ones((*inputs.shape[:-1], int(network.bias)))
    return np.concatenate([scaled, network.prior.bias_sd * ones], axis=-1)


def random_features(
    network: Layers, weights: Mapping[str, np.ndarray], x: np.ndarray
) -> np.ndarray:
    """The last layer's Φ. With hidden weights from the prior, ΦΦᵀ estimates the covariance of f."""
    for layer in range(network.depth - 1):
        bias = weights[f"b{layer}"][..., None, :] if network.bias else 0
        x = getattr(NUMPY, network.activation)(x @ weights[f"w{layer}"] + bias)
    return features(network, network.depth - 1, x)


def kl(
    xp: Namespace, square: Array, sigma: Array, keep_logit: Array, k: int, form: str = "exact"
) -> Array:
    """KL(q ‖ prior) for one unit with `k` outgoing weights.

    The form "large-k" is ½ p ‖M‖² + ½ K (σ² − log σ² − 1) − H(p). In M, that is weight decay.
    """
    gaussian = 0.5 * (square + k * (sigma * sigma - 1)) - k * xp.log(sigma)
    return gaussian - SAVINGS[form](xp, square, sigma, keep_logit)


def sampled_kl(
    mean: np.ndarray, sigma: float, keep: float, draws: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The KL by Monte Carlo in all K dimensions, and its standard error."""
    w = (rng.uniform(size=(draws, 1)) < keep) * mean + sigma * rng.normal(size=(draws, len(mean)))
    on, off = (-0.5 * ((w - centre) ** 2).sum(axis=1) / sigma**2 for centre in (mean, 0))
    log_q = np.logaddexp(np.log(keep) + on, np.log1p(-keep) + off) - len(mean) * np.log(sigma)
    ratios = log_q + 0.5 * (w**2).sum(axis=1)
    return float(ratios.mean()), float(ratios.std(ddof=1) / np.sqrt(draws))
