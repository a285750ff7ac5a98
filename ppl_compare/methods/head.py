"""The posterior of a trained network's last layer, on its own features.

    f = A w,    w ~ N(0, s² / columns),    log s ~ N(0, 1)

A holds the features, centred and divided by one common sd, and a column of √features for the bias.
The targets are standardised. Under Gaussian noise w is integrated out; otherwise HMC samples it.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from ppl_compare import progress
from ppl_compare.data.dataset import spaced
from ppl_compare.data.probes import most_points
from ppl_compare.errors import InputError
from ppl_compare.methods.sampling import linear
from ppl_compare.model.likelihoods.base import Likelihood, Parameters
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import HEAD, Record
from ppl_compare.reference.certificate import certify, shortfall
from ppl_compare.reference.monitor import Quantity
from ppl_compare.seeds import generator, stratified_normal

REVISION = 1
MOST_FEATURES, MOST_WEIGHTS = 4_096, 500_000
# For HMC: rows × weights, and rows × outputs², since its curvature is a matrix for each row.
MOST_OUTPUTS, MOST_PRODUCTS, MOST_CURVATURES = 200, 6e8, 1.2e8
# Its limit is on multiplications, a few minutes' worth, so that no draw depends on a clock.
MOST_WORK, MOST_TRANSITIONS, FIRST_CHECK, CHECK_GROWTH = 5e12, 3_000, 200, 1.15
KEPT, KEPT_VALUES = (400, 1_000), 1_000_000  # draws, of the largest heads and of the smallest
UNEXPLAINED = 0.02  # of the variance of f, beyond which it is no linear function of the features
GRID, ZOOMS, TAIL = 48, 4, 12  # points on each axis; the last is in nats below the mode


class Rows(NamedTuple):
    """The training rows, as the network with its dropout off sees them."""

    features: np.ndarray
    f: np.ndarray
    y: np.ndarray  # as the likelihood takes them


class Design(NamedTuple):
    """A along its principal axes, the largest first."""

    x: np.ndarray
    variances: np.ndarray  # the sum of squares of each column
    to_weights: np.ndarray  # from w to the weights of the features themselves, and then the bias

    @classmethod
    def of(cls, features: np.ndarray) -> Self:
        mean, count = features.mean(axis=0, dtype=float), features.shape[1]
        x = np.empty((len(features), count + 1))
        np.subtract(features, mean, out=x[:, :-1])
        sd = math.sqrt(np.einsum("ij,ij->", x[:, :-1], x[:, :-1]) / features.size) or 1.0
        x[:, -1] = sd * math.sqrt(count)
        variances, axes = (each[..., ::-1] for each in np.linalg.eigh(x.T @ x / sd**2))
        bias = math.sqrt(count) * axes[-1] - mean @ axes[:-1] / sd
        return cls(x @ (axes / sd), variances.clip(0), np.vstack([axes[:-1] / sd, bias]))


def fit(rows: Rows, plain: Posterior, seed: int) -> tuple[np.ndarray, Parameters, Record]:
    """The weights (chain, draw, feature and bias, output), and any noise that came with them."""
    began, likelihood, outputs = time.monotonic(), plain.likelihood, plain.likelihood.outputs
    count, is_exact = rows.features.shape[1], likelihood.quadratic or likelihood.functions > outputs
    _require_small(len(rows.features), count, outputs, is_exact)
    design, rng = Design.of(rows.features), generator(seed, HEAD)
    _require_linear(design, likelihood.identified(rows.f[:, :outputs]))
    draws = int(np.clip(KEPT_VALUES // (count * outputs), *KEPT))
    # A log-normal target's units are those of the logarithm that it is encoded as.
    y = np.exp(rows.y) if likelihood.quadratic and not likelihood.is_signed() else rows.y
    mean, sd = map(np.array, likelihood.standard_units(y) or ([0.0], [1.0]))
    sd, noise = np.where(sd > 0, sd, 1), {}
    if is_exact:
        own = np.exp(rows.f[:, outputs:]) / sd if likelihood.functions > outputs else np.ones(1)
        fixed = np.divide(likelihood.fixed[NOISE], sd) if NOISE in likelihood.fixed else None
        w, log_scale, sds = gaussian(design, (rows.y - mean) / sd, own, fixed, draws, rng)
        noise = {NOISE: sd * np.median(sds, axis=0)} if likelihood.has_noise else {}
        w, converged, status, settings = w[None], True, "Drawn from the closed form.", {}
    else:
        basis = likelihood.contrasts if len(likelihood.contrasts) < outputs else np.eye(outputs)
        basis = np.diff(np.eye(2), axis=0) / math.sqrt(2) if likelihood.width < outputs else basis
        own = {name: values[0, 0] for name, values in plain.likelihood_parameters().items()}
        x, y = design.x.astype(np.float32), rows.y.astype(np.float32, order="F")
        given = Linear(
            x, y, likelihood, own, (basis * sd).astype(np.float32), mean.astype(np.float32)
        )
        w, log_scale, certificate, transitions = _sampled(given, draws, rng)
        w, converged, status = w @ basis, certificate.certified, certificate.status
        settings = {"chains": len(w), "draws": transitions}
    weights = design.to_weights @ w * sd
    weights[..., -1, :] += mean
    settings |= {"features": count, "weight_sd": float(np.exp(np.median(log_scale)))}
    record = Record(HEAD, seed, converged, status, settings, time.monotonic() - began)
    return weights.astype(np.float32), noise, record


def _require_small(rows: int, features: int, outputs: int, is_exact: bool) -> None:
    for name, size, most in (
        ("inputs", features, MOST_FEATURES),
        ("outputs", outputs, math.inf if is_exact else MOST_OUTPUTS),
        ("weights", features * outputs, MOST_WEIGHTS),
    ):
        if size > most:
            raise InputError(f"Its last layer has {size:,} {name}, and the limit is {most:,}.")
    most = int(min(MOST_PRODUCTS / (features + 1), MOST_CURVATURES / outputs) / outputs)
    if not is_exact and rows > most:
        raise InputError(
            f"A last layer of its size is sampled on at most {most:,} training rows, and there "
            f"are {rows:,}; give fewer of them."
        )


def _require_linear(design: Design, f: np.ndarray) -> None:
    usable = design.variances > 1e-12 * design.variances[0]
    explained = np.square(design.x.T @ (f := f - f.mean(axis=0, dtype=float))).sum(axis=1)
    if (explained[usable] / design.variances[usable]).sum() < (1 - UNEXPLAINED) * np.square(
        f
    ).sum():
        raise InputError("Its outputs are no linear function of its last dense layer's inputs.")


def gaussian(
    design: Design,
    y: np.ndarray,
    row_sds: np.ndarray,
    noise: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws of w (draw, column, output), of log s, and of the noise, which is half-normal or fixed.

    Each row's noise is multiplied by its `row_sds`. The scales are drawn from a grid on their mass.
    """
    precisions = np.broadcast_to(row_sds, y.shape) ** -2.0 * ~np.isnan(y)
    outputs = [Regression.of(design, *each) for each in zip(y.T, precisions.T, strict=True)]
    ends, scales = np.array([[-9.0, 2.0]] * len(outputs)), np.linspace(-8, 8, GRID)
    for zoom in range(ZOOMS + 1):
        noises = (
            np.linspace(ends[:, 0], ends[:, 1], GRID).T if noise is None else np.log(noise)[:, None]
        )
        each = np.array(
            [own.log_evidence(scales, at) for own, at in zip(outputs, noises, strict=True)]
        )
        each += (noises - np.exp(2 * noises) / 2)[:, None]  # (output, scale, noise)
        given = logsumexp(each, axis=2)
        marginal = given.sum(axis=0) - scales**2 / 2
        if zoom < ZOOMS:
            joint = (each - given[..., None])[:, _mass(marginal)].max(axis=1)
            ends = np.array([_around(*pair) for pair in zip(noises, joint, strict=True)])
            scales = np.linspace(*_around(scales, marginal), GRID)
    at = rng.choice(GRID, count, p=softmax(marginal))
    chosen = (each[:, at] + rng.gumbel(size=each[:, at].shape)).argmax(axis=2)
    sds = np.exp(np.take_along_axis(noises, chosen, axis=1))
    w = [own.draws(scales[at], sd, rng) for own, sd in zip(outputs, sds, strict=True)]
    return np.stack(w, axis=-1), scales[at], sds.T


