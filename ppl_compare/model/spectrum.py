"""A Gaussian process's covariance at the training rows, diagonalised."""

from dataclasses import dataclass

import numpy as np

from ppl_compare.model.priors import HALF_LOG_2PI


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
