"""Several exact chains in step. Each function takes a state and gives the next.

Every decision falls at a fixed iteration, and none discards a draw for what happened in it: that
would select for runs that keep away from the hard parts of the posterior.
"""

from dataclasses import replace

import numpy as np

from ppl_compare.data.probes import MAX_POINTS, most_points
from ppl_compare.data.problem import Problem
from ppl_compare.methods.sampling.sampler import MAX_STEPS, WINDOW, Sampler, step_of
from ppl_compare.methods.sampling.state import Clock, State
from ppl_compare.parallel import thread_map
from ppl_compare.posterior import arviz_api
from ppl_compare.posterior.evaluation import Evaluator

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
    return State(Clock(), tuple(map(sampler.start, range(count))))


def advance(sampler: Sampler, state: State, iterations: int) -> State:
    """Every chain moved on, stopping early at the end of a window."""
    clock = state.clock
    iterations = min(iterations, WINDOW - clock.elapsed % WINDOW)
    moved = thread_map(
        lambda job: sampler.moved(*job, clock, iterations), [*enumerate(state.chains)]
    )
    chains, runs = zip(*moved, strict=True)
    new = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    new |= sampler.landscape.named(new.pop("values"))
    chosen = slice(-clock.elapsed % clock.thinning, None, clock.thinning)
    piece = {name: values[:, chosen].copy() for name, values in new.items()}
    after = replace(
        clock,
        iteration=clock.iteration + iterations,
        divergences=clock.divergences + clock.warm * int(new["diverging"].sum()),
        halved=clock.halved + np.count_nonzero(new["halvings"]).item(),
    )
    return State(after, chains, (*state.pieces[: None if clock.elapsed else 0], piece))


def decide(sampler: Sampler, state: State, watched: np.ndarray) -> State:
    """What follows a finished window. Warm-up watches the functions at the inputs `watched`."""
    clock, problem, count = state.clock, sampler.landscape.problem, len(state.chains)
    if clock.elapsed == 0 or clock.elapsed % WINDOW:
        return state
    if not clock.warm:
        return _review_warm_up(problem, state.joined(), watched)
    if frozen(state) and clock.restarts < MOST_RESTARTS:
        now, stuck = clock.iteration, frozen(state)
        chains = (sampler.start(i, now) if i in stuck else c for i, c in enumerate(state.chains))
        return State(
            Clock(now, clock.restarts + 1, now, length=clock.length), (*chains,), state.pieces
        )
    if clock.elapsed % REVIEW == 0:  # either step is exact, so the draws so far stay
        step = clock.step * (SHRINK if clock.halved > HALVED_SHARE * REVIEW * count else 1)
        state = replace(state, clock=replace(clock, step=step, halved=0))
    many = most_points(problem.likelihood.outputs) < MAX_POINTS  # f then outweighs the weights
    room = KEPT_DRAWS[0] if many else np.clip(1e8 // (count * problem.network.size), *KEPT_DRAWS)
    if clock.draws > room * clock.thinning:
        return state.keeping(clock.skipped, 2 * clock.thinning)
    return state


def frozen(state: State) -> list[int]:
    return [index for index, chain in enumerate(state.chains) if chain.rejected >= FROZEN]


def steps(state: State) -> float:
    """The mean number of leapfrog steps in a trajectory, as things stand."""
    step = np.median([step_of(chain, state.clock) for chain in state.chains])
    return float(np.clip(state.clock.length / step, 1, MAX_STEPS))


def settled(log_likelihood: np.ndarray) -> bool:
    """Whether the chains (chain, draw) have come to fit the data equally well."""
    return len(log_likelihood) < 2 or arviz_api.rank_rhat(log_likelihood[..., None])[0] < 1.1


def _review_warm_up(problem: Problem, state: State, watched: np.ndarray) -> State:
    clock, bound = state.clock, problem.bound
    if clock.elapsed <= WINDOW:
        return state
    if clock.length < MAX_LENGTH:
        latest = {name: values[:, -WINDOW:] for name, values in state.kept.items()}
        f = bound.likelihood.judged(Evaluator.of(bound, latest)(watched))
        if _persistence(f.reshape(len(state.chains), WINDOW, -1)) > PERSISTENT:
            return replace(
                state, clock=replace(clock, length=min(GROWTH * clock.length, MAX_LENGTH))
            )
    recent = state.later_half()
    if clock.elapsed < WINDOW * (MIN_WINDOWS if settled(recent["log_likelihood"]) else MAX_WINDOWS):
        return state
    frequency = np.log(recent["frequency"])
    stable = 2 / np.exp(frequency.mean() + STABILITY_SDS * frequency.std())
    step = float(min(stable, np.exp(np.log(recent["step_size"]).mean())))
    return replace(state, clock=replace(clock, step=step, warm=True, phase_start=clock.iteration))


def _persistence(f: np.ndarray) -> float:
    """The lag-one autocorrelation of the slower quantities of (chain, draw, quantity)."""
    variance = f.var(axis=(0, 1))
    jumps = (np.diff(f, axis=1) ** 2).mean(axis=(0, 1))[variance > 0]
    return float(np.quantile(1 - jumps / (2 * variance[variance > 0]), 0.9)) if len(jumps) else 0.0
