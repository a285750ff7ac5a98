"""A search for modes that a set of chains has missed, by a route other than theirs.

Short unadjusted runs start from the prior, with the likelihood annealed; from weights that another
fit found; or from wide weights, optimised. A run that ends outside the chains' draws may only be
slow, so it is followed further. A mode was missed if it never joins them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppl_compare.methods.sampling import mass, starts
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.state import Kept
from ppl_compare.methods.sampling.unadjusted import LONGEST_STRETCH, Langevin, LangevinState, Trace
from ppl_compare.parallel import thread_map
from ppl_compare.reference.certificate import MIN_CHAINS
from ppl_compare.seeds import generator

ANNEALED, AT_REST, SEEN = 32, 16, 7  # stretches of a run; its last few show where it is
STRETCH = 1 / 4  # of a trajectory's steps
RUNS, SHARE = (8, 32), 0.08  # within those limits, they cost this share of the chains
LEAST_WEIGHT, MOST_SUSPECTS = 0.02, 4
PATIENCE = 0.25  # of a chain's length, for which a suspect is followed
WIDE_STARTS = 8
WORK, MOST_STEPS = 2e9, 50_000  # multiplications for a run, where the chains themselves are short
Stays = Callable[[Trace], np.ndarray]  # for each run, whether it is still apart


class Mode(NamedTuple):
    """Where some runs stay, and fit the data far better than any draw of the chains."""

    z: np.ndarray  # (run, size), as a `Joint` takes it; the best first
    gain: float  # nats over the chains' mean log-likelihood
    log_mass: float  # an estimate; −∞ if there are too many parameters for one

    def outweighs(self, log_likelihood: float) -> bool:
        """Another mode, with this mean. No mode's log mass exceeds its mean log-likelihood."""
        return self.log_mass > log_likelihood + mass.FAR


