"""A graph's dense layers on fixed features, as the plain network that the test can align."""

from dataclasses import replace

from ppl_compare.checks.mixture.measures import ROWS
from ppl_compare.data.dataset import spaced
from ppl_compare.data.problem import Problem
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.chain import Chain
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.priors import Prior


def dense_head(
    problem: Problem, graph: Graph, chain: Chain, weights: Weights
) -> tuple[Problem, Weights]:
    rows = spaced(problem.rows, ROWS)
    x = graph.evaluate(NUMPY, {}, problem.x[None, rows], (), [chain.start])[chain.start]
    x, named = x.reshape(len(rows), -1), chain.renamed(weights)
    layers = Layers(x.shape[1], graph.outputs, Prior(), **chain.settings(graph))
    bound = replace(problem.bound, network=layers)
    return replace(problem, bound=bound, x=x, y=problem.y[rows]), named
