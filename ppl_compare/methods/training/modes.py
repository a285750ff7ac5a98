"""Modes of the weights' posterior, given a noise and a prior scale from validation rows.

Neither can be optimised with the weights. The joint mode has no noise at all wherever the network
can interpolate, and its scale runs off to zero or infinity.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import validation_folds
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training import dropout_stack, tuning
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.loop import Trained, full_data_loss, train
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.methods.training.rates import WEIGHT_SDS, Candidate
from ppl_compare.model.torch_namespace import array
from ppl_compare.seeds import derive, generator


@dataclass(frozen=True)
class Modes:
    z: np.ndarray  # (restart, size)
    trained: Trained
    settings: dict[str, Any]


def modes(
    problem: Problem,
    seed: int,
    options: TrainingOptions,
    label: str,
    summarise: Callable[[np.ndarray], float] = np.min,
) -> Modes:
    """One for each restart. They have converged when `summarise` of their objectives has."""
    network, size = problem.network, problem.network.size
    scales = WEIGHT_SDS if network.scales else (1.0,)
    choices = [Candidate((0.0,) * len(network.sites), scale) for scale in scales]
    chosen, logs, search = choices[0], None, None
    if network.scales or problem.likelihood.size:
        with isolated(network, derive(seed, "modes", "validation"), options.device):
            chosen, logs, search = _validated(problem, choices, seed, options, label)
    with isolated(network, derive(seed, "modes", "training"), options.device):
        stack = DropoutStack(problem, [chosen] * options.restarts, torch.arange(problem.rows)[None])

        def gradient(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
            found = stack.gradient(values, batch)
            found[:, size:] = 0
            return found

        start = stack.start()
        if logs is not None:
            start[:, size:] = logs
        schedule = replace(dropout_stack.SCHEDULE, label=label, summarise=summarise)
        trained = train(
            start,
            gradient,
            stack.objective,
            network,
            problem.rows,
            options,
            schedule,
            stack.balance,
        )
        z = array(stack.z(trained.values))
    if trained.converged and search and not search.converged:
        status = f"The validation was cut short. {search.status}"
        trained = replace(trained, converged=False, status=status)
    scale = {"weight_sd": chosen.weight_sd} if network.scales else {}
    return Modes(z, trained, {**scale, **trained.settings, "objective": trained.lowest})


def _validated(
    problem: Problem, choices: list[Candidate], seed: int, options: TrainingOptions, label: str
) -> tuple[Candidate, torch.Tensor, Trained]:
    """The best choice, its likelihood's log parameters, and how the training went.

    The weights follow each fold's training rows, and those parameters its validation rows.
    """
    rng, size = generator(seed, "modes", "folds"), problem.network.size
    held, rows = map(
        torch.as_tensor, validation_folds(problem.data, tuning.ENOUGH_FOR_A_NOISE, rng)
    )
    fitted, scored = DropoutStack(problem, choices, rows), DropoutStack(problem, choices, held)
    (folds, count), training = held.shape, rows.shape[1]

    def over_folds(values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(0, (folds, -1)).mean(0)

    def gradient(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        found = fitted.gradient(values, batch)
        if problem.likelihood.size:
            own = scored.gradient(values, batch[:count] % count)[:, size:]
            found[:, size:] = over_folds(own).repeat(folds, 1)
        return found

    def objective(values: torch.Tensor) -> torch.Tensor:
        def loss(batch: torch.Tensor) -> torch.Tensor:
            return -training * scored.log_likelihood(values, held[:, batch], ()).mean(-1)

        return over_folds(full_data_loss(loss, count, random=False)).repeat(folds)

    schedule = replace(tuning.SCHEDULE, label=f"{label}: validating", summarise=np.min)
    search = train(
        fitted.start(), gradient, objective, problem.network, training, options, schedule
    )
    return choices[search.best % len(choices)], search.values[search.best, size:], search
