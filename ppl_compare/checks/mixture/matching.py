"""Undo the symmetries: bring each draw to the copy of itself that is nearest a member."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.optimize import linear_sum_assignment

from ppl_compare.checks.mixture.family import Draws, Layer, Member, resolution, squares
from ppl_compare.checks.mixture.symmetry import Symmetry

# What the outgoing weights count for. "spread" scores them under one Gaussian with the mixture's
# mean and covariance, so that the matching cannot make two modes where there is one.
Outgoing = Literal["nothing", "mixture", "spread"]

CHUNK_PAIRS = 200_000
NEWTON_STEPS = 8
ALWAYS = 0.99  # above this p, a small row is likelier to be out of scale than to be off


def align(draws: Draws, member: Member, symmetry: Symmetry, rng: np.random.Generator) -> Draws:
    """For draws in any order. Outgoing weights mean nothing until the next layer is in order."""
    last = len(draws) - 2
    for hidden in range(last):
        draws = match(draws, hidden, member, symmetry, "nothing")[0]
    if last > 0:
        draws = match(draws, last, member, symmetry, "mixture")[0]
    return realign(draws, member, symmetry, rng)


def realign(draws: Draws, member: Member, symmetry: Symmetry, rng: np.random.Generator) -> Draws:
    """For draws that are nearly in the member's order already."""
    for hidden in range(len(draws) - 1):
        draws = match(draws, hidden, member, symmetry, "mixture")[0]
        draws = redraw_scales(draws, hidden, member, symmetry, rng)
    if symmetry.rescales:
        for first, last in combinations(range(len(draws) - 1), 2):
            draws = _redraw_common_scale(draws, range(first, last + 1), member, symmetry, rng)
    return draws


def match(
    draws: Draws, hidden: int, member: Member, symmetry: Symmetry, outgoing: Outgoing
) -> tuple[Draws, np.ndarray]:
    """The likeliest assignment of one hidden layer's units; and where each came from."""
    units = draws[hidden].shape[2]
    size, orders, factors = math.ceil(CHUNK_PAIRS / units**2), [], []
    for start in range(0, len(draws[0]), size):
        into, out = (w[start : start + size] for w in draws[hidden : hidden + 2])
        pairs = _Products.of(into, out, member[hidden], member[hidden + 1], every_pair=True)
        cost, factor = _costs(pairs, symmetry, outgoing)
        orders.append(order := np.array([linear_sum_assignment(each)[1] for each in cost]))
        factors.append(np.take_along_axis(factor, order[..., None], axis=2)[..., 0])
    order = np.concatenate(orders)
    return symmetry.apply(draws, hidden, np.concatenate(factors), order), order


def redraw_scales(
    draws: Draws, hidden: int, member: Member, symmetry: Symmetry, rng: np.random.Generator
) -> Draws:
    """Give each ReLU a scale drawn from its conditional distribution under the member.

    The best scale would take all the noise out of one direction, and draws of the family would
    then no longer look like the family.
    """
    if not symmetry.rescales:
        return draws
    each = _Products.of(draws[hidden], draws[hidden + 1], member[hidden], member[hidden + 1])
    x, curvature, odds, _ = _scales(each)
    x += rng.normal(size=x.shape) / np.sqrt(curvature)
    chosen = np.where(odds[0] - odds[1] > rng.logistic(size=x.shape[1:]), x[0], x[1])
    return symmetry.apply(draws, hidden, np.exp(chosen))


def _redraw_common_scale(
    draws: Draws, run: range, member: Member, symmetry: Symmetry, rng: np.random.Generator
) -> Draws:
    """One factor for the ReLUs of a run of hidden layers, from its conditional distribution.

    The weights between two layers tie their scales together, so redrawing layer by layer would
    leave this factor nearly where it was, and its variation would pass for dependent units.
    """
    # It scales up the weights into the run and the run's biases, and scales down those out of it.
    biases = (slice(member[hidden].units, None) for hidden in run[1:])
    sums, counts = [], []
    for index, moved in enumerate([slice(None), *biases, slice(member[run.stop].units)], run.start):
        layer, w = member[index], draws[index]
        sd, on = layer.sd[:, None], layer.chance_on(w)[..., None] > 0.5
        z, m = (w / sd)[:, moved], (on * layer.mean / sd)[:, moved]
        sums.append(np.stack([z * z, z * m, m * m]).sum(axis=(2, 3))[..., None])
        counts.append(z[0].size)
    # As one unit that is always on, so the chance of being on is not used.
    (into, into_cross, into_mean), (out, out_cross, out_mean) = np.sum(sums[:-1], 0), sums[-1]
    whole = _Products(
        into, into_cross, into_mean, out, out_cross, out_mean, 0.5, sum(counts[:-1]), counts[-1]
    )
    x, curvature = (each[0] for each in _scales(whole)[:2])
    factor = np.exp(x + rng.normal(size=x.shape) / np.sqrt(curvature))
    for hidden in run:
        draws = symmetry.apply(draws, hidden, factor)
    return draws


