"""Several exact chains in step. Each function takes a state and gives the next.

Every decision falls at a fixed iteration, and none discards a draw for what happened in it: that
would select for runs that keep away from the hard parts of the posterior.
"""

from dataclasses import replace

import numpy as np

from ppl_compare.data.probes import MAX_POINTS, most_points
from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.sampler import MAX_STEPS, WINDOW, Sampler, step_of
from ppl_compare.methods.sampling.state import Adaptation, State
from ppl_compare.parallel import thread_map
from ppl_compare.posterior.evaluation import Evaluator
from ppl_compare.reference import diagnostics

MIN_WINDOWS, MAX_WINDOWS = 3, 25  # of a warm-up
MAX_LENGTH, GROWTH, PERSISTENT = 3.3, 1.6, 0.7  # trajectories grow while draws are that alike
KEPT_DRAWS = (500, 2_000)  # a chain, for the largest networks and the smallest; then it is thinned
STABILITY_SDS = 3  # the frequency may rise this far above its mean, in log sds, and stay stable
REVIEW, HALVED_SHARE, SHRINK = 5 * WINDOW, 0.05, 0.8  # past that share, a smaller step is cheaper
FROZEN = 2 * WINDOW  # moves rejected in a row
MOST_RESTARTS = 3
STATISTICS = (
    "log_likelihood", "acceptance_rate", "diverging", "n_steps", "halvings", "step_size",
    "frequency", "energy",
)  # fmt: skip


def start(sampler: Sampler, count: int) -> State:
    return State(Adaptation(), tuple(map(sampler.start, range(count))))


def advance(sampler: Sampler, state: State, iterations: int) -> State:
    """Every chain moved on, stopping early at the end of a window."""
    adaptation = state.adaptation
    iterations = min(iterations, WINDOW - adaptation.elapsed % WINDOW)
    moved = thread_map(
        lambda job: sampler.moved(*job, adaptation, iterations), [*enumerate(state.chains)]
    )
    chains, runs = zip(*moved, strict=True)
    new = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    new |= sampler.density.named(new.pop("values"))
    chosen = slice(-adaptation.elapsed % adaptation.thinning, None, adaptation.thinning)
    piece = {name: values[:, chosen].copy() for name, values in new.items()}
    after = replace(
        adaptation,
        iteration=adaptation.iteration + iterations,
        divergences=adaptation.divergences + adaptation.warm * int(new["diverging"].sum()),
        halved=adaptation.halved + int(np.count_nonzero(new["halvings"])),
    )
    return State(after, chains, (*state.pieces[: None if adaptation.elapsed else 0], piece))


def decide(sampler: Sampler, state: State, watched: np.ndarray) -> State:
    """What follows a finished window. Warm-up watches the functions at the inputs `watched`."""
    adaptation, problem, count = state.adaptation, sampler.density.problem, len(state.chains)
    if adaptation.elapsed == 0 or adaptation.elapsed % WINDOW:
        return state
    if not adaptation.warm:
        return _review_warm_up(problem, state.joined(), watched)
    if frozen(state) and adaptation.restarts < MOST_RESTARTS:
        now, stuck = adaptation.iteration, frozen(state)
        chains = (sampler.start(i, now) if i in stuck else c for i, c in enumerate(state.chains))
        return State(
            Adaptation(now, adaptation.restarts + 1, now, length=adaptation.length),
            (*chains,),
            state.pieces,
        )
    if adaptation.elapsed % REVIEW == 0:  # either step is exact, so the draws so far stay
        step = adaptation.step * (
            SHRINK if adaptation.halved > HALVED_SHARE * REVIEW * count else 1
        )
        state = replace(state, adaptation=replace(adaptation, step=step, halved=0))
    many = most_points(problem.likelihood.outputs) < MAX_POINTS  # f then outweighs the weights
    room = KEPT_DRAWS[0] if many else np.clip(1e8 // (count * problem.network.size), *KEPT_DRAWS)
    if adaptation.draws > room * adaptation.thinning:
        return state.keeping(adaptation.skipped, 2 * adaptation.thinning)
    return state


def frozen(state: State) -> list[int]:
    return [index for index, chain in enumerate(state.chains) if chain.rejected >= FROZEN]


def steps(state: State) -> float:
    """The mean number of leapfrog steps in a trajectory, as things stand."""
    step = np.median([step_of(chain, state.adaptation) for chain in state.chains])
    return float(np.clip(state.adaptation.length / step, 1, MAX_STEPS))


def settled(log_likelihood: np.ndarray) -> bool:
    """Whether the chains (chain, draw) have come to fit the data equally well."""
    return len(log_likelihood) < 2 or diagnostics.rank_rhat(log_likelihood[..., None])[0] < 1.1


def _review_warm_up(problem: Problem, state: State, watched: np.ndarray) -> State:
    adaptation, bound = state.adaptation, problem.bound
    if adaptation.elapsed <= WINDOW:
        return state
    if adaptation.length < MAX_LENGTH:
        latest = {name: values[:, -WINDOW:] for name, values in state.kept.items()}
        f = bound.likelihood.judged(Evaluator.of(bound, latest)(watched))
        if _persistence(f.reshape(len(state.chains), WINDOW, -1)) > PERSISTENT:
            return replace(
                state,
                adaptation=replace(adaptation, length=min(GROWTH * adaptation.length, MAX_LENGTH)),
            )
    recent = state.later_half()
    if adaptation.elapsed < WINDOW * (
        MIN_WINDOWS if settled(recent["log_likelihood"]) else MAX_WINDOWS
    ):
        return state
    frequency = np.log(recent["frequency"])
    stable = 2 / np.exp(frequency.mean() + STABILITY_SDS * frequency.std())
    step = float(min(stable, np.exp(np.log(recent["step_size"]).mean())))
    return replace(
        state,
        adaptation=replace(adaptation, step=step, warm=True, phase_start=adaptation.iteration),
    )


def _persistence(f: np.ndarray) -> float:
    """The lag-one autocorrelation of the slower quantities of (chain, draw, quantity)."""
    variance = f.var(axis=(0, 1))
    jumps = (np.diff(f, axis=1) ** 2).mean(axis=(0, 1))[variance > 0]
    return float(np.quantile(1 - jumps / (2 * variance[variance > 0]), 0.9)) if len(jumps) else 0.0
