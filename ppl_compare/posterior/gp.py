"""Draws of a Gaussian process, which has no weights.

Each draw holds its prior scales and its `latent` values: f at the training rows, plus a noise of
sd `latent_sd`. Given those, f anywhere else is Gaussian, and independent across outputs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import logsumexp

from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.predictive import Columns
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.networks.kernel import Kernel, squared_exponential
from ppl_compare.model.priors import HALF_LOG_2PI
from ppl_compare.model.spectrum import Spectrum
from ppl_compare.parallel import thread_map
from ppl_compare.posterior.posterior import CHUNK_VALUES, Posterior
from ppl_compare.seeds import generator, stratified_normal

KERNELS = {"network": Kernel.of, "squared-exponential": squared_exponential}
MOST_JOINT_POINTS = 5_000
FITTED_NOISE = "fitted_noise_sd"  # kept where another noise is put in its place


def kernel_of(name: str, bound: BoundModel, scales: Sequence[float]) -> Kernel:
    """Of each output of f. Two that share one of the network's have half its covariance each."""
    network: Any = bound.network
    return KERNELS[name](network, scales, bound.likelihood.width / bound.likelihood.outputs)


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
class GPPosterior(Posterior):
    """A draw is one function within a call of `functions`, but not from one call to the next."""

    kind: ClassVar[str] = "process"

    @property
    def prediction_cost(self) -> int:
        """A triangular solve for each kernel, and a product for each draw."""
        _, draws, rows, outputs = self.draws["latent"].shape
        kernels = np.unique([self.draws[n][0] for n in ("latent_sd", *self.network.scales)], axis=1)
        return rows * (kernels.shape[1] * rows // 2 + draws * outputs)

    def exact_log_scores(self, x: np.ndarray, y: np.ndarray) -> Columns:
        """Given a draw's scales and noise, a new target is Gaussian, far beyond any draw of f."""
        if not self.likelihood.quadratic:
            return {}
        if self.train is None:
            raise InputError("gp is scored from its training rows; give them to load_posterior.")
        encoding, noise = self.encoding, self.noise()[:, 0] / self.encoding.y_sd
        x, y, seen = encoding.encode_x(x), encoding.encode_y(y), encoding.encode_y(self.train.y)
        train = encoding.encode_x(self.train.x)
        fitted = np.maximum(self._fitted_noise()[0], self.draws["latent_sd"].T)

        def log_sum(part: Conditional) -> np.ndarray:
            """Over the draws that share a kernel. Their noises lie on a grid, so many are equal."""
            spectrum = Spectrum.of(part.kernel.covariance(train, train))
            pairs, counts = np.unique(
                np.stack([fitted, noise], 1)[part.draws], axis=0, return_counts=True
            )
            inverse = 1 / (spectrum.variances[:, None, None] + pairs[:, 0] ** 2)
            coefficients, sums = inverse * (spectrum.axes.T @ seen)[:, None], []
            size = max(1, CHUNK_VALUES // max(len(train), inverse[0].size))
            for rows in (slice(start, start + size) for start in range(0, len(x), size)):
                cross = part.kernel.covariance(x[rows], train) @ spectrum.axes
                mean = np.tensordot(cross, coefficients, 1)  # (row, noise, output)
                prior = part.kernel.variance(x[rows])[:, None, None]
                variance = (prior - np.tensordot(cross**2, inverse, 1)).clip(0) + pairs[:, 1] ** 2
                each = -0.5 * ((y[rows, None] - mean) ** 2 / variance + np.log(variance))
                each -= HALF_LOG_2PI + np.log(encoding.y_sd)
                both = np.dstack([np.nansum(each, axis=-1), each])
                sums.append(logsumexp(both, axis=1, b=counts[:, None]))
            return np.concatenate(sums)

        total = logsumexp(thread_map(log_sum, self._conditionals), axis=0) - np.log(len(noise))
        return {"joint": total[:, 0], "alone": total[:, 1:]}

    def with_parameters(self, parameters: Mapping[str, np.ndarray]) -> Self:
        fitted = {FITTED_NOISE: self._fitted_noise()} if NOISE in parameters else {}
        changed = super().with_parameters(parameters)
        return replace(changed, draws={**changed.draws, **fitted})

    def _fitted_noise(self) -> np.ndarray:
        own = self.noise().swapaxes(0, 1) / self.encoding.y_sd
        return self.draws.get(FITTED_NOISE, own)

    def _f(self, x: np.ndarray) -> np.ndarray:
        points, back = np.unique(self.encoding.encode_x(x), axis=0, return_inverse=True)
        if len(points) > MOST_JOINT_POINTS:
            raise InputError(
                f"A Gaussian process is drawn at up to {MOST_JOINT_POINTS:,} points together, not "
                f"{len(points):,}; give fewer, or use predict, which takes any number."
            )
        count, outputs = self.shape[1], self.likelihood.outputs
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
        parts, normal = self._conditionals, self._normal(self.shape[1])

        def marginal_f(x: np.ndarray) -> np.ndarray:
            points, f = self.encoding.encode_x(x), normal.repeat(len(x), axis=1)
            for part in parts:
                means, explained = part(points)
                left = part.kernel.variance(points) - (explained**2).sum(axis=0)
                f[part.draws] = means + np.sqrt(left.clip(0))[:, None] * f[part.draws]
            return self.encoding.decode_f(f)

        return marginal_f

    def _normal(self, count: int) -> np.ndarray:
        """Shared by all rows, and of mean 0 and sd 1 exactly, so that the moments are exact."""
        rng = generator(self.record.seed, "gp", "marginals")
        normal = stratified_normal(rng, count, 1, self.likelihood.outputs)
        return (normal - normal.mean(axis=0)) / (normal.std(axis=0) + 1e-300)

    def as_module(self, kept: np.ndarray, wrap: Callable[[int], Any]) -> Any:
        from ppl_compare.model.serving.draws import ProcessDraws

        some: Any = self.take(draws=kept)
        parts, normal = some._conditionals, self._normal(len(kept))
        tables = [
            (p.kernel, {"root": p.root, "coefficients": p.coefficients, "normal": normal[p.draws]})
            for p in parts
        ]
        order = np.concatenate([part.draws for part in parts]).argsort()
        return ProcessDraws(self.bound, self.encoding, parts[0].train, tables, order)

    @cached_property
    def _conditionals(self) -> list[Conditional]:
        train, draws = self.groups["process"]["x"].to_numpy(), self.draws
        settings = np.column_stack([draws[n][0] for n in ("latent_sd", *self.network.scales)])
        distinct, which = np.unique(settings, axis=0, return_inverse=True)

        def conditional(index: int) -> Conditional:
            (sd, *scales), own = distinct[index], np.flatnonzero(which == index)
            kernel = kernel_of(self.record.settings["kernel"], self.bound, scales)
            root = cholesky(
                kernel.covariance(train, train) + sd**2 * np.eye(len(train)), lower=True
            )
            latent = draws["latent"][0, own].swapaxes(0, 1).reshape(len(train), -1)
            return Conditional(own, kernel, train, root, cho_solve((root, True), latent))

        return thread_map(conditional, range(len(distinct)))
