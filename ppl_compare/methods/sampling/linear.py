"""HMC for a linear model with a learned prior scale, in NumPy, preconditioned by its curvature.

The weights are N(0, 1/τ), where τ = inputs / s² and log s ~ N(0, 1). If the likelihood were
exp(gᵀw − ½ wᵀHw), then along H's eigenvectors

    w = (g + z √(λ + τ)) / (λ + τ)

would make z standard normal whatever s is. Where classes can be separated, the likelihood instead
lets all of w grow with s, so a power `growth` of s is first divided out. The chains move z and
log s. These choices bear on speed alone, for the Metropolis test is exact.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.optimize import minimize

from ppl_compare.reference.certificate import MIN_CHAINS

DENSE = 1_000  # of the weights on the leading components, among which H is kept whole
WINDOWS = (8, 8, 10, 14)  # transitions of the warm-up, after each of which H is taken again
SETTLING = 5  # transitions more, which take all the rows
ACCEPTANCE, MOST_STEPS = 0.8, 200
LONGEST_STEP, RETREAT = 0.4, 0.7  # the latter multiplies the step after a divergence
LENGTHS = (2, 6)  # of a trajectory, with no growth and with full growth, where s is slow to move
JITTER = 0.3  # of that length
NEGLIGIBLE = 2e-4  # the total slope of the rows that trajectories leave out
FEWEST_ROWS = 2_000  # that they take; leaving out more would save little
VALUE_COST, STEP_COST = 200, 1e7  # in multiplications: of each value's slope, and of all the rest
NUDGE = 0.01  # of f, for its curvature
MOST_NUDGED = 2e8  # draws × rows × outputs², over which the curvature is averaged
LIGHT = 2  # times its sd given z, by which log s moves; it is the slowest coordinate
DIVERGENT_ENERGY = 1_000


class Rows(Protocol):
    """Inputs, with the likelihood of their targets as a function of f (output, chain, row).

    The rows come last, for NumPy is slow along a short last axis.
    """

    @property
    def x(self) -> np.ndarray: ...

    @property
    def outputs(self) -> int: ...

    def take(self, rows: np.ndarray) -> Self: ...

    def log_prob(self, f: np.ndarray) -> np.ndarray:
        """(chain,)."""

    def slope(self, f: np.ndarray) -> np.ndarray: ...


class Draw(NamedTuple):
    """One of each chain."""

    weights: np.ndarray  # (chain, input, output)
    log_scale: np.ndarray
    log_likelihood: np.ndarray
    divergences: int
    work: float  # the multiplications that it took


class Point(NamedTuple):
    q: np.ndarray  # (chain, z and then log s)
    weights: np.ndarray
    log_prior: np.ndarray  # with the Jacobian
    gradient: np.ndarray


@dataclass(frozen=True)
class Coordinates:
    """A vector v is flat, (chain, input × output), along the eigenvectors."""

    rows: Rows  # those whose gradient counts
    axes: np.ndarray  # of the dense block
    curvature: np.ndarray  # λ
    pull: np.ndarray  # g
    centre: float  # the log s at which both were taken
    growth: float = 0.0

    @classmethod
    def around(cls, rows: Rows, w: np.ndarray, log_scale: float) -> Self:
        """`w` (draw, input, output) holds some draws."""
        f = outputs_of(rows.x, w)
        order = np.argsort(pulls := np.abs(rows.slope(f)).mean(axis=1).sum(axis=0))
        needed = (pulls[order].cumsum() >= NEGLIGIBLE).sum()
        kept = np.sort(order[-max(needed, FEWEST_ROWS, 4 * rows.x.shape[1]) :])
        rows, f = rows.take(kept), f.take(kept, axis=2)
        nudges = NUDGE * np.eye(rows.outputs, dtype=f.dtype)[..., None, None]
        few = f[:, -max(int(MOST_NUDGED / len(kept) / rows.outputs**2), 1) :]
        changes = [(rows.slope(few - by) - rows.slope(few + by)).mean(axis=1) for by in nudges]
        each = (np.transpose(changes, (2, 0, 1)) / (2 * NUDGE)).astype(f.dtype, order="C")
        diagonal = np.einsum("nkk->nk", each).clip(0)
        lead, rest = np.split(rows.x, [max(DENSE // rows.outputs, 1)], axis=1)
        blocks = [
            lead.T @ (lead[:, :, None] * each[:, None, k]).reshape(len(lead), -1)
            for k in range(rows.outputs)
        ]
        dense, axes = np.linalg.eigh(np.stack(blocks, 1).reshape(-1, blocks[0].shape[1]))
        curvature = np.r_[dense.clip(0), (np.square(rest).T @ diagonal).ravel()].astype(float)
        found = cls(rows, axes, curvature, curvature, log_scale)
        return replace(found, pull=(found._slope(f) + curvature * found._rotated(w)).mean(axis=0))

    def point(self, w: np.ndarray, log_scale: np.ndarray) -> Point:
        size, prior = self._prior(log_scale[:, None])
        total = self.curvature + prior
        return self.at(np.c_[(self._rotated(w) / size * total - self.pull) / total**0.5, log_scale])

    def at(self, q: np.ndarray) -> Point:
        z, log_scale = q[:, :-1], q[:, -1]
        size, prior = self._prior(log_scale[:, None])
        total = self.curvature + prior
        root, share = np.sqrt(total), prior / total
        v = (self.pull + z * root) / total
        lead, rest = np.split((size * v).astype(self.axes.dtype), [len(self.axes)], axis=1)
        w = np.hstack([lead @ self.axes.T, rest]).reshape(len(v), -1, self.rows.outputs)
        slope = size * self._slope(outputs_of(self.rows.x, w))
        at_v, squares = slope - prior * v, prior * v * v
        fixed = at_v * share * (v + self.pull / total) + squares + share - 1  # if w did not grow
        at_scale = ((1 - self.growth) * fixed + self.growth * slope * v).sum(axis=1) - log_scale
        log_prior = 0.5 * ((np.log(share) - squares).sum(axis=1) - log_scale**2)
        return Point(q, w, log_prior, np.c_[at_v / root, at_scale])

    def scale_sd(self, w: np.ndarray, log_scale: np.ndarray) -> float:
        """Of log s given z, by the curvature at these draws."""
        q, nudge = self.point(w, log_scale).q, np.r_[0 * self.pull, 0.01]
        low, high = (self.at(q + sign * nudge).gradient[:, -1].mean() for sign in (-1, 1))
        return float(max((low - high) / 0.02, 1) ** -0.5)

    def _prior(self, log_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is divided out of w, and the precision of what is left."""
        size = np.exp(self.growth * (log_scale - self.centre))
        return size, self.rows.x.shape[1] * np.exp(-2 * log_scale) * size**2

    def _rotated(self, w: np.ndarray) -> np.ndarray:
        lead, rest = np.split(w.reshape(len(w), -1).astype(self.axes.dtype), [len(self.axes)], 1)
        return np.hstack([lead @ self.axes, rest]).astype(float)

    def _slope(self, f: np.ndarray) -> np.ndarray:
        x = self.rows.x
        slope = self.rows.slope(f).reshape(-1, len(x)).astype(x.dtype, copy=False) @ x
        return self._rotated(slope.reshape(*f.shape[:2], -1).transpose(1, 2, 0))


