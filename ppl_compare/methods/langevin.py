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
from ppl_compare.methods.training.options import MOST_VALUES, TrainingOptions
from ppl_compare.model.namespace import NUMPY
from ppl_compare.parallel import one_blas_thread
from ppl_compare.posterior.certificate import MIN_DRAWS, RHAT_ALL, places_of
from ppl_compare.posterior.floor import floor
from ppl_compare.posterior.monitor import monitored
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.screening import screened
from ppl_compare.posterior.weights import WeightPosterior

REVISION = 2
COSTLY = 1e8  # rows × multiplications, above which a gradient takes a mini-batch
WORK, STEPS = 1.5e12, (1_000, 500_000)  # multiplications in all, and the steps that they may buy
WATCHED = 40  # probe points in each region
WARM_UP, FIRST_CHECK, CHECK_GROWTH = 0.15, 96, 1.25  # a share of the draws; draws a chain
MIN_ESS, USUAL_ESS = 200, 600  # of the slowest quantity, and of the median one
MOST_FLOOR = 0.2  # between the halves of the chains, which on all rows differ in their step
MISSED = "Not converged: the chains miss a mode whose log-likelihood is higher by {:,.0f}."


class Chains(Protocol):
    steps: int  # taken by each so far
    step_size: float

    def spacing(self) -> int:
        """About the steps between draws that are worth keeping."""

    def advance(self, draws: int, spacing: int) -> tuple[np.ndarray, np.ndarray]:
        """z (chain, draw, size), and a log-likelihood (chain, draw)."""

    def shorten(self) -> None:
        """Halve the step."""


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
            from ppl_compare.methods.sampling.model import jax_device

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


@one_blas_thread()  # rounding, and so the draws, would depend on the caller's threads
def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    settings = (problem, seed, options.chains, options.max_steps)
    chains: Chains
    missed = ""
    if options.batch_size < problem.rows:
        from ppl_compare.methods.sampling.minibatch import minibatch_chains

        began = time.monotonic()
        with minibatch_chains(
            *settings, options.start, options.device, options.batch_size
        ) as chains:
            z, found = _sample(problem, seed, options, chains)
    else:
        from ppl_compare.methods.sampling.full_batch import FullBatchChains

        began = time.monotonic()
        chains = full = FullBatchChains(*settings, options.start, options.device)
        z, found = _sample(problem, seed, options, chains)
        if found and found.converged and (better := full.better_mode(z)):
            mode, holds_the_mass = better
            if holds_the_mass:
                chains = FullBatchChains(*settings, mode.z, options.device)
                z, found = _sample(problem, seed, options, chains)
            else:
                missed = MISSED.format(mode.gain)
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
    record = Record("langevin", seed, converged, status, facts, None, seconds)
    draws = problem.bound.parameters(NUMPY, z)
    return WeightPosterior(problem.bound, problem.encoding, draws, record)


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
            if count <= 0 or (found and found.converged):
                return np.ascontiguousarray(kept[0]), found
            halves = (_diagnose(half, names) for half in np.array_split(kept[1], 2))
            apart = found and not found.agreed and kept[1].shape[1] >= 2 * FIRST_CHECK
            if apart and all(each and each.mixed for each in halves):
                chains.shorten()  # each half agrees with itself, so they differ by their steps
                kept, first = [], chains.steps
            deadline.check()
            bar.update(chains.steps, options.max_steps, f"step {chains.steps:,}")


def _diagnose(values: np.ndarray, names: list[str]) -> Diagnostics | None:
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
