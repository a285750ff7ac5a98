"""Regression under one kernel: exact, with a learned noise integrated on a fine grid."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_compare.data.problem import Problem
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.spectrum import Spectrum
from ppl_compare.seeds import stratified_normal, stratified_uniform

LEAST_NOISE = 1e-5  # over the prior's largest sd of f; below it, double precision fails
HARMLESS = 1e-3  # of the target's sd; a noise may be raised to this
GRID = 200  # points in each of two passes over the log noise


class Regression:
    converged, description = True, "Exact"

    @staticmethod
    def coupled(problem: Problem) -> int:
        return 1

    def __init__(self, problem: Problem, covariance: np.ndarray) -> None:
        likelihood, self.learns_noise = problem.likelihood, NOISE in problem.likelihood.priors
        self.y, self.spectrum = problem.encoding.encode_y(problem.data.y), Spectrum.of(covariance)
        least = LEAST_NOISE * np.sqrt(covariance.diagonal().max() or 1.0)
        # For each output: the values that its noise may take, and the log joint of each with y.
        self.noises, self.joints = [], []
        for output, y in enumerate(self.y.T[..., None]):
            if self.learns_noise:
                noise, joint = self._grid(y, least, likelihood.priors[NOISE])
            else:
                noise = np.array([max(likelihood.fixed[NOISE][output], least)])
                joint = self.spectrum.log_evidence(y, noise)[:, 0]
            self.noises.append(noise)
            self.joints.append(joint)
        floored = any(
            n[j.argmax()] < 2 * least for n, j in zip(self.noises, self.joints, strict=True)
        )
        self.precise = not floored or least < HARMLESS * (self.y.std(axis=0).min() or 1.0)
        self.log_evidence = float(sum(map(logsumexp, self.joints)))

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The least noise drawn stays in the latent values, and the rest is taken out of y."""
        noise = np.column_stack(
            [
                values[
                    np.searchsorted(softmax(joint).cumsum()[:-1], stratified_uniform(rng, count))
                ]
                for values, joint in zip(self.noises, self.joints, strict=True)
            ]
        )
        latent, kept = np.broadcast_to(self.y, (count, *self.y.shape)), noise.min()
        if np.ptp(noise):
            variances, axes = self.spectrum.variances[:, None], self.spectrum.axes
            share = (variances + kept**2) / (variances + noise[:, None] ** 2)
            # As a product: two squares of one number may round apart, to a negative difference.
            spread = np.sqrt(share * ((noise - kept) * (noise + kept))[:, None])
            along = share * (axes.T @ self.y) + spread * stratified_normal(rng, *share.shape)
            latent = np.tensordot(along, axes, (1, 1)).mT
        found = {"latent": latent, "latent_sd": np.full(count, kept)}
        return found | ({NOISE: noise} if self.learns_noise else {})

    def _grid(self, y: np.ndarray, least: float, prior: Any) -> tuple[np.ndarray, np.ndarray]:
        """A wide pass finds the mass, and a narrow one resolves it."""
        low, high = np.log([least, 10 * max(least, prior.scale, np.sqrt((y**2).mean()))])
        for _ in range(2):
            log_noise, step = np.linspace(low, high, GRID, retstep=True)
            noise = np.exp(log_noise)
            log_prior = prior.log_prob_of_log(NUMPY, log_noise[:, None])
            joint = self.spectrum.log_evidence(y, noise)[:, 0] + log_prior + np.log(step)
            mass = log_noise[joint > joint.max() - 25]
            low, high = max(mass[0] - step, low), mass[-1] + step
        return noise, joint
