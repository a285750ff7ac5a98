"""Short unadjusted Langevin chains, which set their own step and stop by their own diagnostics."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ppl_compare import progress
from ppl_compare.data.probes import make_probes
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count
from ppl_compare.methods import deadline
from ppl_compare.methods.devices import Device
from ppl_compare.methods.sampling import mass
from ppl_compare.methods.sampling.cost import OPTIMISER_STEPS
from ppl_compare.methods.sampling.density import Density, jax_device
from ppl_compare.methods.sampling.search import Search
from ppl_compare.methods.sampling.unadjusted import (
    LONGEST_STRETCH,
    ROOM,
    Langevin,
    LangevinState,
    Trace,
)
from ppl_compare.methods.training.options import MOST_VALUES, TrainingOptions
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import one_blas_thread, thread_map
from ppl_compare.posterior.floor import floor
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior
from ppl_compare.reference.certificate import MIN_DRAWS, RHAT_ALL
from ppl_compare.reference.diagnostics import screened
from ppl_compare.reference.monitor import Quantity, monitored, places_of
from ppl_compare.seeds import derive, generator

REVISION = 2
COSTLY = 1e8  # rows × multiplications, above which a gradient takes a mini-batch
WORK, STEPS = 1.5e12, (1_000, 500_000)  # multiplications in all, and the steps that they may buy
WATCHED = 40  # probe points in each region
WARM_UP, FIRST_CHECK, CHECK_GROWTH = 0.15, 96, 1.25  # a share of the draws; draws a chain
MIN_ESS, USUAL_ESS = 200, 600  # of the slowest quantity, and of the median one
MOST_FLOOR = 0.2  # between the halves of the chains, which on all rows differ in their step
PHASES = (1.4, 0.7)  # of the earlier half of the chains, and of the later
SETTLING = 20  # steps in each of the first stretches, while the step size is found
TIME_APART = 1.0  # of two draws; the prior's period is 2π
MISSED = "Not converged: the chains miss a mode whose log-likelihood is higher by {:,.0f}."


@dataclass(frozen=True)
class Options:
    chains: int = 0  # 0: 8, or 4 on mini-batches
    batch_size: int = 0  # 0: all the rows, unless that is costly
    max_steps: int = 0  # of each chain; 0: by the cost of a step
    draws: int = 0  # the most that are kept; 0: 4,000, or fewer where they would pass 200 MB
    start: Any = None  # a z, as a `Joint` takes it; by default each chain has an optimised one
    device: str = "cpu"

    def checked(self, problem: Problem) -> Self:
        network, rows = problem.network, problem.rows
        batch = min(require_count("batch_size", self.batch_size, 0), rows)
        batch = batch or min(rows, rows if rows * network.row_cost <= COSTLY else 256)
        if batch < rows:
            device = TrainingOptions(device=self.device).checked(problem).device
        else:
            jax_device(Device.parse(device := str(Device.parse(self.device))))
        chains = require_count("chains", self.chains or (8 if batch == rows else 4), 2, 1_000)
        affordable = int(np.clip(WORK / (chains * batch * network.row_cost), *STEPS))
        draws = require_count("draws", self.draws, 0, MOST_VALUES // network.size)
        return replace(
            self,
            chains=chains,
            batch_size=batch,
            max_steps=require_count("max_steps", self.max_steps, 0) or affordable,
            draws=draws or network.affordable_draws,
            start=None if self.start is None else problem.vector(self.start, "start"),
            device=device,
        )


class Chains(Protocol):
    steps: int  # taken by each so far
    step_size: float

    def spacing(self) -> int:
        """About the steps between draws that are worth keeping."""

    def advance(self, draws: int, spacing: int) -> tuple[np.ndarray, np.ndarray]:
        """z (chain, draw, size), and a log-likelihood (chain, draw)."""

    def shorten(self) -> None:
        """Halve the step."""


class FullBatchChains:
    """On all the rows. The later half take shorter steps, to show the error."""

    def __init__(self, langevin: Langevin, seed: int, options: Options) -> None:
        self.langevin, chains, start = langevin, range(options.chains), options.start
        self.rngs = [generator(seed, "langevin", index) for index in chains]
        self.phases = [PHASES[2 * index >= options.chains] for index in chains]
        self.steps = min(OPTIMISER_STEPS, options.max_steps // 2) * (start is None)
        given = [None] if start is None else [*np.atleast_2d(start)]

        def walker(index: int) -> LangevinState:
            rng = self.rngs[index]
            return LangevinState.at(langevin.start(rng, given[index % len(given)], self.steps), rng)

        self.walkers, self.step_size = thread_map(walker, chains), math.nan
        self._move(ROOM, min(SETTLING, options.max_steps // (4 * ROOM)))

    def spacing(self) -> int:
        return math.ceil(TIME_APART / self.step_size)

    def advance(self, draws: int, spacing: int) -> tuple[np.ndarray, np.ndarray]:
        each, values, fits = math.ceil(spacing / LONGEST_STRETCH), list[np.ndarray](), []
        for first in range(0, draws, ROOM):
            if values and deadline.has_passed():
                break
            trace = self._move(min(ROOM, draws - first) * each, spacing // each)
            values.append(trace.values[:, each - 1 :: each])
            fits.append(trace.log_likelihood[:, each - 1 :: each])
        self.fits = np.hstack(fits)
        return self.langevin.density.z_of(np.hstack(values)), self.fits

    def shorten(self) -> None:
        self.phases = [phase / 2 for phase in self.phases]

    def _move(self, stretches: int, steps: int) -> Trace:
        self.walkers, trace = self.langevin.advance(
            self.walkers, self.rngs, stretches, steps, self.phases
        )
        self.steps += stretches * steps
        self.step_size = float(np.median(trace.step_size[:, -1]))
        return trace


class Diagnostics(NamedTuple):
    rhat_max: float
    ess_bulk_min: float
    ess_bulk_median: float
    floor: float

    @property
    def mixed(self) -> bool:
        return self.rhat_max <= RHAT_ALL and self.ess_bulk_min >= MIN_ESS

    @property
    def agreed(self) -> bool:
        return self.mixed and self.floor < MOST_FLOOR

    @property
    def converged(self) -> bool:
        return self.agreed and self.ess_bulk_median >= USUAL_ESS


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    chains: Chains
    if options.batch_size < problem.rows:
        from ppl_compare.methods.sampling.minibatch import MinibatchChains
        from ppl_compare.methods.torch_scope import isolated

        began, missed = time.monotonic(), ""
        with isolated(problem.network, derive(seed, "langevin"), options.device):
            chains = MinibatchChains(
                problem, options.chains, options.max_steps, options.start, options.batch_size
            )
            z, found = _sample(problem, seed, options, chains)
    else:
        began = time.monotonic()
        chains, z, found, missed = _on_all_rows(problem, seed, options)
    if not np.isfinite(z).all():
        raise InputError(
            "langevin diverged; set standardize = true, or choose a prior and noise on the scale "
            "of the data."
        )
    facts: dict[str, Any] = {
        "chains": options.chains,
        "batch_size": options.batch_size,
        "steps": chains.steps,
    }
    facts |= {"step_size": chains.step_size, **(found._asdict() if found else {})}
    converged = bool(found and found.converged) and not missed
    status = missed or _status(found, chains.steps)
    seconds = time.monotonic() - began
    record = Record("langevin", seed, converged, status, facts, seconds)
    draws = problem.bound.parameters(NUMPY, z)
    return WeightPosterior(problem.bound, problem.encoding, draws, record)


def _on_all_rows(
    problem: Problem, seed: int, options: Options
) -> tuple[Chains, np.ndarray, Diagnostics | None, str]:
    """Draws that leave room for a better mode are held against wide starts, and may move to it."""
    density = Density.of(problem, jax_device(Device.parse(options.device)))
    chains = FullBatchChains(Langevin.of(density), seed, options)
    z, found = _sample(problem, seed, options, chains)
    last, mode = problem.bound.parameters(NUMPY, z[:, -1:]), None
    if found and found.converged and mass.leaves_structure(problem, last):
        mode = Search(density, seed).better_mode([], chains.fits, chains.steps, widely=True)
    if mode and mode.outweighs(chains.fits.mean()):
        chains = FullBatchChains(chains.langevin, seed, replace(options, start=mode.z))
        return chains, *_sample(problem, seed, options, chains), ""
    return chains, z, found, MISSED.format(mode.gain) if mode else ""


def _sample(
    problem: Problem, seed: int, options: Options, chains: Chains
) -> tuple[np.ndarray, Diagnostics | None]:
    """The draws are evenly spaced. When there is no room for more, every second one goes."""
    regions = make_probes(problem.encoding, problem.data.x, None, seed)
    probes = {name: x[:: math.ceil(len(x) / WATCHED)] for name, x in regions.items()}
    room, left = max(options.draws // options.chains, 2), options.max_steps - chains.steps
    count, first = min(FIRST_CHECK, room, left), chains.steps
    spacing, kept = max(1, min(chains.spacing(), left // count)), list[np.ndarray]()
    with progress.bar("langevin") as bar:
        while True:
            z, fits = chains.advance(count, spacing)
            named = problem.bound.parameters(NUMPY, z)
            values, names = monitored(problem.bound, problem.encoding, named, fits, probes)
            kept = [*map(np.hstack, zip(kept, (z, values), strict=True))] if kept else [z, values]
            later = math.ceil((1 - WARM_UP) * (chains.steps - first) / spacing)
            kept = [each[:, -later:] for each in kept]
            if kept[0].shape[1] > room:
                kept, spacing = [each[:, ::-2][:, ::-1] for each in kept], 2 * spacing
            found = _diagnose(kept[1], names)
            count = math.ceil((CHECK_GROWTH - 1) * (chains.steps - first) / spacing)
            count = min(count, (options.max_steps - chains.steps) // spacing)
            if count <= 0 or (found and found.converged) or deadline.has_passed():
                return np.ascontiguousarray(kept[0]), found
            halves = (_diagnose(half, names) for half in np.array_split(kept[1], 2))
            apart = found and not found.agreed and kept[1].shape[1] >= 2 * FIRST_CHECK
            if apart and all(each and each.mixed for each in halves):
                chains.shorten()  # each half agrees with itself, so they differ by their steps
                kept, first = [], chains.steps
            bar.update(chains.steps, options.max_steps, f"step {chains.steps:,}")


def _diagnose(values: np.ndarray, names: list[Quantity]) -> Diagnostics | None:
    if len(values) < 2 or values.shape[1] < MIN_DRAWS or not np.isfinite(values).all():
        return None
    rhat, ess, _ = screened(values)
    floors = [floor(values[..., own]) for own in places_of(names).values()]
    found = Diagnostics(
        *map(float, (rhat.max(), ess.min(), np.median(ess), max(floors, default=0)))
    )
    return found if np.isfinite(found).all() and np.ptp(values, axis=1).all() else None


def _status(found: Diagnostics | None, steps: int) -> str:
    if found is None:
        return f"Not converged after {steps:,} steps: too few draws to diagnose; raise max_steps."
    figures = (
        f"R-hat at most {found.rhat_max:.2f}, bulk ESS at least {math.floor(found.ess_bulk_min)} "
        f"and {math.floor(found.ess_bulk_median)} at the median, and a floor of {found.floor:.2f}"
    )
    if found.converged:
        return f"Converged after {steps:,} steps of each chain: {figures}."
    return (
        f"Not converged after {steps:,} steps of each chain: {figures}, where {RHAT_ALL}, "
        f"{MIN_ESS}, {USUAL_ESS} and {MOST_FLOOR} are needed; raise max_steps."
    )
