"""One exact chain's moves, as a function of where it stands.

Every random number is named by its chain and iteration. So the draws do not depend on the speed of
the machine, on where a run was paused, or on which thread moved the chain.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl_compare.methods.sampling import transition
from ppl_compare.methods.sampling.density import CHECK_STEP, Density
from ppl_compare.methods.sampling.state import MAX_PHASE, Adaptation, Chain, Kept
from ppl_compare.methods.sampling.transition import Moves, Outcome, Transitions
from ppl_compare.seeds import generator

WINDOW = 20  # transitions between decisions; a chain's first window anneals the likelihood
ACCEPTANCE = 0.75
MAX_STEPS = 30_000
MOST_HALVINGS = 5
PROBING_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Sampler:
    density: Density
    seed: int
    transitions: Transitions
    starts: Sequence[np.ndarray] = ()  # each a z, in a mode that dispersed starts do not reach

    @classmethod
    def of(cls, density: Density, seed: int) -> Self:
        def built(smoothed: Callable) -> Any:
            return cls(density, seed, transition.compiled(density.problem.bound, smoothed))

        return built(density.fastest(lambda each, z: built(each).rehearse(Chain.at(z)).gradient))

    def start(self, index: int, born: int = 0) -> Chain:
        if not len(self.starts):
            rng = generator(self.seed, "start", index, *[born] * (born > 0))
            return Chain.at(self.density.dispersed(rng), born)
        # Annealing would melt the mode, and so would a first step that is too long for it.
        chain = Chain.at(self.density.packed(self.starts[index % len(self.starts)]), -WINDOW)
        for _ in range(2):
            moves = self._moves(0, *_blank(chain, 0), 1 / chain.frequency, probing=PROBING_ROUNDS)
            found = self._run(chain, moves)
            chain = chain._replace(direction=found.direction, frequency=float(found.frequency))
        return chain

    def moved(
        self, index: int, chain: Chain, adaptation: Adaptation, count: int
    ) -> tuple[Chain, Kept]:
        """The chain `count` transitions on, all in one window, and its draws (draw, ...)."""
        window, first = divmod(adaptation.iteration, WINDOW)
        rng, size = generator(self.seed, "move", index, window), len(chain.z)
        # Jitter keeps a trajectory from returning to where it began. Chains share it, so that
        # they finish together.
        jitter = generator(self.seed, "jitter", window).uniform(0.5, 1.5, WINDOW)
        numbers: Any = (
            rng.standard_normal((WINDOW, size), np.float32),
            -rng.exponential(size=WINDOW),
        )
        rows = []
        for at in [first] if adaptation.warm else range(first, first + count):
            step = step_of(chain, adaptation)
            lengths = jitter * min(adaptation.length, MAX_STEPS * step)
            momenta, thresholds, lengths = (np.roll(a, -at, 0) for a in (*numbers, lengths))
            if adaptation.warm:
                moves = self._moves(count, momenta, thresholds, lengths, step, most=MOST_HALVINGS)
            else:
                chain, beta = self._annealed(chain, window * WINDOW + at)
                moves = self._moves(1, momenta, thresholds, lengths, step, beta, PROBING_ROUNDS)
            chain, row = _after(chain, adaptation, self._run(chain, moves), int(moves.count))
            rows.append(row)
        return chain, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def rehearse(self, chain: Chain, steps: int = 0) -> Outcome:
        """A transition of so many tiny steps, to compile or to time. With none, the gradient."""
        step = 1e-9 if steps else CHECK_STEP
        return self._run(chain, self._moves(steps > 0, *_blank(chain, steps * 1e-9), step))

    def _annealed(self, chain: Chain, iteration: int) -> tuple[Chain, float]:
        before, beta = (
            self.density.first_beta ** max(0.0, 1 - (iteration + later - chain.born) / WINDOW)
            for later in (0, 1)
        )
        energy = np.float32(chain.energy - (beta - before) * chain.log_likelihood)
        return chain._replace(energy=energy), beta

    def _moves(
        self,
        count: int,
        momenta: np.ndarray,
        thresholds: np.ndarray,
        lengths: np.ndarray,
        step: float,
        beta: float = 1.0,
        probing: int = 0,
        most: int = 0,
    ) -> Moves:
        reals = momenta, thresholds, lengths, step, self.density.rounding, beta
        singles = (np.asarray(each, np.float32) for each in reals)
        return Moves(np.int32(count), *singles, np.int32(most), np.int32(probing))  # type: ignore[call-arg]

    def _run(self, chain: Chain, moves: Moves) -> Outcome:
        return self.density.run(self.transitions, chain.point, chain.direction, moves)


def step_of(chain: Chain, adaptation: Adaptation) -> float:
    return adaptation.step if adaptation.warm else chain.phase / chain.frequency


def _blank(chain: Chain, length: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.zeros((WINDOW, len(chain.z))), np.zeros(WINDOW), np.full(WINDOW, length)


def _after(
    chain: Chain, adaptation: Adaptation, outcome: Outcome, count: int
) -> tuple[Chain, Kept]:
    draws = {name: values[:count] for name, values in outcome.draws._asdict().items()}
    moves = np.flatnonzero(np.diff(np.vstack([chain.values, draws["values"]]), axis=0).any(axis=1))
    rejected = count - 1 - moves[-1] if len(moves) else chain.rejected + count
    chain = chain._replace(**outcome.point._asdict(), rejected=int(rejected))
    if not adaptation.warm:
        chain = _adapted(chain, outcome)
    tuning = {"step_size": step_of(chain, adaptation), "frequency": chain.frequency}
    return chain, draws | {name: np.full(count, value) for name, value in tuning.items()}


def _adapted(chain: Chain, outcome: Outcome) -> Chain:
    """The step follows the fastest oscillation at once, and the acceptance rate slowly."""
    accepted, found = float(outcome.draws.acceptance_rate[0]), float(outcome.frequency)
    return chain._replace(
        direction=outcome.direction,
        phase=min(chain.phase * math.exp(0.3 * (accepted - ACCEPTANCE)), MAX_PHASE),
        frequency=max(found, 1.0) if found < math.inf else 10 * chain.frequency,
    )
