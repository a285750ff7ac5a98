"""Adam in cycles of doubling length, until doubling the effort no longer pays.

Many replicas (restarts, drop rates, folds) are trained at once as rows of one tensor. A step on
a small network is nearly all overhead, so they cost little more than one.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import xarray as xr

from ppl_compare import progress
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.methods import deadline
from ppl_compare.methods.torch_scope import draw, seeded, without_subnormals
from ppl_compare.methods.training.optimiser import Adam
from ppl_compare.methods.training.options import TrainingOptions, first_log_parameters
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Network
from ppl_compare.model.torch_namespace import array, tensor
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.weights import WeightPosterior

FIRST_CYCLE = 400
COOLING = 0.7  # each cycle's highest learning rate, over the last one's
PLAIN_CYCLES = 3  # after which steps are rotated, and cost more
BALANCED_EVERY = 100  # steps
FULL_DATA_ROWS = 30_000  # at least this many, repeats included, lie behind `full_data_loss`


class Stack(ABC):
    """Replicas that are trained together. Each is one row of `values`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.bound, self.network = problem, problem.bound, problem.network
        self.x, self.y = tensor(problem.x), tensor(problem.y)
        self.first_logs = tensor(first_log_parameters(problem))
        self.rows = problem.rows  # that each replica trains on; a batch holds their numbers
        self.given: np.ndarray | None = None  # a z to start from

    @abstractmethod
    def start(self) -> torch.Tensor:
        """The first values."""

    @abstractmethod
    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """An unbiased estimate of each replica's objective."""

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Of `loss`. A stack that has a quicker way overrides this."""
        with torch.enable_grad():
            values = values.detach().requires_grad_()
            return torch.autograd.grad(self.loss(values, batch).sum(), values)[0]

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        return full_data_loss(partial(self.loss, values), self.rows)

    def balance(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Better values with the same f, and the nats that repeating this would save each."""
        return values, torch.zeros(len(values))

    def narrow(self, values: torch.Tensor, cycles: int) -> np.ndarray | None:
        """After so many cycles, it may name the only replicas that are to go on."""
        return None


@dataclass(frozen=True)
class Schedule:
    label: str
    rate: float  # the first cycle's highest learning rate, in natural units
    leniency: float = 1.0  # multiplies the tolerance
    slack: float = 0.0  # nats a row that are tolerated, however many the rows
    summarise: Callable[[np.ndarray], float] = np.min  # of the replicas' objectives
    share: float = 1.0  # of the time that a deadline leaves


@dataclass(frozen=True)
class Trained:
    values: torch.Tensor
    best: int  # the replica with the lowest objective
    lowest: float
    converged: bool
    status: str
    settings: dict[str, Any]
    trace: xr.Dataset

    def after(self, search: "Trained | None", name: str) -> Self:
        """It has converged only if the search that chose its settings has too."""
        if self.converged and search and not search.converged:
            return replace(
                self, converged=False, status=f"The {name} was cut short. {search.status}"
            )
        return self

    def record(self, method: str, seed: int, began: float, settings: dict[str, Any]) -> Record:
        seconds = time.monotonic() - began
        return Record(method, seed, self.converged, self.status, settings, seconds)

    def posterior(
        self, problem: Problem, z: np.ndarray, record: Record, **groups: xr.Dataset
    ) -> WeightPosterior:
        """With the draws z as one chain."""
        draws = problem.bound.parameters(NUMPY, z.astype(np.float32)[None])
        groups = {"training": self.trace, **groups}
        return WeightPosterior(problem.bound, problem.encoding, draws, record, groups)


