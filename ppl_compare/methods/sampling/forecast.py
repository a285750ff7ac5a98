"""How long HMC will take, and what would shorten it."""

import math
import time

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.chains import FIRST_LENGTH, MAX_PHASE, WINDOW, Chains
from ppl_compare.methods.sampling.reach import duration
from ppl_compare.parallel import cores
from ppl_compare.posterior.certificate import MIN_CHAINS, MIN_ESS, RHAT_MOST, Certificate

STUCK_RHAT = 1.5
PATIENCE = 20  # times as long as a chain stayed at a mode, for any chain to return to it


def least_pace(chains: Chains) -> float:
    """The seconds that a transition of all the chains takes at best, from a few timed steps."""
    chains.rehearse(1)
    timings = []
    for count in (1, 1, 1, 21, 21):
        began = time.perf_counter()
        chains.rehearse(count)
        timings.append(time.perf_counter() - began)
    fixed, each = min(timings[:3]), max(0.0, min(timings[3:]) - min(timings[:3])) / 20
    return math.ceil(chains.count / cores()) * (fixed + each * _fewest_steps(chains))


def too_slow(problem: Problem, needed: float, spent: float, budget: float) -> str:
    """What to do when even chains that mix at once would take `needed` more seconds."""
    # A step costs in proportion to the rows, and their number grows as the root of the rows.
    # Chains seldom do mix at once, so the offer leaves room for five times the draws.
    rows = problem.rows * (max(budget - spent, 0) / needed / 5) ** (2 / 3)
    fewer = f"about {float(f'{rows:.2g}'):,.0f} rows or fewer" if rows >= 20 else "fewer rows"
    return (
        f"HMC needs at least {duration(spent + needed)} here, more than its budget, so the "
        f"reference will be uncertified. Use a larger budget, {fewer}, a narrower network, or no "
        "reference (methods dropout,meanfield)."
    )


def advice(chains: Chains, certificate: Certificate, seconds: float, capped: bool) -> str:
    """What would help a reference that fell short. `capped`: it ran out of draws, not of time."""
    easier = _easier(chains.problem)
    otherwise = f"An easier posterior would also help: {easier}."
    if certificate.chains < MIN_CHAINS:
        return f"Run {MIN_CHAINS} chains or more."
    if frozen := _frozen(chains):
        return (
            f"Every move was rejected in {frozen} of the {chains.count} chains, so more sampling "
            f"is unlikely to help. Try an easier posterior: {easier}."
        )
    if reason := dead_end(certificate, chains.shared.thinning):
        return f"{reason} {otherwise}" if certificate.left_mode else reason
    if capped:
        return "Raise draws, or leave it out to sample until certified."
    if certificate.divergences:
        return f"A larger budget adapts again with smaller steps. {otherwise}"
    if not chains.shared.warm or certificate.rhat_95 is None or not certificate.ess_bulk_min:
        return f"A larger budget continues this run. {otherwise}"
    if certificate.rhat_95 > STUCK_RHAT or certificate.left_mode:
        return f"The chains stay apart, so a larger budget may not be enough. {otherwise}"
    ess = max(1.0, min(certificate.ess_bulk_min, certificate.ess_tail_min or 1.0))
    factor = max(1.5, MIN_ESS / ess, (certificate.rhat_95 - 1) / (RHAT_MOST - 1))
    if certificate.floor and certificate.tolerance:  # the floor falls as the root of the draws
        factor = max(factor, (certificate.floor / certificate.tolerance) ** 2)
    budget = float(f"{1.2 * factor * seconds:.2g}")
    return f"A budget of about {budget:.0f} s should do, and continues this run. {otherwise}"


def dead_end(certificate: Certificate, thinning: int) -> str | None:
    """Why more sampling would not earn the certificate, if it would not."""
    if certificate.left_mode and certificate.draws >= PATIENCE * certificate.start:
        return (
            "The chains seldom cross between modes and may have missed others, so more sampling "
            "is unlikely to help."
        )
    too_high = (certificate.floor or 0) >= (certificate.tolerance or math.inf)
    independent = (certificate.ess_bulk_min or 0) > certificate.chains * certificate.draws / 2
    if too_high and len(certificate.failures) == 1 and thinning > 1 and independent:
        return "No more draws can be kept, so the floor will not fall; use a larger tolerance."
    return None


def _easier(problem: Problem) -> str:
    spec = problem.bound.spec
    scaling = ("standardize = true",) * (not (spec.standardize or spec.network))
    return "; or ".join(
        (*scaling, *problem.network.easier, *problem.likelihood.easier, "fewer rows")
    )


def _frozen(chains: Chains) -> int:
    """How many chains have stood still at a step that no divergence is about to shrink."""
    if chains.shared.draws < WINDOW or chains.shared.divergences:
        return 0
    return int((np.ptp(chains.kept["log_likelihood"], axis=1) == 0).sum())


def _fewest_steps(chains: Chains) -> float:
    """Steps in the shortest trajectory. The frequency is about √rows / noise, if not damped."""
    problem = chains.problem
    if chains.target.coordinates.root is not None:
        return FIRST_LENGTH / MAX_PHASE
    slowed = 1.0 if chains.target.coordinates.damping is None else 0.5
    resolution = problem.likelihood.resolution(problem.x, problem.y)
    return FIRST_LENGTH / MAX_PHASE * slowed * math.sqrt(problem.rows) / resolution
