"""Adam in cycles of doubling length, until doubling the effort no longer pays.

Many replicas (restarts, drop rates, folds) are trained at once as rows of one tensor. A step on
a small network is nearly all overhead, so they cost little more than one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import xarray as xr

from ppl_compare import progress
from ppl_compare.errors import InputError
from ppl_compare.methods import deadline
from ppl_compare.methods.torch_scope import draw, seeded, without_subnormals
from ppl_compare.methods.training.optimiser import Adam
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.model.networks.base import Network
from ppl_compare.model.torch_namespace import array

FIRST_CYCLE = 400
COOLING = 0.7  # each cycle's highest learning rate, over the last one's
PLAIN_CYCLES = 3  # after which steps are rotated, and cost more
BALANCED_EVERY = 100  # steps
FULL_DATA_ROWS = 30_000  # at least this many, repeats included, lie behind `full_data_loss`

# From values to better ones with the same f, and the nats that repeating this would save each row.
Balance = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Schedule:
    label: str
    rate: float  # the first cycle's highest learning rate, in natural units
    leniency: float = 1.0  # multiplies the tolerance
    slack: float = 0.0  # nats a row that are tolerated, however many the rows
    summarise: Callable[[np.ndarray], float] = np.min  # of the replicas' objectives


@dataclass(frozen=True)
class Trained:
    values: torch.Tensor
    best: int  # the replica with the lowest objective
    lowest: float
    converged: bool
    status: str
    settings: dict[str, int]
    trace: xr.Dataset


def train(
    start: torch.Tensor,
    gradient: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    objective: Callable[[torch.Tensor], torch.Tensor],
    network: Network,
    rows: int,
    options: TrainingOptions,
    schedule: Schedule,
    balance: Balance = lambda values: (values, torch.zeros(len(values))),
    narrow: Callable[[torch.Tensor, int], np.ndarray | None] = lambda values, cycles: None,
) -> Trained:
    """Minimise each row of `start`, and keep the best that each reached at the end of a cycle.

    `gradient(values, batch)` is an unbiased estimate; `objective(values)` uses all the rows.
    `balance` is applied once it would gain more than the tolerance.
    Between cycles, `narrow(values, cycles so far)` may name the only replicas that are to go on.
    """
    adam, batches = Adam(start), _batches(rows, options.batch_size)
    cycle, rate = FIRST_CYCLE, schedule.rate
    # Doubled, so that the default max_steps never cuts a long cycle short.
    while cycle * options.batch_size < rows:
        cycle *= 2
    kept, lowest, trace = start, np.full(len(start), math.inf), dict[int, float]()
    allowed = max(schedule.leniency * tolerance(network, rows), schedule.slack * rows)
    previous, change, converged = lowest, math.inf, False
    imbalance, balancing = 0.0, False
    with progress.bar(schedule.label) as bar:
        while not converged and adam.steps < options.max_steps:
            if trace and (chosen := narrow(kept, len(trace))) is not None:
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
                        adam.values = balance(adam.values)[0]
                    rise, fall = min(1, (step + 1) / 20), (1 - step / length) ** 2
                    adam.step(gradient(adam.values, next(batches)), rate * rise * fall)
                    deadline.check()
                    if step % 50 == 0:
                        bar.update(adam.steps, goal, f"step {adam.steps:,}")
            reached = array(objective(adam.values))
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
            balanced = lowest - array(balance(kept)[1])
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
