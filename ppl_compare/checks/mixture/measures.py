"""What the family implies, each as an effect size with a margin, measured on held-out draws."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl_compare.checks.mixture import intervals, matching, rivals
from ppl_compare.checks.mixture.family import Draws, Layer, squares
from ppl_compare.checks.mixture.folds import Fold
from ppl_compare.checks.mixture.intervals import Jackknife
from ppl_compare.checks.mixture.sample import Layout
from ppl_compare.checks.mixture.symmetry import Symmetry
from ppl_compare.data.probes import most_points
from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.evaluation import Evaluator

ROWS = 100  # of the data, at which functions are taken
FEATURES = 24  # of those outputs, that the two-sample test sees
SIZE_EDGES = np.arange(37) / 15  # of the histogram of sizes; 1/3, 2/3 and 4/3 are among them
MOST_PAIRS = 1_000_000
FARTHEST = 3  # σ, from the centre of its component, that a unit is taken to lie
TINY = 1e-300
OWN_DRAWS = 200


class Measure(NamedTuple):
    part: str
    title: str
    least: float = -math.inf  # the margin
    most: float = math.inf
    bounds: tuple[float, float] = (0.0, math.inf)  # of any possible value


MEASURES = {
    "silent": Measure("spike", "share of units that are silent", least=0.001, bounds=(0, 1)),
    "valley": Measure("spike", "valley between silent and on", most=1 / 3, bounds=(0, 1)),
    "spread": Measure("slab", "spread of units that are on, over their size", most=0.25),
    "correlation": Measure("independence", "squared correlations with other units", most=0.15),
    "total": Measure("independence", "variance of the units' sum, over if independent", 0.5, 2),
    "shuffled": Measure("independence", "variance of f, over with units shuffled", 0.5, 2),
    "diagonal": Measure(
        "whole", "log density over a diagonal Gaussian's", -0.05, bounds=(-math.inf, math.inf)
    ),
    "correlated": Measure(
        "whole", "log density over a correlated Gaussian's", -0.05, bounds=(-math.inf, math.inf)
    ),
    "two-sample": Measure("whole", "accuracy in telling them apart", most=0.6, bounds=(0, 1)),
}


class Measurer:
    def __init__(
        self, problem: Problem, layout: Layout, folds: list[Fold], rng: np.random.Generator
    ) -> None:
        self.network, self.layout, self.folds, self.rng = layout.network, layout, folds, rng
        self.functions = Functions(problem, layout, rng)
        self.layers = range(self.network.depth)
        self.sizes = [
            [self._sizes(fold.held_out, fold, layer) for fold in folds] for layer in self.layers
        ]
        self.positions = [
            [_positions(fold.member[layer], fold.held_out[layer]) for fold in folds]
            for layer in self.layers
        ]
        self.outputs = [self.functions(fold.held_out) for fold in folds]

    def all(self) -> Iterator[tuple[str, int | None, Jackknife]]:
        """Each measure's name, its layer if it has one, and its value."""
        for layer in self.layers:
            for measure in (self._spike, self._slab, self._independence, self._densities):
                yield from ((name, layer, found) for name, found in measure(layer))
        yield "two-sample", None, self._two_sample()

    def histograms(self, layer: int) -> dict[str, list[float]]:
        """The share of units at each size, in the draws and in the fitted member."""
        members = (fold.member[layer] for fold in self.folds)
        fitted = [_relative_sizes(each, each.sample(1_000, self.rng)) for each in members]
        return {
            name: (np.histogram(values, SIZE_EDGES)[0] / values.size).tolist()
            for name, parts in (("draws", self.sizes[layer]), ("fitted", fitted))
            for values in [np.concatenate(parts)]
        }

    def filled_by_matching(self, layer: int) -> float:
        """How far the matching alone raises the valley, in draws of the fitted members."""
        rises = []
        for fold in self.folds:
            draws = [each.sample(OWN_DRAWS, self.rng) for each in fold.member]
            pair = (
                self._sizes(draws, fold, layer),
                _relative_sizes(fold.member[layer], draws[layer]),
            )
            matched, plain = (_valley(*_shares(sizes).mean(axis=0)) for sizes in pair)
            rises.append(matched - plain)
        return max(0.0, *rises)

    def _spike(self, layer: int) -> Iterator[tuple[str, Jackknife]]:
        shares = [_shares(sizes) for sizes in self.sizes[layer]]
        yield "silent", self._of_means([each[:, :1] for each in shares], lambda silent: silent)
        yield "valley", self._of_means(shares, _valley)

    def _slab(self, layer: int) -> Iterator[tuple[str, Jackknife]]:
        series = []
        for fold in self.folds:
            fitted, w = fold.member[layer], fold.held_out[layer]
            # Not the biases: a large one would make any slab look rigid.
            on = fitted.chance_on(w) * (np.arange(w.shape[1]) < fitted.units)
            errors = (on * squares(w - fitted.mean)).sum(axis=1)
            series.append(np.column_stack([errors, on @ squares(fitted.mean)]))
        yield "spread", self._of_means(series, lambda error, size: np.sqrt(error / (size + TINY)))

    def _independence(self, layer: int) -> Iterator[tuple[str, Jackknife]]:
        own = self.positions[layer]
        yield "correlation", self._correlation(layer)
        totals = [t.sum(axis=1, keepdims=True) ** 2 / t.shape[1] for t in own]
        yield "total", self._of_means(totals, lambda square: square)
        series = []
        for fold, f in zip(self.folds, self.outputs, strict=True):
            draws = list(fold.held_out)
            draws[layer] = self._shuffled(draws[layer])
            both = (f, self.functions(draws))
            series.append(np.column_stack([((g - g.mean(0)) ** 2).mean((1, 2)) for g in both]))
        yield "shuffled", self._of_means(series, lambda real, free: (real + TINY) / (free + TINY))

    def _correlation(self, layer: int) -> Jackknife:
        """Σ over all other units of the squared correlation, averaged over this layer's units."""
        blocks = [intervals.blocked(self.layout, series) for series in self.positions]
        others = np.concatenate([blocks[layer], *blocks[:layer], *blocks[layer + 1 :]], axis=2)
        own = blocks[layer][..., : max(1, MOST_PAIRS // (len(others) * others.shape[2]))]
        correlations, units = own.mT @ others / self.layout.block, np.arange(own.shape[2])
        correlations[:, units, units] = 0
        effective = intervals.ess(self.layout, self.positions[layer], 0.25)
        vectors = correlations.reshape(len(own), -1) / math.sqrt(len(units))
        return intervals.of_products(vectors, effective)

    def _densities(self, layer: int) -> Iterator[tuple[str, Jackknife]]:
        gains = []
        for fold in self.folds:
            w = fold.held_out[layer]
            theirs = rivals.gaussian_log_densities(fold.training[layer], w)
            gains.append((fold.member[layer].log_density(w)[:, None] - theirs) / w[0].size)
        for column, name in enumerate(("diagonal", "correlated")):
            yield name, self._of_means([gain[:, [column]] for gain in gains], lambda gain: gain)

    def _two_sample(self) -> Jackknife:
        series = []
        for fold, f in zip(self.folds, self.outputs, strict=True):
            fitted = [
                self.functions([layer.sample(len(draws[0]), self.rng) for layer in fold.member])
                for draws in (fold.training, fold.held_out)
            ]
            pairs = (self.functions(fold.training), fitted[0]), (f, fitted[1])
            seen, new = ([*map(self.functions.features, pair)] for pair in pairs)
            series.append(rivals.told_right(seen, new, self.rng))
        return self._of_means([right[:, None] for right in series], lambda accuracy: accuracy)

    def _of_means(self, series: list[np.ndarray], function: Callable) -> Jackknife:
        return intervals.of_means(self.layout, series, function)

    def _sizes(self, draws: Draws, fold: Fold, layer: int) -> np.ndarray:
        if layer:
            symmetry = Symmetry.of(self.network)
            draws = matching.match(draws, layer - 1, fold.member, symmetry, "spread")[0]
        return _relative_sizes(fold.member[layer], draws[layer])

    def _shuffled(self, w: np.ndarray) -> np.ndarray:
        """Each row from a draw of its own. Within blocks, so that they stay nearly independent."""
        index = np.arange(len(w)).reshape(-1, self.layout.block, 1).repeat(w.shape[1], axis=2)
        return np.take_along_axis(w, self.rng.permuted(index, axis=1).reshape(len(w), -1, 1), 0)


class Functions:
    """The network's outputs at some rows of the data. No symmetry changes them."""

    def __init__(self, problem: Problem, layout: Layout, rng: np.random.Generator) -> None:
        rows = rng.permutation(problem.rows)[: min(ROWS, most_points(problem.likelihood.outputs))]
        self.bound, self.layout = problem.bound, layout
        self.x, self.y = problem.x[rows], problem.y[rows]

    def __call__(self, draws: Draws) -> np.ndarray:
        """(draw, row, output)."""
        return Evaluator.of(self.bound, self.layout.weights(draws))(self.x)

    def features(self, f: np.ndarray) -> np.ndarray:
        """How well each draw fits the rows, and some of its outputs."""
        likelihood = self.bound.likelihood
        ones = dict.fromkeys((*likelihood.fixed, *likelihood.priors), np.ones(likelihood.outputs))
        # A log rate or a log sd far from the data's overflows. Only the order of the fits counts.
        with np.errstate(over="ignore"):
            fit = likelihood.log_prob(NUMPY, f, self.y, ones).mean(axis=1)
        outputs = f.reshape(len(f), -1)
        chosen = np.linspace(0, outputs.shape[1] - 1, min(FEATURES, outputs.shape[1])).astype(int)
        return np.column_stack([np.arcsinh(np.nan_to_num(fit)), outputs[:, chosen]])


def _shares(sizes: np.ndarray) -> np.ndarray:
    """Of the units in each draw that are silent, between, and on."""
    return np.diff([(sizes < edge).mean(axis=1) for edge in (0, 1 / 3, 2 / 3, 4 / 3)], axis=0).T


def _valley(silent: np.ndarray, between: np.ndarray, on: np.ndarray) -> Any:
    return (between + TINY) / (between + np.minimum(silent, on) + TINY)


def _relative_sizes(layer: Layer, w: np.ndarray) -> np.ndarray:
    """‖w‖ / ‖M‖ (draw, unit), for the half of the units whose two components lie farthest apart."""
    size = squares(layer.mean[: layer.units])
    larger = np.argsort(-size, kind="stable")[: math.ceil(layer.units / 2)]
    return np.sqrt(squares(w[:, larger]) / (size[larger] + TINY))


def _positions(layer: Layer, w: np.ndarray) -> np.ndarray:
    """Where each unit lies on the line from zero to its M, standardised: (draw, unit)."""
    size = np.sqrt(squares(layer.mean)) + TINY
    centre, reach = (layer.chance_on(w) > 0.5) * size, FARTHEST * layer.sd
    # The bound keeps one wrongly aligned draw from passing for a correlation.
    along = (np.einsum("src,rc->sr", w, layer.mean) / size).clip(centre - reach, centre + reach)
    along = along[:, : layer.units]
    return (along - along.mean(axis=0)) / (along.std(axis=0) + TINY)
