"""A search for modes that the exact chains have missed, by a route other than theirs.

Short unadjusted runs anneal the likelihood from the prior. One that ends outside the chains' draws
is a suspect if it has importance weight (Neal 2001), or fits the data as well as they do. It may
only be slow, so it is followed further, and a mode was missed if it never joins them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppl_compare.methods.sampling.landscape import Landscape
from ppl_compare.methods.sampling.state import Kept
from ppl_compare.methods.sampling.unadjusted import Langevin, Trace, Walker, stretch_seeds
from ppl_compare.parallel import thread_map
from ppl_compare.seeds import generator

ANNEALED, AT_REST, SEEN = 32, 16, 7  # stretches of a run; its last few show where it is
STRETCH = 1 / 4  # of a trajectory's steps
RUNS, SHARE = (8, 32), 0.08  # within those limits, they cost this share of the chains
LEAST_WEIGHT, MOST_SUSPECTS = 0.02, 4
PATIENCE = 0.25  # of a chain's length, for which a suspect is followed


class Found(NamedTuple):
    runs: int
    missed: bool


def search(
    landscape: Landscape,
    seed: int,
    values: np.ndarray,
    monitor: Callable[[Kept], np.ndarray],
    transitions: int,
    steps: float,
) -> Found:
    """`values` are what `monitor` gives for chains of so many `transitions` of so many `steps`.

    The last of the quantities is the log-likelihood.
    """
    if landscape.problem.network.is_linear:  # its likelihood has one mode
        return Found(0, False)
    langevin, length = Langevin.of(landscape), max(round(STRETCH * steps), 10)
    low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))

    def outside(traces: list[Trace]) -> np.ndarray:
        ends = Trace(
            *(np.stack([rows[-SEEN:] for rows in each]) for each in zip(*traces, strict=True))
        )
        draws = landscape.named(ends.values) | {"log_likelihood": ends.log_likelihood}
        # Among hundreds of quantities, a true draw is often outside in one; a median is not.
        found = np.median(monitor(draws), axis=1)
        return ~((low <= found) & (found <= high)).all(axis=1)

    def run(index: int) -> tuple[Walker, Trace]:
        rng = generator(seed, "search", index)
        start = Walker.at(landscape.dispersed(rng), rng)
        return langevin.moved(start, stretch_seeds(rng, len(betas)), betas, length)

    betas = np.r_[landscape.first_beta ** np.linspace(1, 0, ANNEALED), np.ones(AT_REST)]
    count = int(np.clip(SHARE * len(values) * transitions / (len(betas) * STRETCH), *RUNS))
    walkers, traces = map(list, zip(*thread_map(run, range(count)), strict=True))
    fits = np.nan_to_num([trace.log_likelihood for trace in traces], nan=-1e30, neginf=-1e30)
    weights, out = softmax(fits[:, :-1] @ np.diff(betas)), outside(traces)
    as_good = fits[:, -SEEN:].mean(axis=1) >= np.quantile(values[..., -1], 0.05)
    weighty = weights >= LEAST_WEIGHT
    ranked = np.argsort(-weights, kind="stable")
    suspects = [walkers[i] for i in ranked if out[i] and (as_good[i] or weighty[i])][:MOST_SUSPECTS]

    # Each round is as long as a run, or a quarter of all the rounds before it.
    followed, rng = 0, generator(seed, "suspects")
    while suspects and followed * STRETCH < PATIENCE * transitions:
        ones = np.ones(more := max(len(betas), followed // 4))
        jobs = [(walker, stretch_seeds(rng, more), ones, length) for walker in suspects]
        walkers, traces = map(
            list, zip(*thread_map(lambda job: langevin.moved(*job), jobs), strict=True)
        )
        suspects = [walker for walker, still in zip(walkers, outside(traces), strict=True) if still]
        followed += more
    return Found(count, bool(suspects))
