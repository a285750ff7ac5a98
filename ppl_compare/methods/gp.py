"""The Gaussian process that the model becomes as its hidden layers grow without end."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import cho_factor, cho_solve, helmert
from scipy.special import log_softmax, logsumexp, ndtri, softmax
from scipy.stats import multivariate_normal, qmc

from ppl_compare import progress
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count, unknown
from ppl_compare.methods import deadline
from ppl_compare.methods.devices import Device
from ppl_compare.model.likelihoods.categorical import Categorical
from ppl_compare.model.likelihoods.gaussian import Gaussian
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.spectrum import Spectrum
from ppl_compare.parallel import one_blas_thread, thread_map
from ppl_compare.posterior.gp import KERNELS, GPPosterior, kernel_of
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.seeds import generator, stratified_normal, stratified_uniform

REVISION = 2
MOST_VALUES = 10**9  # draws × rows × outputs
MOST_ROWS, MOST_ROWS_WITH_SCALES = 5_000, 1_500  # for classes, a row counts once for each contrast
LEAST_NOISE = 1e-5  # over the prior's largest sd of f; below it, double precision fails
HARMLESS_NOISE = 1e-3  # of the target's sd; a noise may be raised to this
GRID = 200  # points in each of two passes over the log noise
NEWTON_STEPS, SETTLED = 100, 1e-7  # nats
JITTER = 1e-5  # over the prior's largest sd of a logit, so that the latent values have a density
HARMLESS_JITTER = 0.05  # logits
ROUND, MOST_ROUNDS = 64, 22
SCOUTING_SD = 2.5  # of the first rounds: the evidence may peak far out in the prior's tail
ENOUGH_ESS, LEAST_FITTED_ESS = 200, 8
WIDENING = 1.5  # of a proposal's covariance
KEPT = 64  # sets of scales; each costs a factor of the kernel matrix at prediction


@dataclass(frozen=True)
class Options:
    kernel: str = "network"
    draws: int = 0  # 0: 4,000, or fewer where they would pass 200 MB
    device: str = "cpu"  # it runs on the CPU whatever this is

    def checked(self, problem: Problem) -> "Options":
        network = problem.network
        if type(network) is not Layers or network.conv:
            raise InputError(
                f"gp is the limit of plain dense layers, not of {network.describe()}; leave it out."
            )
        if type(problem.likelihood) not in SOLVERS:
            raise InputError(f"gp takes no {problem.likelihood.kind} likelihood; leave it out.")
        if np.isnan(problem.y).any():
            raise InputError("gp takes no blank target; fit each target alone, or leave gp out.")
        if self.kernel not in tuple(KERNELS):
            raise unknown("kernel", self.kernel, KERNELS)
        if self.kernel != "network" and len(network.hidden) != 1:
            raise InputError(
                f"The {self.kernel} kernel stands in for one hidden layer; give such a model."
            )
        _refuse_too_many_rows(problem)
        Device.parse(self.device)
        affordable = int(np.clip(2.5e7 // problem.y.size, 200, 4_000))
        return replace(
            self,
            device="cpu",
            draws=require_count("draws", self.draws, 0, MOST_VALUES // problem.y.size)
            or affordable,
        )


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    began, network = time.monotonic(), problem.network
    x = problem.encoding.encode_x(problem.data.x)

    def given(scales: np.ndarray) -> Laplace | Regression:
        covariance = kernel_of(options.kernel, problem.bound, scales.tolist()).covariance(x, x)
        return SOLVERS[type(problem.likelihood)](problem, covariance)

    scales, settings = np.empty((1, 0)), dict[str, float]()
    if names := network.scales:
        scales, settings["scales_ess"], settings["log_evidence"] = sample_scales(
            lambda each: given(each).log_evidence, len(names), generator(seed, "gp", "scales")
        )
    scales = scales[np.arange(options.draws) * len(scales) // options.draws]
    distinct, counts = np.unique(scales, axis=0, return_counts=True)

    def part(index: int) -> tuple[dict[str, np.ndarray], bool, float]:
        found, count = given(distinct[index]), counts[index]
        if not found.precise:
            raise InputError(
                "The prior of f is too wide beside the noise for gp's arithmetic; "
                "set standardize = true, or use a smaller weight_sd."
            )
        own = {name: np.full(count, sd) for name, sd in zip(names, distinct[index], strict=True)}
        drawn = found.draws(count, generator(seed, "gp", "draws", index))
        return own | drawn, found.converged, found.log_evidence

    parts, settled, evidences = zip(*thread_map(part, range(len(distinct))), strict=True)
    # Shuffled, so that runs of one scale do not look like autocorrelation.
    order = generator(seed, "gp", "order").permutation(options.draws)
    draws = {name: np.concatenate([p[name] for p in parts])[order][None] for name in parts[0]}
    converged, status = _status(problem, all(settled), settings.get("scales_ess"))
    stated = {"kernel": options.kernel, "log_evidence": evidences[0], **settings}
    record = Record("gp", seed, converged, status, stated, time.monotonic() - began)
    rows = xr.Dataset({"x": (("row", "input"), x)})
    return GPPosterior(problem.bound, problem.encoding, draws, record, {"process": rows})


def _status(problem: Problem, settled: bool, ess: float | None) -> tuple[bool, str]:
    if not settled:
        return False, "Newton's method did not find the logits' mode; set standardize = true."
    if ess is not None and ess < ENOUGH_ESS:
        return (
            False,
            f"The prior scales have an ESS of {ess:.0f}, below {ENOUGH_ESS}; fix weight_sd.",
        )
    how = SOLVERS[type(problem.likelihood)].description
    return True, f"{how}." if ess is None else f"{how}, given scales with an ESS of {ess:.0f}."


def _refuse_too_many_rows(problem: Problem) -> None:
    network = problem.network
    most = MOST_ROWS_WITH_SCALES if network.scales else MOST_ROWS
    if problem.rows > (most := most // SOLVERS[type(problem.likelihood)].coupled(problem)):
        fix = "give fewer rows, fix weight_sd," if network.scales else "give fewer rows,"
        raise InputError(
            f"gp takes at most {most:,} training rows here, not {problem.rows:,}, for its time "
            f"grows as their cube; {fix} or leave gp out."
        )


class Regression:
    """Regression under one kernel: exact, with a learned noise integrated on a fine grid."""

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
        self.precise = not floored or least < HARMLESS_NOISE * (self.y.std(axis=0).min() or 1.0)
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


class Laplace:
    """Classes under one kernel, by Laplace's approximation: a Gaussian at the logits' mode.

    Only contrasts between the logits meet the data, so Newton's method works on those. With W = S²
    the likelihood's curvature and C the prior's covariance, all goes through B = I + S C S, which
    is well conditioned (Rasmussen and Williams, 2006, chapter 3).
    """

    description = "Laplace's approximation"

    @staticmethod
    def coupled(problem: Problem) -> int:
        """How many functions are solved for together."""
        return problem.likelihood.outputs - 1

    def __init__(self, problem: Problem, covariance: np.ndarray) -> None:
        self.y, self.contrasts = problem.y.astype(float), helmert(problem.likelihood.outputs)
        self.jitter = JITTER * np.sqrt(covariance.diagonal().max() or 1.0)
        self.precise = self.jitter < HARMLESS_JITTER
        self.covariance = covariance + self.jitter**2 * np.eye(problem.rows)
        a = np.zeros((problem.rows, len(self.contrasts)))  # the contrasts are C a
        height, self.converged = self._log_joint(a), False
        for _ in range(NEWTON_STEPS):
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


SOLVERS: dict[type, type[Regression | Laplace]] = {Gaussian: Regression, Categorical: Laplace}


def sample_scales(
    log_evidence: Callable[[np.ndarray], float], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """Equally weighted scales (KEPT, count), the ESS behind them, and the log evidence.

    They come from importance sampling on the marginal likelihood. There are only a few, and log
    weight_sd is N(0, 1). Each round's proposal is fitted to all the draws so far, and each draw is
    weighted against all the proposals (Cornuet and others, 2012).
    """
    sobol = qmc.Sobol(count, seed=rng)
    prior, wide = (multivariate_normal(np.zeros(count), sd**2) for sd in (1, SCOUTING_SD))
    scouts, proposals = [wide, wide, prior], []
    points, joint, ratios = np.empty((0, count)), np.empty(0), np.empty(0)
    with progress.bar("gp") as bar:
        for _ in range(MOST_ROUNDS):
            proposals.append(scouts.pop(0) if scouts else _fitted(points, ratios))
            normal = ndtri(sobol.random(ROUND).clip(1e-9, 1 - 1e-9))
            new = proposals[-1].mean + normal @ np.linalg.cholesky(proposals[-1].cov).T
            found = prior.logpdf(new) + thread_map(log_evidence, list(np.exp(new)))
            points, joint = np.vstack([points, new]), np.append(joint, found)
            ratios = joint - logsumexp([each.logpdf(points) for each in proposals], axis=0)
            if (ess := _ess(ratios)) >= ENOUGH_ESS or deadline.has_passed():
                break
            bar.update(ess, ENOUGH_ESS, "integrating over the prior scales")
    # In order along the widest direction, so that evenly spaced picks cover it.
    order = np.argsort(points @ np.linalg.eigh(_fitted(points, ratios).cov)[1][:, -1])
    picks = np.searchsorted(softmax(ratios[order]).cumsum()[:-1], (np.arange(KEPT) + 0.5) / KEPT)
    return np.exp(points[order[picks]]), ess, float(logsumexp(ratios) - np.log(ROUND))


def _fitted(points: np.ndarray, ratios: np.ndarray) -> multivariate_normal:
    """Weights that rest on a few draws are flattened first."""
    while _ess(ratios) < LEAST_FITTED_ESS:
        ratios = 0.7 * ratios
    weights = softmax(ratios)
    covariance = np.atleast_2d(np.cov(points.T, aweights=weights)) + 1e-6 * np.eye(points.shape[1])
    return multivariate_normal(weights @ points, WIDENING * covariance)


def _ess(ratios: np.ndarray) -> float:
    return float(1 / (softmax(ratios) ** 2).sum())
