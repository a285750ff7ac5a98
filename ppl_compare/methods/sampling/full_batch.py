"""`langevin`'s chains on all the rows. The later half take shorter steps, to show the error."""

import math

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.methods import deadline
from ppl_compare.methods.devices import Device
from ppl_compare.methods.sampling import mass, starts
from ppl_compare.methods.sampling.landscape import Landscape
from ppl_compare.methods.sampling.model import jax_device
from ppl_compare.methods.sampling.reach import OPTIMISER_STEPS
from ppl_compare.methods.sampling.search import Mode, Search
from ppl_compare.methods.sampling.unadjusted import (
    LONGEST_STRETCH,
    ROOM,
    Langevin,
    Trace,
    Walker,
    stretch_seeds,
)
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import thread_map
from ppl_compare.seeds import generator

PHASES = (1.4, 0.7)
SETTLING = 20  # steps in each of the first stretches, while the step size is found
TIME_APART = 1.0  # of two draws; the prior's period is 2π


class FullBatchChains:
    def __init__(
        self,
        problem: Problem,
        seed: int,
        count: int,
        max_steps: int,
        start: np.ndarray | None,
        device: str,
    ) -> None:
        self.landscape = place = Landscape.of(problem, jax_device(Device.parse(device)))
        self.langevin, self.seed = Langevin.of(place), seed
        self.streams = [generator(seed, "langevin", index) for index in range(count)]
        self.phases = [PHASES[2 * index >= count] for index in range(count)]
        self.steps = min(OPTIMISER_STEPS, max_steps // 2) * (start is None)

        def walker(index: int) -> Walker:
            rng = self.streams[index]
            if start is None:
                return Walker.at(
                    starts.optimised(place, self.langevin.smoothed, rng, self.steps), rng
                )
            each = np.atleast_2d(start)
            return Walker.at(place.packed(each[index % len(each)]), rng)

        self.walkers, self.step_size = thread_map(walker, range(count)), math.nan
        self._move(ROOM, min(SETTLING, max_steps // (4 * ROOM)))

    def spacing(self) -> int:
        return math.ceil(TIME_APART / self.step_size)

    def advance(self, draws: int, spacing: int) -> tuple[np.ndarray, np.ndarray]:
        each = math.ceil(spacing / LONGEST_STRETCH)
        values, fits, size = [], [], self.landscape.problem.network.size
        for first in range(0, draws, ROOM):
            deadline.check()
            trace = self._move(min(ROOM, draws - first) * each, spacing // each)
            values.append(trace.values[:, each - 1 :: each])
            fits.append(trace.log_likelihood[:, each - 1 :: each])
        z = np.hstack(values)
        z[..., size:] = np.log(z[..., size:])
        self.fits = np.hstack(fits)
        return z, self.fits

    def shorten(self) -> None:
        self.phases = [phase / 2 for phase in self.phases]

    def better_mode(self, z: np.ndarray) -> tuple[Mode, bool] | None:
        """From wide starts, if these draws leave room for one; and whether it holds the mass."""
        problem = self.landscape.problem
        if not mass.leaves_structure(problem, problem.bound.parameters(NUMPY, z[:, -1:])):
            return None
        mode = Search(self.landscape, self.seed).better_mode([], self.fits, self.steps, widely=True)
        return mode and (mode, mode.outweighs(self.fits.mean()))

    def _move(self, stretches: int, steps: int) -> Trace:
        def moved(index: int) -> tuple[Walker, Trace]:
            seeds, walker = stretch_seeds(self.streams[index], stretches), self.walkers[index]
            return self.langevin.moved(walker, seeds, np.ones(stretches), steps, self.phases[index])

        walkers, traces = zip(*thread_map(moved, range(len(self.walkers))), strict=True)
        trace = Trace(*map(np.stack, zip(*traces, strict=True)))
        self.walkers, self.steps = [*walkers], self.steps + stretches * steps
        self.step_size = float(np.median(trace.step_size[:, -1]))
        return trace
