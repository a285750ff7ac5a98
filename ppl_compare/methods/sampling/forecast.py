"""How long HMC will take, and what would shorten it."""

import math
import time

from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.chains import frozen
from ppl_compare.methods.sampling.cost import duration, pool_gradients
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.sampler import Sampler
from ppl_compare.methods.sampling.state import FIRST_LENGTH, MAX_PHASE, State
from ppl_compare.parallel import cores
from ppl_compare.reference.certificate import MIN_CHAINS, MIN_ESS, RHAT_MOST, Certificate

STUCK_RHAT = 1.5
PATIENCE = 20  # times as long as a chain stayed at a mode, for any chain to return to it
POOL_OVERHEAD = 6  # seconds, to compile, call and diagnose
FIRST_REVIEW, REVIEW_GROWTH = 60, 1.3  # seconds
DOUBT = 4  # an early forecast may be this many times too long; a late one is believed
POOL_SHARE = 0.1  # of the budget, which is kept for the pool


def least_times(sampler: Sampler, chains: int) -> tuple[float, float]:
    """The seconds of a transition of all the chains at best, and of the shortest pool."""
    problem, chain, timings = sampler.density.problem, sampler.start(0), []
    for count in (1, 1, 1, 21, 21):
        began = time.perf_counter()
        sampler.rehearse(chain, count)
        timings.append(time.perf_counter() - began)
    fixed, each = min(timings[:3]), max(0.0, min(timings[3:]) - min(timings[:3])) / 20
    pace = math.ceil(chains / cores()) * (fixed + each * _fewest_steps(sampler.density))
    return pace, POOL_OVERHEAD + 1.2 * each * pool_gradients(problem.network.row_cost, problem.rows)


def first_review(budget: float) -> float:
    return min(FIRST_REVIEW, POOL_SHARE * budget)


def next_review(spent: float, budget: float, pool_seconds: float) -> float:
    return min(REVIEW_GROWTH * spent, _last_chance(budget, pool_seconds))


def out_of_reach(needed: float, spent: float, budget: float, pool_seconds: float) -> bool:
    """Whether to give up chains that seem to need so many more seconds."""
    last = _last_chance(budget, pool_seconds)
    return spent >= last or needed > (last - spent) * DOUBT ** (1 - spent / last)


def not_tried(chains: int) -> Certificate:
    return Certificate.failing("budget", "exact chains would take longer than the budget", chains)


def restarts(count: int) -> str:
    return (
        f"A frozen chain was restarted {count} time{'s' * (count > 1)}, and all the draws before "
        "that count as warm-up."
    ) * (count > 0)


def pool_advice(problem: Problem, certificate: Certificate) -> str:
    if not certificate.provisional:
        return " A larger budget continues this run."
    why = "The certificate was out of reach within the budget."
    if certificate.divergences:
        why = "The exact chains diverged, even at their smallest step."
    elif certificate.left_mode or certificate.missed_mode:
        why = "The exact chains seldom cross between modes."
    return f" {why} An easier posterior would help: {_easier(problem)}."


def too_slow(problem: Problem, needed: float, spent: float, budget: float, pooled: bool) -> str:
    """What to do when even chains that mix at once would take `needed` more seconds."""
    # A step costs in proportion to the rows, and their number grows as the root of the rows.
    # Chains seldom do mix at once, so the offer leaves room for five times the draws.
    rows = problem.rows * (max(budget - spent, 0) / needed / 5) ** (2 / 3)
    fewer = f"about {float(f'{rows:.2g}'):,.0f} rows or fewer" if rows >= 20 else "fewer rows"
    return (
        f"HMC needs at least {duration(spent + needed)} to be certified, more than its budget, "
        f"so the reference will be {'provisional' if pooled else 'uncertified'}. Use a larger "
        f"budget, {fewer}, a narrower network, or no reference (methods dropout,meanfield)."
    )


def advice(
    problem: Problem, state: State, certificate: Certificate, seconds: float, capped: bool
) -> str:
    """What would help a reference that fell short. `capped`: it ran out of draws, not of time."""
    easier = _easier(problem)
    otherwise = f"An easier posterior would also help: {easier}."
    if certificate.chains < MIN_CHAINS:
        return f"Run {MIN_CHAINS} chains or more."
    if stuck := len(frozen(state)):
        return (
            f"Every move was rejected in {stuck} of the {len(state.chains)} chains, so more "
            f"sampling is unlikely to help. Try an easier posterior: {easier}."
        )
    if reason := dead_end(certificate, state.adaptation.thinning):
        return f"{reason} {otherwise}" if not certificate.has_mixed else reason
    if capped:
        return "Raise draws, or leave it out to sample until certified."
    if not state.adaptation.warm or certificate.rhat_95 is None or not certificate.ess_bulk_min:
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
    if certificate.divergences:
        return "Even the smallest step diverged, so more sampling will not help."
    if certificate.missed_mode:
        return "The chains do not cross between modes, so more sampling is unlikely to help."
    if certificate.left_mode and certificate.draws >= PATIENCE * certificate.start:
        return (
            "The chains seldom cross between modes and may have missed others, so more sampling "
            "is unlikely to help."
        )
    too_high = (certificate.floor or 0) >= (certificate.tolerance or math.inf)
    independent = (certificate.ess_bulk_min or 0) > certificate.chains * certificate.draws / 2
    if too_high and certificate.has_mixed and thinning > 1 and independent:
        return "No more draws can be kept, so the floor will not fall; use a larger tolerance."
    return None


def _easier(problem: Problem) -> str:
    spec = problem.bound.spec
    scaling = ("standardize = true",) * (not (spec.standardize or spec.network))
    return "; or ".join(
        (*scaling, *problem.network.easier, *problem.likelihood.easier, "fewer rows")
    )


def _last_chance(budget: float, pool_seconds: float) -> float:
    """When the pool must begin, to be of use."""
    return max(budget - max(POOL_SHARE * budget, 1.5 * pool_seconds), 1e-9)


def _fewest_steps(density: Density) -> float:
    """Steps in the shortest trajectory. The frequency is about √rows / noise, if not damped."""
    problem = density.problem
    if density.whitened:
        return FIRST_LENGTH / MAX_PHASE
    slowed = 1.0 if density.plain.coordinates.damping is None else 0.5
    resolution = problem.likelihood.resolution(problem.x, problem.y)
    return FIRST_LENGTH / MAX_PHASE * slowed * math.sqrt(problem.rows) / resolution
