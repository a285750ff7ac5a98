"""The test of the Bernoulli-mixture assumption, from draws of the weights to its verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.mixture import decision, intervals
from ppl_compare.checks.mixture.decision import MIN_ESS, PARTS
from ppl_compare.checks.mixture.family import Draws
from ppl_compare.checks.mixture.folds import Aligner
from ppl_compare.checks.mixture.head import dense_head
from ppl_compare.checks.mixture.measures import SIZE_EDGES, Functions, Measurer
from ppl_compare.checks.mixture.sample import Layout
from ppl_compare.data.problem import Problem
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.chain import dense_chain
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.networks.layers import Layers
from ppl_compare.parallel import one_blas_thread
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import generator

MOST_UNITS, MOST_PARAMETERS = 1_000, 100_000
LEAST_BLOCK, LEAST_LENGTH = 4, 8  # draws


def mixture_test(reference: Posterior) -> Finding:
    assert reference.train is not None
    if reference.grade == "provisional":  # its draws are too few a chain even to describe
        return _undecided("uncertified")
    found = check(
        Problem.pose(reference.model, reference.train), reference.draws, reference.record.seed
    )
    if reference.converged:
        return found
    # The measures stay, as a description of the draws, but they decide nothing.
    undecided = _undecided("uncertified")
    measures = [row._replace(verdict="inconclusive") for row in found.figures["measures"]]
    return replace(undecided, figures={**found.figures, **undecided.figures, "measures": measures})


def check(problem: Problem, weights: Weights, seed: int) -> Finding:
    if isinstance(graph := problem.network, Graph):
        if isinstance(chain := dense_chain(graph), str):
            return _undecided("no_chain", network=graph.describe(), why=chain)
        problem, weights = dense_head(problem, graph, chain, weights)
    network, rng = problem.network, generator(seed, "mixture test")
    if not isinstance(network, Layers) or network.conv:
        other = "convolutions" if isinstance(network, Layers) else network.describe()
        return _undecided("not_dense", network=other)
    if max(network.hidden, default=0) > MOST_UNITS or network.size > MOST_PARAMETERS:
        return _undecided("too_large", units=MOST_UNITS, parameters=MOST_PARAMETERS)
    chains, draws = weights["w0"].shape[:2]
    layout = Layout.of(network, problem.likelihood.contrasts, chains, draws)
    if not chains or layout.block < LEAST_BLOCK or layout.length < LEAST_LENGTH:
        return _undecided("few_draws", chains=chains, draws=draws)
    halves = layout.halves(weights)
    with one_blas_thread():
        aligner = Aligner(network, rng)
        folds = aligner.folds(*halves)
        measurer = Measurer(problem, layout, folds, rng)
        measures = decision.measurements(list(measurer.all()))
        filled = [measurer.filled_by_matching(layer) for layer in measurer.layers]
        told_apart = min(aligner.told_apart(fold.member) for fold in folds)
    units_ess = (row.ess for row in measures if row.measure == "correlation")
    ess = min(_function_ess(layout, measurer.functions, halves), *units_ess)
    # Each layer is matched by way of the one before, and a mismatch there can mimic any fault but a
    # missing spike. In these shapes it did so for about a tenth of the family's own samples.
    fragile = len(network.hidden) > (2 if network.widths[0] > 2 else 1)
    measures, parts = decision.decide(
        measures, told_apart, filled, enough=ess >= MIN_ESS, fragile=fragile
    )
    layers = [
        {
            "drop_rate": 1 - float(np.mean([fold.member[layer].keep[0] for fold in folds])),
            **measurer.histograms(layer),
        }
        for layer in range(network.depth)
    ]
    figures = {
        "parts": parts,
        "measures": measures,
        "draws": layout.chains * layout.length,
        "ess": ess,
        "told_apart": told_apart,
        "size_edges": SIZE_EDGES.tolist(),
        "layers": layers,
    }
    return replace(decision.conclude(measures, parts, ess), figures=figures)


def _undecided(cause: str, **details: Any) -> Finding:
    figures = {"parts": dict.fromkeys(PARTS, "inconclusive"), "measures": []}
    return Finding("inconclusive", cause, None, figures, details)


def _function_ess(layout: Layout, functions: Functions, halves: tuple[Draws, Draws]) -> float:
    """Before any blurring, which would make a frozen chain look lively."""
    series = [functions.features(functions(half)) for half in halves]
    chains = np.concatenate(series).reshape(layout.chains, layout.length, -1)
    if (np.ptp(chains, axis=1) <= 1e-9 * np.abs(chains).max(axis=1)).all(axis=1).any():
        return 0.0
    return intervals.ess(layout, series, 0.25)
