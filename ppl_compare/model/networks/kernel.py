"""The network's kernel: the covariance of its prior, and all that is left of it at infinite width.

A layer's sums a have the covariance weight_sd² K + bias_sd², where K is the mean product of its
inputs. The next layer's K is E[σ(a) σ(a′)], for Gaussian sums.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ppl_compare.model.namespace import Array
from ppl_compare.model.networks.layers import Layers

NODES = 6  # of the quadrature for tanh and sigmoid, whose error is then under 1e-5 at any scale
BLOCK = 30_000  # entries worked at once, so that they stay in the processor's cache

# From NumPy or torch, the sums' covariance and their two variances to E[σ(a) σ(a′)].
Expectation = Callable[[Any, Array, Array, Array], Array]


def _relu(xp: Any, c: Array, v: Array, w: Array) -> Array:
    """The arc-cosine kernel (Cho and Saul, 2009)."""
    sine = xp.sqrt((v * w - c * c).clip(0))
    return (sine + c * xp.arctan2(sine, -c)) / (2 * math.pi)


def _tanh(xp: Any, c: Array, v: Array, w: Array) -> Array:
    """tanh(a) is the mean of 2 Φ(a / s) − 1 over Kolmogorov's distribution of s.

    Each pair of scales has a closed form (Williams, 1997). A quadrature over the sums themselves
    would need ever more nodes as they grow.
    """
    scales, weights = (each.tolist() for each in _kolmogorov_rule())
    total = 0 * c
    for first, weight in zip(scales, weights, strict=True):
        left = c / xp.sqrt(first**2 + v)
        for second, other in zip(scales, weights, strict=True):
            total += weight * other * xp.arcsin((left / xp.sqrt(second**2 + w)).clip(-1, 1))
    return 2 / math.pi * total


def _sigmoid(xp: Any, c: Array, v: Array, w: Array) -> Array:
    return (1 + _tanh(xp, c / 4, v / 4, w / 4)) / 4


def _gelu(xp: Any, c: Array, v: Array, w: Array) -> Array:
    """Stein's lemma, twice, on a a′ times the indicator of an orthant."""
    rest = (1 + v + w) + (v * w - c * c).clip(0)
    tangents = v * w + c * c * (1 - v * w) / ((1 + v) * (1 + w))
    return (tangents / xp.sqrt(rest) + c * xp.arctan2(xp.sqrt(rest), -c)) / (2 * math.pi)


def _cosine(xp: Any, c: Array, v: Array, w: Array) -> Array:
    """For units √2 cos(a + phase), with uniform phases: the squared-exponential kernel."""
    return xp.exp((c - (v + w) / 2).clip(None, 0))


EXPECTATIONS: dict[str, Expectation] = {
    "relu": _relu,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "gelu": _gelu,
    "cosine": _cosine,
}


@dataclass(frozen=True)
class Kernel:
    """On inputs (row, input) as the network sees them."""

    activation: str
    weight_sds: tuple[float, ...]  # one for each weight layer
    bias_sd: float  # 0 without biases
    share: float = 1.0  # of the last sums' covariance that each output of f has
    xp: Any = None  # torch, to serve it; NumPy itself would not pickle

    @classmethod
    def of(cls, network: Layers, learned: Sequence[float] = (), share: float = 1.0) -> "Kernel":
        """`learned` gives the scales that the model leaves open."""
        scales = learned if network.scales else network.prior.weight_sd
        weight_sds = tuple(np.broadcast_to(scales, network.depth).tolist())
        return cls(network.activation, weight_sds, network.prior.bias_sd * network.bias, share)

    def __call__(self, x: np.ndarray, other: np.ndarray) -> np.ndarray:
        """K: the mean product of the last hidden layer's units, or of the inputs without one."""
        products = x @ other.T / x.shape[1]
        left, right = self._variances(x)[:-1], self._variances(other)[:-1]
        if self.xp:
            return self._through_layers(products, left, right)
        rows = max(1, BLOCK // max(len(other), 1))
        for part in (slice(start, start + rows) for start in range(0, len(x), rows)):
            products[part] = self._through_layers(products[part], [v[part] for v in left], right)
        return products

    def _through_layers(self, products: Array, left: list[Array], right: list[Array]) -> Array:
        for sd, v, w in zip(self.weight_sds, left, right, strict=False):
            sums = sd**2 * products + self.bias_sd**2
            products = EXPECTATIONS[self.activation](self.xp or np, sums, v[:, None], w)
        return products

    def covariance(self, x: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of each output."""
        return self.share * (self.weight_sds[-1] ** 2 * self(x, other) + self.bias_sd**2)

    def variance(self, x: np.ndarray) -> np.ndarray:
        return self.share * self._variances(x)[-1]

    def _variances(self, x: np.ndarray) -> list[np.ndarray]:
        """Of the sums of each weight layer."""
        found = [self.weight_sds[0] ** 2 * (x * x).mean(1) + self.bias_sd**2]
        for sd in self.weight_sds[1:]:
            v = found[-1]
            found.append(
                sd**2 * EXPECTATIONS[self.activation](self.xp or np, v, v, v) + self.bias_sd**2
            )
        return found


def squared_exponential(
    network: Layers, learned: Sequence[float] = (), share: float = 1.0
) -> Kernel:
    """The paper's baseline, exp(−‖x − x′‖² / 2l²), with l the inverse of a first weight's sd."""
    return replace(Kernel.of(network, learned, share), activation="cosine")


@cache
def _kolmogorov_rule() -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights, in the logarithm of the scale (Golub and Welsch, 1969)."""
    from scipy.stats import kstwobign

    t = np.linspace(-2, 1.8, 800)
    mass = kstwobign.pdf(np.exp(t)) * np.exp(t)
    basis = np.linalg.qr(np.sqrt(mass)[:, None] * np.vander(t, NODES, increasing=True))[0]
    nodes, vectors = np.linalg.eigh(basis.T * t @ basis)
    return np.exp(nodes), vectors[0] ** 2