def train(stack: Stack, options: TrainingOptions, schedule: Schedule) -> Trained:
    """Minimise each replica's objective, and keep the best that it had at the end of a cycle.

    The stack is balanced once that would gain more than the tolerance.
    """
    start, network, rows = stack.start(), stack.network, stack.rows
    adam, batches = Adam(start), _batches(rows, options.batch_size)
    cycle, rate = FIRST_CYCLE, schedule.rate
    # Doubled, so that the default max_steps never cuts a long cycle short.
    while cycle * options.batch_size < rows:
        cycle *= 2
    kept, lowest, trace = start, np.full(len(start), math.inf), dict[int, float]()
    allowed = max(schedule.leniency * tolerance(network, rows), schedule.slack * rows)
    previous, change, converged = lowest, math.inf, False
    imbalance, balancing, countdown, room = 0.0, False, deadline.countdown(schedule.share), 1.0
    with progress.bar(schedule.label) as bar:
        while not converged and adam.steps < options.max_steps and room == 1:
            if trace and (chosen := stack.narrow(kept, len(trace))) is not None:
                adam.select(index := torch.as_tensor(chosen))
                kept, lowest, previous = kept[index], lowest[chosen], previous[chosen]
            if len(trace) >= PLAIN_CYCLES and not adam.matrices:
                adam.rotate(network)
            balancing |= len(trace) >= PLAIN_CYCLES and imbalance >= allowed
            length = min(cycle, options.max_steps - adam.steps)
            # The change roughly quarters with each cycle, which suggests how many more there are.
            more = 2 if change == math.inf else int(change > 4 * allowed)
            expected = adam.steps + cycle * (2 ** (more + 1) - 1)
            goal = min(expected, options.max_steps)
            with without_subnormals():
                for step in range(length):
                    if balancing and step % BALANCED_EVERY == 0:
                        adam.values = stack.balance(adam.values)[0]
                    rise, fall = min(1, (step + 1) / 20), min(1 - step / length, room) ** 2
                    adam.step(stack.gradient(adam.values, next(batches)), rate * rise * fall)
                    if not (room := countdown()):
                        break
                    if step % 50 == 0:
                        bar.update(adam.steps, goal, f"step {adam.steps:,}")
            reached = array(stack.objective(adam.values))
            reached = np.where(np.isfinite(reached), reached, math.inf)
            kept = torch.where(torch.as_tensor(reached < lowest)[:, None], adam.values, kept)
            lowest = np.minimum(lowest, reached)
            if not (alive := np.isfinite(lowest)).any():
                raise InputError(
                    f"The loss of {schedule.label} diverged; set standardize = true, or choose a "
                    "prior and noise on the scale of the data."
                )
            adam.put_back(torch.as_tensor(np.isinf(reached)), kept)
            trace[adam.steps] = schedule.summarise(lowest[alive]) / rows
            # A cycle that ends much worse is no more a sign of convergence than one that gains.
            ends = [float(schedule.summarise(values[alive])) for values in (previous, reached)]
            change = abs(ends[0] - ends[1]) if max(ends) < math.inf else math.inf
            balanced = lowest - array(stack.balance(kept)[1])
            now, best = (float(schedule.summarise(values[alive])) for values in (lowest, balanced))
            imbalance = now - best
            converged = length == cycle and max(change, imbalance) < allowed
            previous, cycle, rate = reached, 2 * cycle, COOLING * rate
    moved = f"doubling the training moved the objective by {change:.2f} nats"
    if converged:
        status = f"Converged after {adam.steps:,} steps: {moved}, under {allowed:.2f}."
    else:
        detail = f" ({moved}, where under {allowed:.2f} is needed)" * (allowed <= change < math.inf)
        status = f"Not converged after {adam.steps:,} steps{detail}; raise max_steps."
    settings = {"batch_size": options.batch_size, "restarts": options.restarts, "steps": adam.steps}
    history = xr.Dataset({"objective": ("step", list(trace.values()))}, {"step": list(trace)})
    return Trained(
        kept, int(lowest.argmin()), float(lowest.min()), converged, status, settings, history
    )


def tolerance(network: Network, rows: int) -> float:
    """The nats by which a cycle may move the objective of a fit that has converged.

    A hundredth of a nat a row is 1% of the likelihood. With many rows that could still be several
    posterior sds, so there is a bound for each parameter too: 0.02 nats is a fifth of an sd. Hidden
    layers get more, for they go on finding slightly better optima.
    """
    return min(0.01 * rows, (0.02 if network.is_linear else 0.1) * network.size)


def full_data_loss(
    loss: Callable[[torch.Tensor], torch.Tensor], rows: int, random: bool = True
) -> torch.Tensor:
    """The mean of `loss(batch)` over whole epochs, with the same random numbers at every call."""
    batches = (
        torch.arange(rows).repeat(math.ceil(FULL_DATA_ROWS / rows) if random else 1).split(512)
    )
    with seeded(0):
        total = torch.stack([len(batch) * loss(batch).double() for batch in batches]).sum(0)
    return total / sum(map(len, batches))


def _batches(rows: int, size: int) -> Iterator[torch.Tensor]:
    """Row numbers without end: each epoch is shuffled, and cut into batches of nearly one size."""
    everything = torch.arange(rows)
    while True:
        yield from (
            [everything]
            if size >= rows
            else draw(torch.randperm, rows).tensor_split(math.ceil(rows / size))
        )
