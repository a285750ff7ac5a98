"""The exact chains, and the rule for when they have earned the certificate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.data.probes import Probes, make_probes
from ppl_compare.methods.sampling import chains, forecast
from ppl_compare.methods.sampling.landscape import Landscape
from ppl_compare.methods.sampling.sampler import WINDOW, Sampler
from ppl_compare.methods.sampling.search import Mode, Search
from ppl_compare.methods.sampling.state import Kept, State
from ppl_compare.posterior.certificate import MIN_DRAWS, Certificate, certify, shortfall
from ppl_compare.posterior.monitor import monitored
from ppl_compare.posterior.start import start_of

FIRST_CHECK, FIRST_CHECK_WHEN_CHEAP, CHECK_GROWTH = 300, 1_000, 1.15  # draws a chain
CHEAP = 2e6  # steps × rows × parameters in one draw
KEPT_WHILE_APART = 0.25  # of the draws, while some chain may still be on its way


class ExactRun:
    """It stops at `draws` a chain if they are given, and is diagnosed at `probes`.

    The chains begin in the given `mode`, or else at draws from the prior.
    """

    def __init__(
        self,
        landscape: Landscape,
        seed: int,
        count: int,
        draws: int | None,
        probes: Probes | None,
        tolerance: float,
        mode: Mode | None = None,
    ) -> None:
        self.problem = problem = landscape.problem
        self.draws, self.tolerance, self.mode = draws, tolerance, mode
        own = make_probes(problem.encoding, problem.data.x, None, seed)
        self.probes = probes or own
        self.watched = problem.encoding.encode_x(np.concatenate([x[:30] for x in own.values()]))
        self.sampler = replace(Sampler.of(landscape, seed), starts=[*mode.z] if mode else ())
        self.strays: list[np.ndarray] = []  # the z of annealed runs that never joined the chains
        self.state = chains.start(self.sampler, count)
        self.seen: Any = np.zeros(0), None  # iterations, and their monitored values
        self.expected = 0.0  # draws a chain that the last check suggests

    def advance(self, most: int) -> None:
        state = chains.decide(self.sampler, self.state, self.watched)
        allowed = self.draws - state.clock.draws if state.clock.warm and self.draws else most
        self.state = chains.advance(self.sampler, state, min(most, allowed))

    @property
    def capped(self) -> bool:
        return self.draws is not None and self.state.clock.draws >= self.draws

    def check(self, now: bool = False) -> Certificate | None:
        """The certificate, if it is earned or never will be. `now`: though no check is due."""
        clock = self.state.clock
        stuck = clock.restarts == chains.MOST_RESTARTS and chains.frozen(self.state)
        if self.capped or (not self.draws and (clock.divergences or stuck)):
            return self.certificate()
        if self.draws or not clock.warm or not (now or clock.elapsed == self._next_check()):
            return None
        self.state = state = self.state.joined()
        values, names = self._monitored_so_far()
        start = start_of(values, clock.thinning)
        # A mode that a chain has left stays among the draws, as evidence against the certificate.
        if not start.is_mode:
            if not chains.settled(state.kept["log_likelihood"]):
                kept = max(FIRST_CHECK, math.ceil(KEPT_WHILE_APART * clock.elapsed))
                self.state = state.keeping_last(kept)
                return None
            if start.draws:
                dropped = min(2 * start.draws * clock.thinning, clock.draws // 2)
                self.state = state.keeping_last(clock.draws - dropped)
                return None
            self.expected = clock.skipped + clock.draws * (factor := shortfall(values))
            if factor > 1:
                return None
        found = self._certify(values, names)
        return found if found.certified or forecast.dead_end(found, clock.thinning) else None

    def certificate(self) -> Certificate:
        return self._certify(*self._monitored(self.kept()))

    def kept(self) -> Kept:
        """Without the earlier half of a warm-up, which is on its way from the prior."""
        return self.state.kept if self.state.clock.warm else self.state.later_half()

    def fewest_left(self) -> int:
        """Transitions, for chains that mix at once."""
        clock, goal = self.state.clock, self.draws or FIRST_CHECK
        if clock.warm:
            return max(goal - clock.draws, 0)
        return max(WINDOW * chains.MIN_WINDOWS - clock.elapsed, 0) + goal

    def likely_left(self) -> float:
        """Transitions, going by how far the later draws fall short of the certificate."""
        clock = self.state.clock
        if clock.elapsed < 4 * MIN_DRAWS or clock.iteration < 2 * WINDOW:
            return self.fewest_left()
        covered = clock.draws if clock.warm else clock.elapsed / 2
        factor = shortfall(self._monitored(self.kept())[0])
        return max(self.fewest_left(), covered * factor - clock.draws)

    def outlook(self) -> tuple[float, str]:
        """About how many transitions are left, and a line that says where the chains are."""
        clock, goal = self.state.clock, self.draws or self._next_check()
        if not clock.warm:
            left = max(WINDOW * chains.MIN_WINDOWS - clock.elapsed, WINDOW) + goal
            return left, f"warming up{' again' * (clock.restarts > 0)}"
        return max(goal, self.expected) - clock.elapsed, f"{clock.draws} draws a chain"

    def settings(self) -> dict[str, Any]:
        clock = self.state.clock
        return {
            "chains": len(self.state.chains),
            "warm_up": clock.iteration - clock.draws,
            "draws": clock.draws,
            "thinning": clock.thinning,
            "restarts": clock.restarts,
            "step_size": float(np.median(self.state.series("step_size"))),
            "trajectory_length": clock.length,
            "acceptance_rate": float(self.state.series("acceptance_rate").mean()),
        }

    def _next_check(self) -> int:
        problem, clock = self.problem, self.state.clock
        cheap = chains.steps(self.state) * problem.rows * problem.network.size < CHEAP
        counts = _check_counts(FIRST_CHECK_WHEN_CHEAP if cheap else FIRST_CHECK)
        return next(count for count in counts if count >= clock.warm * clock.elapsed)

    def _monitored(self, kept: Kept) -> tuple[np.ndarray, list[str]]:
        problem = self.problem
        return monitored(problem.bound, problem.encoding, kept, kept["log_likelihood"], self.probes)

    def _monitored_so_far(self) -> tuple[np.ndarray, list[str]]:
        """Of the kept draws. Those that the last check saw are not evaluated again."""
        clock, kept = self.state.clock, self.state.kept
        count = kept["log_likelihood"].shape[1]
        iterations = clock.phase_start + clock.skipped + clock.thinning * np.arange(count)
        still = np.isin(self.seen[0], iterations)
        first = min(int(still.sum()), count - 1)
        values, names = self._monitored({name: each[:, first:] for name, each in kept.items()})
        if first:
            values = np.concatenate(
                [self.seen[1][:, np.flatnonzero(still)[:first]], values], axis=1
            )
        self.seen = iterations, values
        return values, names

    def _certify(self, values: np.ndarray, names: list[str]) -> Certificate:
        state: State = self.state
        found = certify(
            values, names, divergences=state.clock.divergences, warm=state.clock.warm,
            thinning=state.clock.thinning, tolerance=self.tolerance,
        )  # fmt: skip
        if not found.certified:
            return found
        runs, strays = Search(self.sampler.landscape, self.sampler.seed).from_prior(
            values,
            lambda draws: self._monitored(draws)[0],
            state.clock.iteration,
            chains.steps(state),
            self.mode,
        )
        self.strays = [*strays]
        return replace(found, search_runs=runs).having_missed(bool(self.strays))


def _check_counts(count: int) -> Iterator[int]:
    while True:
        yield count
        count = WINDOW * math.ceil(CHECK_GROWTH * count / WINDOW)
