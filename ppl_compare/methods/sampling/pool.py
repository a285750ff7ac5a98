"""Many unadjusted chains from dispersed, optimised starts, for a provisional reference.

The steps between two draws double every `KEPT` draws. So wherever the chains are stopped, their
last `KEPT` draws cover the last half of their length, and the `KEPT` before those, a quarter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from ppl_compare.methods.sampling.cost import FIRST_STEPS, starts_for
from ppl_compare.methods.sampling.density import Density
from ppl_compare.methods.sampling.state import Kept
from ppl_compare.methods.sampling.unadjusted import LONGEST_STRETCH, PHASE, Langevin, LangevinState
from ppl_compare.parallel import thread_map
from ppl_compare.reference.provisional import KEPT
from ppl_compare.seeds import generator

PHASES = (PHASE, PHASE / 2)  # of the two chains from each start
STATISTICS = ("log_likelihood", "step_size", "diverging")


@dataclass(frozen=True, eq=False)
class PoolState:
    drawn: int
    walkers: tuple[LangevinState, ...]
    draws: tuple[Kept, ...] = ()  # the last 2 × KEPT, each (chain, 1, ...)

    @property
    def complete(self) -> bool:
        return len(self.draws) == 2 * KEPT

    @property
    def time(self) -> float:
        """For which the chains with full steps have moved."""
        settings = self.settings()
        return settings["step_size"] * (settings["warm_up"] + settings["draws"])

    def settings(self) -> dict[str, Any]:
        """`warm_up` and `draws` count steps, as the exact chains' count transitions."""
        steps = [math.prod(stretches(draw)) for draw in range(self.drawn)]
        later = len(self.draws) - len(self.draws) // 2
        return {
            "chains": len(self.walkers),
            "warm_up": sum(steps[:-later]),
            "draws": sum(steps[-later:]),
            "step_size": float(np.median(self.draws[-1]["step_size"][::2])),
        }

    def halves(self) -> tuple[Kept, Kept]:
        """The earlier draws and the later, each (chain, draw, ...)."""
        joined = {name: np.hstack([draw[name] for draw in self.draws]) for name in self.draws[0]}
        middle = len(self.draws) // 2
        earlier, later = (
            {name: values[:, part] for name, values in joined.items()}
            for part in (slice(middle), slice(middle, None))
        )
        return earlier, later

    def checkpoint(self) -> xr.Dataset:
        columns = zip(
            LangevinState._fields, map(np.array, zip(*self.walkers, strict=True)), strict=True
        )
        variables = {name: (("chain", "coordinate")[: a.ndim], a) for name, a in columns}
        return xr.Dataset(variables, attrs={"drawn": self.drawn})

    @classmethod
    def restored(cls, checkpoint: xr.Dataset, *halves: Kept) -> Self:
        rows = zip(*(checkpoint[name].to_numpy() for name in LangevinState._fields), strict=True)
        draws = tuple(
            {name: values[:, [index]] for name, values in half.items()}
            for half in halves
            for index in range(half["log_likelihood"].shape[1])
        )
        return cls(
            int(checkpoint.attrs["drawn"]), tuple(LangevinState(*row) for row in rows), draws
        )


@dataclass(frozen=True, eq=False)
class Pool:
    langevin: Langevin
    seed: int

    @classmethod
    def of(cls, density: Density, seed: int) -> Self:
        return cls(Langevin.of(density), seed)

    def start(self, given: Sequence[np.ndarray] = ()) -> PoolState:
        """From the `given` z, if there are any. The two halves of the pool share one at most."""

        def pair(index: int) -> list[LangevinState]:
            rng = generator(self.seed, "pool start", index)
            z = self.langevin.start(rng, given[index * len(given) // count] if len(given) else None)
            return [LangevinState.at(z, rng), LangevinState.at(z, rng)]

        problem = self.langevin.density.problem
        count = starts_for(problem.network.row_cost, problem.rows)
        pairs = thread_map(pair, range(count))
        return PoolState(0, tuple(walker for each in pairs for walker in each))

    def advance(self, state: PoolState) -> PoolState:
        """By one draw."""
        rngs = [generator(self.seed, "pool", i, state.drawn) for i in range(len(state.walkers))]
        walkers, trace = self.langevin.advance(state.walkers, rngs, *stretches(state.drawn), PHASES)
        draw = {name: rows[:, -1:].copy() for name, rows in trace._asdict().items()}
        draw["diverging"] = trace.diverging.any(axis=1, keepdims=True)
        draw |= self.langevin.density.named(draw.pop("values"))
        return PoolState(state.drawn + 1, (*walkers,), (*state.draws, draw)[-2 * KEPT :])


def stretches(draw: int) -> tuple[int, int]:
    """How many lead to this draw, and the steps in each."""
    steps = FIRST_STEPS * 2 ** (draw / KEPT)
    count = math.ceil(steps / LONGEST_STRETCH)
    return count, round(steps / count)
