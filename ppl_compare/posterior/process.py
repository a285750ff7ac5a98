"""Draws of a Gaussian process, which has no weights.

Each draw holds its prior scales and its `latent` values: f at the training rows, plus a noise of
sd `latent_sd`. Given those, f anywhere else is Gaussian, and independent across outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from ppl_compare.errors import InputError
from ppl_compare.model.kernel import Kernel, squared_exponential
from ppl_compare.model.process import Spectrum
from ppl_compare.parallel import thread_map
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator, stratified_normal

KERNELS = {"network": Kernel.of, "squared-exponential": squared_exponential}
MOST_JOINT_POINTS = 5_000


@dataclass(frozen=True)
class Conditional:
    """f given the latent values, for the draws that share one kernel."""

    draws: np.ndarray  # their positions
    kernel: Kernel
    train: np.ndarray
    root: np.ndarray  # the Cholesky factor of the latent values' covariance
    coefficients: np.ndarray  # (row, draw × output)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means (draw, point, output), and V, such that the covariance is the prior's − VᵀV."""
        cross = self.kernel.covariance(x, self.train)
        means = (cross @ self.coefficients).reshape(len(x), len(self.draws), -1).swapaxes(0, 1)
        return means, solve_triangular(self.root, cross.T, lower=True, check_finite=False)


@dataclass(frozen=True, eq=False, repr=False)
class ProcessPosterior(Posterior):
    """A draw is one function within a call of `functions`, but not from one call to the next."""

    kind: ClassVar[str] = "process"

    def _f(self, x: np.ndarray) -> np.ndarray:
        points, back = np.unique(self.encoding.encode_x(x), axis=0, return_inverse=True)
        if len(points) > MOST_JOINT_POINTS:
            raise InputError(
                f"A Gaussian process is drawn at up to {MOST_JOINT_POINTS:,} points together, not "
                f"{len(points):,}; give fewer, or use predict, which takes any number."
            )
        count, outputs = self.shape[1], self.network.outputs
        f = stratified_normal(generator(self.record.seed, "gp", "f"), count, len(points), outputs)

        def draw(part: Conditional) -> None:
            means, explained = part(points)
            left = Spectrum.of(part.kernel.covariance(points, points) - explained.T @ explained)
            # The symmetric root does not depend on the signs that a library gives the axes.
            spread = np.tensordot(f[part.draws], left.root @ left.axes.T, (1, 0))
            f[part.draws] = means + spread.mT

        thread_map(draw, self._conditionals)
        return self.encoding.decode_f(f[:, back.ravel()])

    def _marginals(self) -> Callable[[np.ndarray], np.ndarray]:
        parts, rng = self._conditionals, generator(self.record.seed, "gp", "marginals")
        # Shared by all rows, and of mean 0 and sd 1 exactly, so that the moments are exact.
        normal = stratified_normal(rng, self.shape[1], 1, self.network.outputs)
        normal = (normal - normal.mean(axis=0)) / (normal.std(axis=0) + 1e-300)

        def marginal_f(x: np.ndarray) -> np.ndarray:
            points, f = self.encoding.encode_x(x), normal.repeat(len(x), axis=1)
            for part in parts:
                means, explained = part(points)
                left = part.kernel.variance(points) - (explained**2).sum(axis=0)
                f[part.draws] = means + np.sqrt(left.clip(0))[:, None] * f[part.draws]
            return self.encoding.decode_f(f)

        return marginal_f

    @cached_property
    def _conditionals(self) -> list[Conditional]:
        train, draws = self.groups["process"]["x"].to_numpy(), self.draws
        settings = np.column_stack([draws[n][0] for n in ("latent_sd", *self.network.scales)])
        distinct, which = np.unique(settings, axis=0, return_inverse=True)

        def conditional(index: int) -> Conditional:
            (sd, *scales), own = distinct[index], np.flatnonzero(which == index)
            kernel = KERNELS[self.record.settings["kernel"]](self.network, scales)
            root = cholesky(
                kernel.covariance(train, train) + sd**2 * np.eye(len(train)), lower=True
            )
            latent = draws["latent"][0, own].swapaxes(0, 1).reshape(len(train), -1)
            return Conditional(own, kernel, train, root, cho_solve((root, True), latent))

        return thread_map(conditional, range(len(distinct)))
