"""Classes under one kernel, by Laplace's approximation: a Gaussian at the mode of the logits.

Only contrasts between the logits meet the data, so Newton's method works on those. With W = S² the
likelihood's curvature and C the prior's covariance, all goes through B = I + S C S, which is well
conditioned (Rasmussen and Williams, 2006, chapter 3).
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, helmert
from scipy.special import log_softmax, softmax

from ppl_compare.data.problem import Problem
from ppl_compare.model.spectrum import Spectrum
from ppl_compare.seeds import stratified_normal

MOST_STEPS, SETTLED = 100, 1e-7  # nats
JITTER = 1e-5  # over the prior's largest sd of a logit, so that the latent values have a density
HARMLESS = 0.05  # logits


class Laplace:
    description = "Laplace's approximation"

    @staticmethod
    def coupled(problem: Problem) -> int:
        """How many functions are solved for together."""
        return problem.likelihood.outputs - 1

    def __init__(self, problem: Problem, covariance: np.ndarray) -> None:
        self.y, self.contrasts = problem.y.astype(float), helmert(problem.likelihood.outputs)
        self.jitter = JITTER * np.sqrt(covariance.diagonal().max() or 1.0)
        self.precise = self.jitter < HARMLESS
        self.covariance = covariance + self.jitter**2 * np.eye(problem.rows)
        a = np.zeros((problem.rows, len(self.contrasts)))  # the contrasts are C a
        height, self.converged = self._log_joint(a), False
        for _ in range(MOST_STEPS):
            step = self._newton(self.covariance @ a) - a
            reached, a = max(
                ((self._log_joint(a + share * step), a + share * step) for share in (1, 0.3, 0.03)),
                key=lambda pair: pair[0],
            )
            self.converged, height = abs(reached - height) < SETTLED, reached
            if self.converged:
                break
        self.mode = self.covariance @ a
        self.log_evidence = height - float(np.log(self.factor[0].diagonal()).sum())

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draws of the prior, each moved as a Gaussian likelihood of curvature W would move it."""
        root, (rows, classes) = Spectrum.of(self.covariance).root, self.y.shape
        prior = np.tensordot(root, stratified_normal(rng, count, rows, classes), (1, 1)).mT
        seen = self.root @ self.contrasts @ prior + rng.normal(size=(*self.mode.shape, count))
        moved = self.mode[..., None] - np.tensordot(self.covariance, self._through(seen), 1)
        latent = np.moveaxis(prior + self.contrasts.T @ moved, -1, 0)
        return {"latent": latent, "latent_sd": np.full(count, self.jitter)}

    def _log_joint(self, a: np.ndarray) -> float:
        g = self.covariance @ a
        return float((self.y * log_softmax(g @ self.contrasts, axis=1)).sum() - 0.5 * (a * g).sum())

    def _newton(self, g: np.ndarray) -> np.ndarray:
        """The next a. It leaves S and B's factor as they are at the contrasts g."""
        p, size = softmax(g @ self.contrasts, axis=1), g.shape[1]
        mean = p @ self.contrasts.T
        curvature = (self.contrasts * p[:, None]) @ self.contrasts.T - mean[..., None] * mean[
            :, None
        ]
        values, axes = np.linalg.eigh(curvature)
        self.root = (axes * np.sqrt(values.clip(0))[:, None]) @ axes.mT  # (row, contrast, contrast)
        stacked = self.root.reshape(-1, size)
        products = (stacked @ stacked.T).reshape(*g.shape, *g.shape)
        products *= self.covariance[:, None, :, None]
        self.factor = cho_factor(products.reshape(g.size, -1) + np.eye(g.size), check_finite=False)
        b = (curvature @ g[..., None])[..., 0] + (self.y - p) @ self.contrasts.T
        return b - self._through(self.root @ (self.covariance @ b)[..., None])[..., 0]

    def _through(self, values: np.ndarray) -> np.ndarray:
        """S B⁻¹ times (row, contrast, any)."""
        solved = cho_solve(self.factor, values.reshape(-1, values.shape[-1]), check_finite=False)
        return self.root @ solved.reshape(values.shape)
