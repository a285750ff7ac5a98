"""The test of dropout's assumption, for any draws of the weights."""

import html
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.mixture.check import check
from ppl_compare.checks.mixture.decision import Measurement
from ppl_compare.checks.mixture.sample import read_weights
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.report.reasons.mixture import reason
from ppl_compare.report.summary import of_mixture


@dataclass(frozen=True, eq=False, repr=False)
class MixtureCheck:
    """`verdict`, and that of each of the `parts`, is "holds", "rejected" or "inconclusive"."""

    verdict: str
    reason: str
    parts: dict[str, str]
    _finding: Finding

    def __repr__(self) -> str:
        return f"MixtureCheck({self.verdict}: {self.reason})"

    def _repr_html_(self) -> str:
        table = self.measures.to_html(index=False, float_format="{:.3g}".format)
        return f"<p><b>{self.verdict.capitalize()}.</b> {html.escape(self.reason)}</p>{table}"

    @property
    def measures(self) -> pd.DataFrame:
        """A row for each measure and layer: its value, interval, margin, ESS and verdict."""
        rows = self._finding.figures["measures"]
        return pd.DataFrame(rows, columns=Measurement._fields).astype({"layer": "Int64"})

    @property
    def summary(self) -> dict[str, Any]:
        """As `mixture_test` in summary.json."""
        return of_mixture(self._finding)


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
    found = check(problem, read_weights(problem.network, weights), require_count("seed", seed, 0))
    return MixtureCheck(str(found.verdict), reason(found), found.figures["parts"], found)