def outputs_of(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    flat = w.transpose(2, 0, 1).reshape(-1, x.shape[1]).astype(x.dtype)
    return (flat @ x.T).reshape(-1, len(w), len(x))


def sample(rows: Rows, rng: np.random.Generator) -> Iterator[Draw]:
    """The draws after the warm-up, without end. The columns of x come largest first."""
    space, step = _first_guess(rows), 0.1
    units = np.r_[np.ones(len(space.pull)), 0.05]
    start = units * rng.normal(size=(MIN_CHAINS, len(units)))
    here = space.at(start + np.r_[0 * space.pull, space.centre])
    for window in WINDOWS:
        # On its own rows alone, for no shorter step would make up for those that it leaves out.
        recent, fit = [], space.rows.log_prob(outputs_of(space.rows.x, here.weights))
        for _ in range(window):
            here, draw, error = _transition(space.rows, space, units, here, fit, step, rng)
            accepted = np.exp(-error.clip(0)).mean()
            step = min(step * math.exp(accepted - ACCEPTANCE), LONGEST_STEP)
            fit = draw.log_likelihood
            recent.append((draw.weights, step))
        draws, steps = zip(*recent[window // 2 :], strict=True)
        space = Coordinates.around(rows, np.concatenate(draws), draw.log_scale.mean())
        choices = [replace(space, growth=each) for each in np.linspace(0, 1, 6)]
        sds = [each.scale_sd(draw.weights, draw.log_scale) for each in choices]
        space, units[-1] = choices[np.argmax(sds)], LIGHT * max(sds)
        here = space.point(draw.weights, draw.log_scale)
    step, fit = float(np.exp(np.log(steps).mean())), rows.log_prob(outputs_of(rows.x, here.weights))
    for number in itertools.count(-SETTLING):
        here, draw, _ = _transition(rows, space, units, here, fit, step, rng)
        step, fit = step * RETREAT ** bool(draw.divergences), draw.log_likelihood
        if number >= 0:
            yield draw


def _first_guess(rows: Rows) -> Coordinates:
    """Around the mode, at a scale that MacKay's (1992) updates bring near the likeliest."""
    inputs, log_scale = rows.x.shape[1], 0.0
    w = np.zeros((1, inputs, rows.outputs))
    for _ in range(4):
        space = replace(Coordinates.around(rows, w, log_scale), rows=rows)

        def loss(z: np.ndarray, space: Coordinates = space) -> tuple[float, np.ndarray]:
            here = space.at(np.r_[z, space.centre][None])
            fit = rows.log_prob(outputs_of(rows.x, here.weights))
            return -(here.log_prior + fit)[0], -here.gradient[0, :-1]

        start = space.point(w, np.array([log_scale])).q[0, :-1]
        with np.errstate(all="ignore"):
            z = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 20}).x
        w = space.at(np.r_[z, log_scale][None]).weights
        known = (space.curvature / (space.curvature + inputs * math.exp(-2 * log_scale))).sum()
        wanted = 0.5 * math.log(inputs * (np.square(w).sum() + 1e-9) / (known + 1e-9))
        log_scale = min(max(wanted, log_scale - 0.5), log_scale + 1)
    return replace(Coordinates.around(rows, w, log_scale), rows=rows)


def _transition(
    rows: Rows,
    space: Coordinates,
    units: np.ndarray,
    here: Point,
    fit: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> tuple[Point, Draw, np.ndarray]:
    """From a point whose log-likelihood is `fit`. Also each chain's error in energy."""
    length = np.interp(space.growth**3, (0, 1), LENGTHS)
    steps = min(math.ceil(length * rng.uniform(1 - JITTER, 1 + JITTER) / step), MOST_STEPS)
    first, size = rng.normal(size=here.q.shape), step * rng.uniform(0.8, 1.2) * units
    there, momentum = here, first
    with np.errstate(all="ignore"):
        for _ in range(steps):
            momentum = momentum + size / 2 * there.gradient
            there = space.at(there.q + size * momentum)
            momentum = momentum + size / 2 * there.gradient
        new = rows.log_prob(outputs_of(rows.x, there.weights))
        kinetic = 0.5 * (momentum**2 - first**2).sum(axis=1)
        error = np.nan_to_num(kinetic + here.log_prior + fit - there.log_prior - new, nan=np.inf)
    taken = rng.exponential(size=len(fit)) > error
    here = Point(*(np.where(taken, a.T, b.T).T for a, b in zip(there, here, strict=True)))
    each = len(space.rows.x) * len(fit) * rows.outputs * (2 * rows.x.shape[1] + VALUE_COST)
    work = steps * (each + STEP_COST)
    fit, diverged = np.where(taken, new, fit), int((error > DIVERGENT_ENERGY).sum())
    draw = Draw(here.weights, here.q[:, -1], fit, diverged, work)
    return here, draw, error
