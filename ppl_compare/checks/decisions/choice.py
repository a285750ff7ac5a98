"""Whether a method would choose the points to label, or to try, that the reference would."""

import numpy as np

from ppl_compare.checks.decisions import ranking
from ppl_compare.checks.finding import Finding
from ppl_compare.posterior.draws import FunctionDraws

TOP = 0.1
Choices = dict[str, tuple[np.ndarray, np.ndarray]]


def choices(draws: FunctionDraws) -> Choices:
    """By region: each point's epistemic uncertainty, and its chance to have the largest output."""
    found = {}
    for region, at in draws.regions.items():
        predictive = draws.predictive(at)
        _, epistemic = predictive.doubts().values()
        # Thompson sampling picks the point whose draw is largest.
        picks = (means := predictive.means) == means.max(axis=1, keepdims=True)
        found[region] = epistemic.astype(np.float32), (picks / picks.sum(1, keepdims=True)).mean(0)
    return found


def agreement(draws: FunctionDraws, reference: Choices) -> Finding:
    figures: dict[str, dict] = {"rank_agreement": {}, "top_overlap": {}, "largest_agreement": {}}
    for region, (ours, chances) in choices(draws).items():
        theirs, wanted = reference[region]
        figures["rank_agreement"][region] = ranking.correlation(ours, theirs)
        figures["top_overlap"][region] = ranking.top_overlap(ours, theirs, TOP)
        if draws.joint:
            figures["largest_agreement"][region] = np.minimum(chances, wanted).sum(axis=0).mean()
    return Finding(figures=figures)
