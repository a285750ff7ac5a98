"""The test of the Bernoulli-mixture assumption, from draws of the weights to its verdict."""

import html
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ppl_compare.checks.base import Check, Entries
from ppl_compare.checks.mixture import decision, intervals
from ppl_compare.checks.mixture.decision import MIN_ESS, PARTS, Finding, Word
from ppl_compare.checks.mixture.family import Draws
from ppl_compare.checks.mixture.folds import Aligner
from ppl_compare.checks.mixture.head import dense_head
from ppl_compare.checks.mixture.measures import SIZE_EDGES, Functions, Measurer
from ppl_compare.checks.mixture.sample import Layout, read_weights
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.model.networks.base import Weights
from ppl_compare.model.networks.chain import dense_chain
from ppl_compare.model.networks.graph import Graph
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.parallel import one_blas_thread
from ppl_compare.seeds import generator

MOST_UNITS, MOST_PARAMETERS = 1_000, 100_000
LEAST_BLOCK, LEAST_LENGTH = 4, 8  # draws
UNCERTIFIED = "The HMC reference is not certified, so its draws may not be the posterior's."


@dataclass(frozen=True, eq=False, repr=False)
class MixtureCheck:
    """`verdict`, and that of each of the `parts`, is "holds", "rejected" or "inconclusive"."""

    verdict: Word
    reason: str
    parts: dict[str, Word] = field(default_factory=lambda: dict.fromkeys(PARTS, "inconclusive"))
    _findings: tuple[Finding, ...] = ()
    _details: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"MixtureCheck({self.verdict}: {self.reason})"

    def _repr_html_(self) -> str:
        table = self.measures.to_html(index=False, float_format="{:.3g}".format)
        return f"<p><b>{self.verdict.capitalize()}.</b> {html.escape(self.reason)}</p>{table}"

    @property
    def measures(self) -> pd.DataFrame:
        """A row for each measure and layer: its value, interval, margin, ESS and verdict."""
        return pd.DataFrame(self._findings, columns=Finding._fields).astype({"layer": "Int64"})

    @property
    def summary(self) -> dict[str, Any]:
        """As `mixture_test` in summary.json."""
        rows = [
            {name: None if value in (-math.inf, math.inf) else value for name, value in pairs}
            for pairs in (finding._asdict().items() for finding in self._findings)
        ]
        words = {"verdict": self.verdict, "reason": self.reason, "parts": dict(self.parts)}
        return {**words, "measures": rows, **self._details}


@default_errstate
def check_mixture(model: Model, data: Dataset, weights: Any, *, seed: int = 0) -> MixtureCheck:
    """Is each unit's vector of outgoing weights p N(M, σ²I) + (1 − p) N(0, σ²I), independently?

    The draws are judged as given: whether they are the posterior's is for the certificate to say.

    Args:
        model, data: those that the weights were drawn for.
        weights: `posterior.weights()`, or a dict of arrays `w0` (chain, draw, fan_in, fan_out),
            `b0` (chain, draw, fan_out), `w1`, ..., in the units that the network sees.
        seed: for the alignment and the simulated draws.
    """
    problem = Problem.pose(model, data)
    return check(problem, read_weights(problem.network, weights), require_count("seed", seed, 0))


class MixtureTest(Check):
    needs_reference: ClassVar[bool] = True
    of_run_without_reference: ClassVar[Entries] = {"mixture_test": {"verdict": None}}

    def of_run(self) -> Entries:
        reference = self.reference
        assert reference.train is not None
        if reference.grade == "provisional":  # its draws are too few a chain even to describe
            return {"mixture_test": MixtureCheck("inconclusive", UNCERTIFIED).summary}
        problem = Problem.pose(reference.model, reference.train)
        found = check(problem, reference.draws, reference.record.seed)
        found = found if reference.converged else without_a_certificate(found)
        return {"mixture_test": found.summary}


def check(problem: Problem, weights: Weights, seed: int) -> MixtureCheck:
    if isinstance(graph := problem.network, Graph):
        if isinstance(chain := dense_chain(graph), str):
            return MixtureCheck(
                "inconclusive",
                f"The test must align units across chains, which it cannot in {graph.describe()}: "
                f"{chain}.",
            )
        problem, weights = dense_head(problem, graph, chain, weights)
    network, rng = problem.network, generator(seed, "mixture test")
    if not isinstance(network, Layers) or network.conv:
        other = "convolutions" if isinstance(network, Layers) else network.describe()
        return MixtureCheck("inconclusive", f"The test aligns dense networks only, not {other}.")
    if max(network.hidden, default=0) > MOST_UNITS or network.size > MOST_PARAMETERS:
        return MixtureCheck(
            "inconclusive",
            f"The test aligns at most {MOST_UNITS:,} units a layer and {MOST_PARAMETERS:,} "
            "parameters; try a narrower network.",
        )
    chains, draws = weights["w0"].shape[:2]
    layout = Layout.of(network, problem.likelihood.contrasts, chains, draws)
    if not chains or layout.block < LEAST_BLOCK or layout.length < LEAST_LENGTH:
        return MixtureCheck(
            "inconclusive", f"{chains} chains of {draws} draws are too few; sample for longer."
        )
    halves = layout.halves(weights)
    with one_blas_thread():
        aligner = Aligner(network, rng)
        folds = aligner.folds(*halves)
        measurer = Measurer(problem, layout, folds, rng)
        findings = decision.findings(list(measurer.all()))
        filled = [measurer.filled_by_matching(layer) for layer in measurer.layers]
        told_apart = min(aligner.told_apart(fold.member) for fold in folds)
    units_ess = (finding.ess for finding in findings if finding.measure == "correlation")
    ess = min(_function_ess(layout, measurer.functions, halves), *units_ess)
    # Each layer is matched by way of the one before, and a mismatch there can mimic any fault but a
    # missing spike. In these shapes it did so for about a tenth of the family's own samples.
    fragile = len(network.hidden) > (2 if network.widths[0] > 2 else 1)
    findings, parts = decision.decide(
        findings, told_apart, filled, enough=ess >= MIN_ESS, fragile=fragile
    )
    layers = [
        {
            "drop_rate": 1 - float(np.mean([fold.member[layer].keep[0] for fold in folds])),
            **measurer.histograms(layer),
        }
        for layer in range(network.depth)
    ]
    details = {
        "draws": layout.chains * layout.length,
        "ess": ess,
        "told_apart": told_apart,
        "size_edges": SIZE_EDGES.tolist(),
        "layers": layers,
    }
    verdict, reason = decision.conclude(findings, parts, ess)
    return MixtureCheck(verdict, reason, parts, tuple(findings), details)


def without_a_certificate(found: MixtureCheck) -> MixtureCheck:
    """The measures stay, as a description of the draws, but they decide nothing."""
    undecided = tuple(finding._replace(verdict="inconclusive") for finding in found._findings)
    return MixtureCheck("inconclusive", UNCERTIFIED, _findings=undecided, _details=found._details)


def _function_ess(layout: Layout, functions: Functions, halves: tuple[Draws, Draws]) -> float:
    """Before any blurring, which would make a frozen chain look lively."""
    series = [functions.features(functions(half)) for half in halves]
    chains = np.concatenate(series).reshape(layout.chains, layout.length, -1)
    if (np.ptp(chains, axis=1) <= 1e-9 * np.abs(chains).max(axis=1)).all(axis=1).any():
        return 0.0
    return intervals.ess(layout, series, 0.25)