def _mass(log_density: np.ndarray) -> np.ndarray:
    return np.flatnonzero(log_density > log_density.max() - TAIL)


def _around(grid: np.ndarray, log_density: np.ndarray) -> tuple[float, float]:
    mass = _mass(log_density)
    return grid[max(mass[0] - 1, 0)], grid[min(mass[-1] + 1, len(grid) - 1)]


class Regression(NamedTuple):
    """One output's rows, along the axes on which its posterior is independent."""

    axes: np.ndarray | None  # None for those of the design
    variances: np.ndarray
    products: np.ndarray  # with y
    squares: float  # of y
    rows: int

    @classmethod
    def of(cls, design: Design, y: np.ndarray, precisions: np.ndarray) -> Self:
        y, axes, variances = np.nan_to_num(y), None, design.variances
        products = design.x.T @ (precisions * y)
        if (precisions != 1).any():
            variances, axes = np.linalg.eigh(design.x.T * precisions @ design.x)
            products = products @ axes
        return cls(
            axes, variances.clip(0), products, precisions @ y**2, int((precisions > 0).sum())
        )

    def log_evidence(self, log_scale: np.ndarray, log_noise: np.ndarray) -> np.ndarray:
        """(scale, noise), but for a constant."""
        ridge = len(self.products) * np.exp(2 * (log_noise - log_scale[:, None]))[..., None]
        left = (self.squares - (self.products**2 / (self.variances + ridge)).sum(-1)).clip(0)
        volume = np.log1p(self.variances / ridge).sum(-1)
        return -0.5 * (left * np.exp(-2 * log_noise) + volume) - self.rows * log_noise

    def draws(
        self, log_scale: np.ndarray, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        total = self.variances + len(self.products) * np.square(noise / np.exp(log_scale))[:, None]
        w = (
            self.products / total
            + noise[:, None] * stratified_normal(rng, *total.shape) / total**0.5
        )
        return w if self.axes is None else w @ self.axes.T


@dataclass(frozen=True)
class Linear:
    """The rows as the sampler takes them. The likelihood's own parameters stay at the network's."""

    x: np.ndarray
    y: np.ndarray  # (row, output), in Fortran order as f is
    likelihood: Likelihood
    parameters: Parameters
    basis: np.ndarray  # from the sampler's outputs to f
    offset: np.ndarray

    @property
    def outputs(self) -> int:
        return len(self.basis)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, x=np.asfortranarray(self.x[rows]), y=np.asfortranarray(self.y[rows]))

    def f(self, outputs: np.ndarray) -> np.ndarray:
        """(chain, row, output)."""
        return np.moveaxis(np.tensordot(self.basis.T, outputs, 1), 0, -1) + self.offset

    def log_prob(self, outputs: np.ndarray) -> np.ndarray:
        each = self.likelihood.log_prob(NUMPY, self.f(outputs), self.y, self.parameters)
        return each.sum(axis=1, dtype=float)

    def slope(self, outputs: np.ndarray) -> np.ndarray:
        each = self.likelihood.slope(self.f(outputs), self.y, self.parameters)
        return np.tensordot(self.basis, np.moveaxis(each, -1, 0), 1)


