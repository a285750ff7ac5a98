"""Why a posterior's weights are a Bernoulli mixture or not."""

import math

from ppl_compare.checks.finding import Finding
from ppl_compare.checks.mixture.decision import MIN_ESS, Measurement

CAUSES = {
    "holds": "The draws have a spike, a rigid slab and independent units, and a fitted mixture "
    "matches them, all within the margins.",
    "rejected": "The weights are not a Bernoulli mixture: {faults}.",
    "inconclusive": "Too close to call ({open}); more draws may settle it.",
    "hard_to_align": "Undecided ({open}): the units are so hard to align that this alone could "
    "explain what was measured.",
    "low_ess": f"The draws have an ESS of {{ess}} for this test, below {MIN_ESS}; sample for "
    "longer.",
    "few_draws": "{chains} chains of {draws} draws are too few; sample for longer.",
    "uncertified": "The HMC reference is not certified, so its draws may not be the posterior's.",
    "no_chain": "The test must align units across chains, which it cannot in {network}: {why}.",
    "not_dense": "The test aligns dense networks only, not {network}.",
    "too_large": "The test aligns at most {units:,} units a layer and {parameters:,} parameters; "
    "try a narrower network.",
}
FAULTS = {
    "spread": "units that are on vary by {value:.2f} of their size",
    "correlation": "units vary together, with squared correlations that sum to {value:.2f}",
    "total": "units vary together, for their sum has {value:.2g} times the variance that it should",
    "shuffled": "units depend on each other, for f has {value:.2g} times the variance that "
    "independent ones would give it",
    "diagonal": "a diagonal Gaussian fits better, by {loss:.2f} nats a weight",
    "correlated": "a correlated Gaussian fits better, by {loss:.2f} nats a weight",
    "two-sample": "the best mixture's functions are told from the draws' {value:.0%} of the time",
}


def reason(finding: Finding) -> str:
    figures = finding.figures
    return CAUSES[finding.cause].format(
        **finding.details,
        faults="; ".join(map(_fault, finding.criterion or ())),
        open=", ".join(part for part, word in figures["parts"].items() if word != "holds"),
        ess=math.floor(figures.get("ess", 0)),
    )


def _fault(row: Measurement) -> str:
    if row.part == "spike":
        return "no layer shows a spike of silent units apart from the rest"
    where = "" if row.layer is None else f" (w{row.layer})"
    return FAULTS[row.measure].format(value=row.value, loss=-row.value) + where