class _End(NamedTuple):
    """Of a run."""

    z: np.ndarray
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Search:
    density: Density
    seed: int

    def from_prior(
        self,
        values: np.ndarray,
        monitor: Callable[[Kept], np.ndarray],
        transitions: int,
        steps: float,
        own: Mode | None = None,
    ) -> tuple[int, np.ndarray]:
        """How many runs were made, and the z of those that stay apart.

        `values` are what `monitor` gives for chains of so many `transitions` of so many `steps`,
        which began in the mode `own`, if in any. The last of the quantities is the log-likelihood.
        A run is a suspect if it has importance weight (Neal 2001), or fits as well as the chains.
        """
        if self.density.problem.bound.has_one_mode:
            return 0, self._z([])
        betas = np.r_[self.density.first_beta ** np.linspace(1, 0, ANNEALED), np.ones(AT_REST)]
        count = int(np.clip(SHARE * len(values) * transitions / (len(betas) * STRETCH), *RUNS))
        rngs = [generator(self.seed, "search", index) for index in range(count)]
        walkers = [LangevinState.at(self.density.dispersed(rng), rng) for rng in rngs]
        length = max(round(STRETCH * steps), 10)
        walkers, trace = self._langevin.advance(walkers, rngs, len(betas), length, betas=betas)
        fits = np.nan_to_num(trace.log_likelihood, nan=-1e30, neginf=-1e30)
        weights, outside = softmax(fits[:, :-1] @ np.diff(betas)), self._outside(values, monitor)
        weighty = (weights >= LEAST_WEIGHT) & [not (own and own.outweighs(f)) for f in _fit(trace)]
        suspect = outside(trace) & (weighty | (_fit(trace) >= _as_good(values)))
        chosen = [walkers[i] for i in np.argsort(-weights, kind="stable") if suspect[i]]
        total = PATIENCE * transitions / STRETCH
        return count, self._z(self._follow(chosen[:MOST_SUSPECTS], outside, total, length))

    def from_rivals(
        self,
        rivals: Sequence[np.ndarray],
        values: np.ndarray,
        monitor: Callable[[Kept], np.ndarray],
        length: float,
    ) -> np.ndarray:
        """The z of the runs that stay apart from chains of `length` steps, and fit as well."""
        outside, bar = self._outside(values, monitor), _as_good(values)
        ends = self._from(rivals, lambda trace: outside(trace) & (_fit(trace) >= bar), length, bar)
        return self._z(ends)

    def better_mode(
        self, rivals: Sequence[np.ndarray], fits: np.ndarray, length: float, widely: bool
    ) -> Mode | None:
        """Than that of chains of `length` steps, whose draws have the log-likelihoods `fits`."""
        problem, bar = self.density.problem, fits.max() + mass.FAR

        def staying(z: Sequence[np.ndarray]) -> list[_End]:
            return self._from(z, lambda trace: _fit(trace) > bar, length, bar)

        found = staying(rivals)
        # Chains need several starts that owe nothing to one another, so a find prompts more tries.
        for first in (0, WIDE_STARTS):
            if len(found) < MIN_CHAINS and (found or (widely and not first)):
                found += staying(thread_map(self._wide, range(first, first + WIDE_STARTS)))
        if not found:
            return None
        found.sort(key=lambda end: -end.log_likelihood)
        log_mass = float(np.median([mass.log_mass(problem, end.z) for end in found[:3]]))
        mode = Mode(self._z(found), float(found[0].log_likelihood - fits.mean()), log_mass)
        lesser = sum(mode.outweighs(end.log_likelihood) for end in found[1:])
        return mode._replace(z=mode.z[: len(found) - lesser])

    def _wide(self, index: int) -> np.ndarray:
        rng = generator(self.seed, "wide start", index)
        return starts.wide(self.density, self._langevin.smoothed, rng, self._affordable_steps)

    def _from(self, z: Sequence[np.ndarray], stays: Stays, length: float, bar: float) -> list[_End]:
        """A wide network's step is tiny, so a run is followed for as long as is cheap, at least."""
        rng, total = generator(self.seed, "rivals"), max(PATIENCE * length, self._affordable_steps)
        walkers = [LangevinState.at(self.density.packed(each), rng) for each in z]
        steps = int(np.clip(total / (4 * (ANNEALED + AT_REST)), 10, LONGEST_STRETCH))
        ends, problem = self._follow(walkers, stays, total / steps, steps), self.density.problem
        # Weights far larger than the prior allows fit well only until they have shrunk.
        return [end for end in ends if end.log_likelihood - mass.least_cost(problem, end.z) > bar]

    def _follow(
        self, walkers: Sequence[LangevinState], stays: Stays, stretches: float, steps: int
    ) -> list[_End]:
        """Those that stay apart for so many `stretches` of so many `steps`."""
        followed, rng, ends = 0, generator(self.seed, "suspects"), []
        while walkers and followed < stretches:
            # Each round is as long as an annealed run, or a quarter of all the rounds before it.
            more = max(ANNEALED + AT_REST, followed // 4)
            walkers, trace = self._langevin.advance(walkers, [rng] * len(walkers), more, steps)
            apart, z = stays(trace), self.density.z_of(trace.values[:, -1])
            walkers, ends = (
                [*compress(walkers, apart)],
                [*compress(map(_End, z, _fit(trace)), apart)],
            )
            followed += more
        return ends

    def _outside(self, values: np.ndarray, monitor: Callable[[Kept], np.ndarray]) -> Stays:
        low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))

        def outside(trace: Trace) -> np.ndarray:
            ends = Trace(*(rows[:, -SEEN:] for rows in trace))
            draws = self.density.named(ends.values) | {"log_likelihood": ends.log_likelihood}
            # Among hundreds of quantities, a true draw is often outside in one; a median is not.
            found = np.median(monitor(draws), axis=1)
            return ~((low <= found) & (found <= high)).all(axis=1)

        return outside

    def _z(self, ends: Sequence[_End]) -> np.ndarray:
        return np.reshape([end.z for end in ends], (-1, self.density.problem.bound.size))

    @cached_property
    def _langevin(self) -> Langevin:
        return Langevin.of(self.density)

    @property
    def _affordable_steps(self) -> int:
        problem = self.density.problem
        return int(min(WORK / (problem.rows * problem.network.row_cost), MOST_STEPS))


def _fit(trace: Trace) -> np.ndarray:
    """Each run's log-likelihood, as it ends."""
    return np.nan_to_num(trace.log_likelihood[:, -SEEN:].mean(axis=1, dtype=float), nan=-np.inf)


def _as_good(values: np.ndarray) -> float:
    """The log-likelihood from which a run fits as well as the chains."""
    return np.quantile(values[..., -1], 0.05)