def _sampled(rows: Linear, count: int, rng: np.random.Generator) -> tuple[Any, ...]:
    """Until its limit, or a certificate on f at some rows and at the midpoints of pairs.

    A divergence shortens the step, and makes all before it warm-up, unless the limit is near.
    """
    some = rows.x[spaced(len(rows.x), most_points(rows.likelihood.outputs) // 2)]
    points = np.vstack([some, (some + rng.permutation(some)) / 2])
    kept, values = list[Any](), list[np.ndarray]()
    work, divergences, due, stride = 0.0, 0, FIRST_CHECK, 1
    with progress.bar(HEAD) as bar:
        bar.update(0, 1, "warming up")
        for number, draw in enumerate(linear.sample(rows, rng), 1):
            work += draw.work
            spent = max(work / MOST_WORK, number / MOST_TRANSITIONS)
            if draw.divergences and spent < 0.5:
                kept, values, due, stride = [], [], FIRST_CHECK, 1
                continue
            f = rows.likelihood.judged(rows.f(linear.outputs_of(points, draw.weights)))
            values.append(np.c_[f.reshape(len(f), -1), draw[1], draw[2]])
            kept += [(draw.weights, draw.log_scale)] * (len(values) % stride == 0)
            if len(kept) * len(draw.weights) > 4 * count:
                kept, stride = kept[1::2], 2 * stride
            divergences += draw.divergences
            bar.update(len(values), due, f"{len(values)} draws a chain")
            if len(values) == due or spent >= 1:
                due, chains = math.ceil(CHECK_GROWTH * due), np.stack(values, axis=1)
                if spent >= 1 or shortfall(chains) <= 1:
                    names = [Quantity("f", "the rows", i) for i in range(chains.shape[2] - 2)]
                    names += [Quantity("weight_sd"), Quantity("the log-likelihood")]
                    found = certify(chains, names, divergences=divergences)
                    if spent >= 1 or found.certified or divergences:
                        break
    chosen = (kept[i] for i in spaced(len(kept), count // len(draw.weights)))
    w, log_scale = zip(*chosen, strict=True)
    return np.stack(w, axis=1), np.array(log_scale), found, len(values)