def log_likelihood(member: Member, draws: Draws, symmetry: Symmetry) -> float:
    """The mean log density of aligned draws, up to a constant that no alignment changes.

    A ReLU's scale is integrated out, or shrinking its weights would pass for a better fit.
    """
    total = sum(layer.log_density(w).mean() for layer, w in zip(member, draws, strict=True))
    if symmetry.rescales:
        # The Jacobian of the scaling so far.
        total += sum(np.log(np.where(w, abs(w), resolution(w))).sum() / len(w) for w in draws)
        for hidden in range(len(draws) - 1):
            (into, out), (before, after) = draws[hidden : hidden + 2], member[hidden : hidden + 2]
            *_, integrated, present = _scales(_Products.of(into, out, before, after))
            total += (np.logaddexp(*integrated) - np.logaddexp(*present)).sum(axis=1).mean()
    return float(total)


def _scales(each: "_Products") -> tuple[np.ndarray, ...]:
    """Laplace's approximation for each ReLU's log scale, were it on and were it off.

    The mode, its curvature, the log density integrated over the scale, and the log density at the
    present scale: each (2, draw, unit).
    """
    jacobian, on = each.rows - each.columns, np.array([1.0, 0.0])[:, None, None]
    x, densities = np.zeros((2, *each.into.shape)), []
    prior = np.log([each.keep, 1 - each.keep])[:, None, None]
    for _ in range(NEWTON_STEPS):
        c = np.exp(x)
        a, b = each.into * c**2, each.into_cross * c
        v, d = each.out / c**2, on * each.out_cross / c
        curvature = np.maximum(2 * (a + v) - b - d, 0.5 * (a + v)) + 0.1
        densities.append(prior - (0.5 * (a + v + on * each.out_mean) - b - d - jacobian * x))
        x = x - ((a - b - v + d - jacobian) / curvature).clip(-1, 1)
    return x, curvature, densities[-1] - 0.5 * np.log(curvature), densities[0]


@dataclass(frozen=True)
class _Products:
    """Inner products, over σ², of the weights into and out of units with those of M's places.

    They are (draw, place, unit) for every pair, and otherwise (draw, unit), each in its own place.
    """

    into: np.ndarray
    into_cross: np.ndarray
    into_mean: np.ndarray
    out: np.ndarray
    out_cross: np.ndarray
    out_mean: np.ndarray
    keep: float
    rows: int  # the number of weights into a unit
    columns: int  # and out of it

    @classmethod
    def of(
        cls,
        into: np.ndarray,
        out: np.ndarray,
        before: Layer,
        after: Layer,
        every_pair: bool = False,
    ) -> "_Products":
        w, m = into / before.sd[:, None], before.mean / before.sd[:, None]
        v, n = out[:, : after.units] / after.sd[0], after.mean[: after.units] / after.sd[0]
        # Which rows are on is read from their sizes, for those do not depend on the order.
        threshold = np.minimum(squares(m) / 4, np.sqrt(squares(m) * m.shape[1]))
        m = m * ((squares(w) > threshold) | (before.keep > ALWAYS))[..., None]
        sizes = squares(w.mT), squares(m.mT), squares(v), squares(n)
        constants = float(after.keep[0]), w.shape[1], v.shape[2]
        if not every_pair:
            crossed = np.einsum("srk,srk->sk", w, m), np.einsum("skc,kc->sk", v, n)
            return cls(sizes[0], crossed[0], sizes[1], sizes[2], crossed[1], sizes[3], *constants)
        return cls(
            sizes[0][:, None], m.mT @ w, sizes[1][..., None],
            sizes[2][:, None], n @ v.mT, sizes[3][:, None], *constants,
        )  # fmt: skip


def _costs(
    pairs: _Products, symmetry: Symmetry, outgoing: Outgoing
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the least cost and the factor that attains it."""
    if symmetry.rescales:
        scale = np.sqrt((pairs.into_mean + pairs.rows) / (pairs.into + 1e-12))
        return _cost(pairs, scale, 1 / (pairs.into_mean + pairs.rows), outgoing), scale
    plain = _cost(pairs, 1.0, 0.0, outgoing)
    if not symmetry.flips:
        return plain, np.ones_like(plain)
    flipped = _cost(pairs, -1.0, 0.0, outgoing)
    return np.minimum(plain, flipped), np.where(flipped < plain, -1.0, 1.0)


def _cost(
    pairs: _Products, factor: np.ndarray | float, doubt: np.ndarray | float, outgoing: Outgoing
) -> np.ndarray:
    """−2 log density, less what all assignments share. `doubt` is the variance of log factor."""
    cost = -2 * factor * pairs.into_cross
    if outgoing == "nothing":
        return cost
    size, cross, mean, p = (
        pairs.out / factor**2,
        pairs.out_cross / factor,
        pairs.out_mean,
        pairs.keep,
    )

    def gaussian(share: float, variance: np.ndarray | float) -> np.ndarray:
        """About share × M, with so much variance along M added to σ²; less `size`."""
        along = variance / (1 + variance * mean) * (cross - share * mean) ** 2
        return share**2 * mean - 2 * share * cross - along

    if outgoing == "spread":
        return cost + size + gaussian(p, p * (1 - p) + doubt)
    return cost + size + np.minimum(gaussian(1, doubt) - 2 * math.log(p), -2 * math.log1p(-p))
