"""The family's best member for each half of the chains, with the other half aligned to it."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_compare.checks.mixture import matching
from ppl_compare.checks.mixture.family import (
    Draws,
    Layer,
    Member,
    fit_layer,
    resolution,
    squares,
)
from ppl_compare.checks.mixture.symmetry import Symmetry
from ppl_compare.model.networks.layers import Layers

Fit = tuple[Member, Draws]  # with the draws aligned to it

PILOT_DRAWS, PILOT_ROUNDS, FULL_ROUNDS = 128, 4, 1
FIRST_ROUNDS: list[matching.Outgoing] = ["nothing", "nothing", *["spread"] * 5]  # type: ignore[list-item]
STARTS, WIDEST_RESTARTED = 3, 100
FIRST_KEEP = 0.99  # of the first rounds' Gaussians
SHARPER = 0.2  # the factor on their sd in the last layer
SCALE_ROUNDS, REPAIRS = 2, 8
SELDOM = 3  # standard errors below the usual share of draws in which a unit is on


@dataclass(frozen=True)
class Fold:
    member: Member
    training: Draws
    held_out: Draws


class Aligner:
    def __init__(self, network: Layers, rng: np.random.Generator) -> None:
        self.units, self.symmetry, self.rng = network.widths[:-1], Symmetry.of(network), rng
        self.hidden = range(network.depth - 1)

    def folds(self, first: Draws, second: Draws) -> list[Fold]:
        """The first fold holds out `first`, and the second `second`."""
        pilot = self.pilot(second)
        first, second = (self._blurred(self.align(half, pilot)) for half in (first, second))
        folds = []
        for training, held_out in ((second, first), (first, second)):
            member, training = self._improve(training, FULL_ROUNDS)
            held_out = matching.realign(held_out, member, self.symmetry, self.rng)
            folds.append(Fold(member, training, held_out))
        return folds

    def align(self, draws: Draws, member: Member) -> Draws:
        return matching.align(draws, member, self.symmetry, self.rng)

    def pilot(self, draws: Draws) -> Member:
        """The likeliest of a few fits to some of the draws, each grown from a single draw."""
        some = [w[:: max(1, len(w) // PILOT_DRAWS)] for w in draws]
        # A draw with few silent units shows the most of M.
        fullness = sum(np.log(squares(w) + 1e-30).sum(axis=1) for w in some)
        starts = STARTS if 0 < max(self.units[1:], default=0) <= WIDEST_RESTARTED else 1
        fits = [self._grown(some, start) for start in np.argsort(-fullness)[:starts]]
        return self._likeliest(fits)[0]

    def told_apart(self, member: Member) -> float:
        """In the member's own draws, the share of units that the matching leaves in place."""
        draws = [layer.sample(PILOT_DRAWS // 2, self.rng) for layer in member]
        orders = (
            matching.match(draws, h, member, self.symmetry, "mixture")[1] for h in self.hidden
        )
        return min((float((o == np.arange(o.shape[1])).mean()) for o in orders), default=1.0)

    def _grown(self, draws: Draws, start: int) -> Fit:
        """By way of Gaussians: two like units would settle, under the mixture, on sharing one M."""
        centres, spreads = [w[start] for w in draws], [w.std() for w in draws]
        for outgoing in FIRST_ROUNDS:
            # Sorted by what goes in, units that look alike would blend their outgoing weights.
            spreads[-1] *= SHARPER
            member = [
                Layer(m, np.full(len(m), FIRST_KEEP), np.full(len(m), sd or 1), units)
                for m, sd, units in zip(centres, spreads, self.units, strict=True)
            ]
            for hidden in self.hidden:
                counted = "spread" if hidden == self.hidden[-1] else outgoing
                draws = matching.match(draws, hidden, member, self.symmetry, counted)[0]
            centres = [w.mean(axis=0) for w in draws]
            spreads = [max(np.sqrt(w.var(axis=0).mean()), resolution(w)) for w in draws]
        fits = [self._improve(draws, 2)]
        while len(fits) <= REPAIRS and (freed := self._freed(*fits[-1])):
            draws = matching.realign(fits[-1][1], freed, self.symmetry, self.rng)
            fits.append(self._improve(draws, 1))
        return self._improve(self._likeliest(fits)[1], PILOT_ROUNDS)

    def _likeliest(self, fits: list[Fit]) -> Fit:
        return max(fits, key=lambda fit: matching.log_likelihood(fit[0], fit[1], self.symmetry))

    def _freed(self, member: Member, draws: Draws) -> Member | None:
        """A step out of a local optimum in which two rows of M share one unit; None if none do.

        Each such row is on too seldom, and when it seems off it holds a small unit that has no row
        of its own. Reset to that small unit's mean the rows that are on under half as often as is
        usual, and one of the others: to reset both of a pair would leave their unit without a row.
        """
        layers, found = member[:1], False
        for layer, w in zip(member[1:], draws[1:], strict=True):
            off, short = 1 - layer.chance_on(w), _shortfalls(layer, w)
            freed = short > 1 - off.mean(axis=0)
            if (odds := np.where(freed, 0, short**2)).any():
                freed[self.rng.choice(len(odds), p=odds / odds.sum())] = True
            small = np.einsum("sr,src->rc", off / (off.sum(axis=0) + 1e-12), w)
            layers.append(replace(layer, mean=np.where(freed[:, None], small, layer.mean)))
            found |= freed.any()
        return layers if found else None

    def _improve(self, draws: Draws, rounds: int) -> Fit:
        member = self._fit(draws)
        for _ in range(rounds if self.hidden else 0):
            draws = matching.realign(draws, member, self.symmetry, self.rng)
            if self.symmetry.shifts:
                draws = self._oriented(draws)
            member = self._fit(draws)
            for _ in range(SCALE_ROUNDS * self.symmetry.rescales):
                for hidden in self.hidden:
                    draws = matching.redraw_scales(draws, hidden, member, self.symmetry, self.rng)
                member = self._fit(draws := self._balanced(draws, member))
        return member, draws

    def _fit(self, draws: Draws) -> Member:
        return [fit_layer(w, units) for w, units in zip(draws, self.units, strict=True)]

    def _balanced(self, draws: Draws, member: Member) -> Draws:
        """Scale each ReLU, in all draws alike, to where one σ for a whole layer fits best."""
        errors = [
            (layer.squared_errors(w) + resolution(w) ** 2) / layer.sd[:, None] ** 2
            for layer, w in zip(member, draws, strict=True)
        ]
        for hidden in self.hidden:
            into, out = errors[hidden], errors[hidden + 1][: self.units[hidden + 1]]
            excess, a, b = len(into) - out.shape[1], into.sum(axis=0), out.sum(axis=1)
            log_scale = 0.5 * np.log((excess + np.sqrt(excess**2 + 4 * a * b)) / (2 * a))
            draws = self.symmetry.apply(draws, hidden, np.exp(log_scale - log_scale.mean())[None])
        return draws

    def _oriented(self, draws: Draws) -> Draws:
        """Flip, in all draws alike, each sigmoid whose outgoing weights the next biases mirror."""
        for hidden in self.hidden:
            out = draws[hidden + 1] - draws[hidden + 1].mean(axis=0)
            rows = out.mT.reshape(-1, out.shape[1])
            slopes = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
            draws = self.symmetry.apply(draws, hidden, np.where(slopes < -0.5, -1.0, 1.0)[None])
        return draws

    def _blurred(self, draws: Draws) -> Draws:
        """With noise at the test's resolution, so that exact zeros have a density too."""
        return [w + resolution(w) * self.rng.normal(size=w.shape) for w in draws]


def _shortfalls(layer: Layer, w: np.ndarray) -> np.ndarray:
    """How much less often than is usual each unit is on; zero where that may be chance."""
    shares = layer.chance_on(w).mean(axis=0)
    usual = np.median(shares[: layer.units])
    error = np.sqrt(max(usual * (1 - usual), 1 / len(w)) / len(w))
    return np.where(usual - shares > SELDOM * error, usual - shares, 0)
