"""The exact chains, and the rule for when they have earned the certificate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.data.probes import Probes, make_probes
from ppl_compare.methods.sampling import chains, forecast
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.sampler import WINDOW, Sampler
from ppl_compare.methods.sampling.search import Mode, Search
from ppl_compare.methods.sampling.state import Kept, State
from ppl_compare.reference.certificate import MIN_DRAWS, Certificate, certify, shortfall
from ppl_compare.reference.diagnostics import start_of
from ppl_compare.reference.monitor import Quantity, monitored

FIRST_CHECK, FIRST_CHECK_WHEN_CHEAP, CHECK_GROWTH = 300, 1_000, 1.15  # draws a chain
CHEAP = 2e6  # steps × rows × parameters in one draw
KEPT_WHILE_APART = 0.25  # of the draws, while some chain may still be on its way


class ExactRun:
    """It stops at `draws` a chain if they are given, and is diagnosed at `probes`.

    The chains begin in the given `mode`, or else at draws from the prior.
    """

    def __init__(
        self,
        density: Density,
        seed: int,
        count: int,
        draws: int | None,
        probes: Probes | None,
        tolerance: float,
        mode: Mode | None = None,
    ) -> None:
        self.problem = problem = density.problem
        self.draws, self.tolerance, self.mode = draws, tolerance, mode
        own = make_probes(problem.encoding, problem.data.x, None, seed)
        self.probes = probes or own
        self.watched = problem.encoding.encode_x(np.concatenate([x[:30] for x in own.values()]))
        self.sampler = replace(Sampler.of(density, seed), starts=[*mode.z] if mode else ())
        self.strays: list[np.ndarray] = []  # the z of annealed runs that never joined the chains
        self.state = chains.start(self.sampler, count)
        self.seen: Any = np.zeros(0), None  # iterations, and their monitored values
        self.expected = 0.0  # draws a chain that the last check suggests

    def advance(self, most: int) -> None:
        state = chains.decide(self.sampler, self.state, self.watched)
        allowed = (
            self.draws - state.adaptation.draws if state.adaptation.warm and self.draws else most
        )
        self.state = chains.advance(self.sampler, state, min(most, allowed))

    @property
    def capped(self) -> bool:
        return self.draws is not None and self.state.adaptation.draws >= self.draws

    def check(self, now: bool = False) -> Certificate | None:
        """The certificate, if it is earned or never will be. `now`: though no check is due."""
        adaptation = self.state.adaptation
        stuck = adaptation.restarts == chains.MOST_RESTARTS and chains.frozen(self.state)
        if self.capped or (not self.draws and (adaptation.divergences or stuck)):
            return self.certificate()
        if (
            self.draws
            or not adaptation.warm
            or not (now or adaptation.elapsed == self._next_check())
        ):
            return None
        self.state = state = self.state.joined()
        values, names = self._monitored_so_far()
        start = start_of(values, adaptation.thinning)
        # A mode that a chain has left stays among the draws, as evidence against the certificate.
        if not start.is_mode:
            if not chains.settled(state.kept["log_likelihood"]):
                kept = max(FIRST_CHECK, math.ceil(KEPT_WHILE_APART * adaptation.elapsed))
                self.state = state.keeping_last(kept)
                return None
            if start.draws:
                dropped = min(2 * start.draws * adaptation.thinning, adaptation.draws // 2)
                self.state = state.keeping_last(adaptation.draws - dropped)
                return None
            self.expected = adaptation.skipped + adaptation.draws * (factor := shortfall(values))
            if factor > 1:
                return None
        found = self._certify(values, names)
        return found if found.certified or forecast.dead_end(found, adaptation.thinning) else None

    def certificate(self) -> Certificate:
        return self._certify(*self._monitored(self.kept()))

    def kept(self) -> Kept:
        """Without the earlier half of a warm-up, which is on its way from the prior."""
        return self.state.kept if self.state.adaptation.warm else self.state.later_half()

    def fewest_left(self) -> int:
        """Transitions, for chains that mix at once."""
        adaptation, goal = self.state.adaptation, self.draws or FIRST_CHECK
        if adaptation.warm:
            return max(goal - adaptation.draws, 0)
        return max(WINDOW * chains.MIN_WINDOWS - adaptation.elapsed, 0) + goal

    def likely_left(self) -> float:
        """Transitions, going by how far the later draws fall short of the certificate."""
        adaptation = self.state.adaptation
        if adaptation.elapsed < 4 * MIN_DRAWS or adaptation.iteration < 2 * WINDOW:
            return self.fewest_left()
        covered = adaptation.draws if adaptation.warm else adaptation.elapsed / 2
        factor = shortfall(self._monitored(self.kept())[0])
        return max(self.fewest_left(), covered * factor - adaptation.draws)

    def outlook(self) -> tuple[float, str]:
        """About how many transitions are left, and a line that says where the chains are."""
        adaptation, goal = self.state.adaptation, self.draws or self._next_check()
        if not adaptation.warm:
            left = max(WINDOW * chains.MIN_WINDOWS - adaptation.elapsed, WINDOW) + goal
            return left, f"warming up{' again' * (adaptation.restarts > 0)}"
        return max(goal, self.expected) - adaptation.elapsed, f"{adaptation.draws} draws a chain"

    def settings(self) -> dict[str, Any]:
        adaptation = self.state.adaptation
        return {
            "chains": len(self.state.chains),
            "warm_up": adaptation.iteration - adaptation.draws,
            "draws": adaptation.draws,
            "thinning": adaptation.thinning,
            "restarts": adaptation.restarts,
            "step_size": float(np.median(self.state.series("step_size"))),
            "trajectory_length": adaptation.length,
            "acceptance_rate": float(self.state.series("acceptance_rate").mean()),
        }

    def _next_check(self) -> int:
        problem, adaptation = self.problem, self.state.adaptation
        cheap = chains.steps(self.state) * problem.rows * problem.network.size < CHEAP
        counts = _check_counts(FIRST_CHECK_WHEN_CHEAP if cheap else FIRST_CHECK)
        return next(count for count in counts if count >= adaptation.warm * adaptation.elapsed)

    def _monitored(self, kept: Kept) -> tuple[np.ndarray, list[Quantity]]:
        problem = self.problem
        return monitored(problem.bound, problem.encoding, kept, kept["log_likelihood"], self.probes)

    def _monitored_so_far(self) -> tuple[np.ndarray, list[Quantity]]:
        """Of the kept draws. Those that the last check saw are not evaluated again."""
        adaptation, kept = self.state.adaptation, self.state.kept
        count = kept["log_likelihood"].shape[1]
        iterations = (
            adaptation.phase_start + adaptation.skipped + adaptation.thinning * np.arange(count)
        )
        still = np.isin(self.seen[0], iterations)
        first = min(int(still.sum()), count - 1)
        values, names = self._monitored({name: each[:, first:] for name, each in kept.items()})
        if first:
            values = np.concatenate(
                [self.seen[1][:, np.flatnonzero(still)[:first]], values], axis=1
            )
        self.seen = iterations, values
        return values, names

    def _certify(self, values: np.ndarray, names: list[Quantity]) -> Certificate:
        state: State = self.state
        found = certify(
            values, names, divergences=state.adaptation.divergences, warm=state.adaptation.warm,
            thinning=state.adaptation.thinning, tolerance=self.tolerance,
        )  # fmt: skip
        if not found.certified:
            return found
        runs, strays = Search(self.sampler.density, self.sampler.seed).from_prior(
            values,
            lambda draws: self._monitored(draws)[0],
            state.adaptation.iteration,
            chains.steps(state),
            self.mode,
        )
        self.strays = [*strays]
        return replace(found, search_runs=runs).having_missed(bool(self.strays))


def _check_counts(count: int) -> Iterator[int]:
    while True:
        yield count
        count = WINDOW * math.ceil(CHECK_GROWTH * count / WINDOW)
