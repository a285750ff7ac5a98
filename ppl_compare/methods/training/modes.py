"""Modes of the weights' posterior, given a noise and a prior scale from validation rows.

Neither can be optimised with the weights. The joint mode has no noise at all wherever the network
can interpolate, and its scale runs off to zero or infinity.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import validation_folds
from ppl_compare.methods.torch_scope import isolated
from ppl_compare.methods.training import dropout_stack, tuning
from ppl_compare.methods.training.dropout_stack import DropoutStack
from ppl_compare.methods.training.loop import Stack, Trained, full_data_loss, train
from ppl_compare.methods.training.options import Candidate, GuideOptions, candidates_at
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.torch_namespace import array, tensor
from ppl_compare.seeds import derive, generator

FINE_RATE = 0.02  # from trained weights, of which the usual rate would leave nothing


def modes(
    problem: Problem,
    seed: int,
    options: GuideOptions,
    label: str,
    summarise: Callable[[np.ndarray], float] = np.min,
) -> tuple[np.ndarray, Trained]:
    """A z for each restart. They have converged when `summarise` of their objectives has."""
    network = problem.network
    choices = candidates_at(network, [(0.0,) * len(network.sites)])
    chosen, search = choices[0], None
    if network.scales or problem.likelihood.size:
        with isolated(network, derive(seed, "modes", "validation"), options.device):
            validation = _Validation(problem, choices, generator(seed, "modes", "folds"))
            schedule = replace(tuning.SCHEDULE, label=f"{label}: validating", summarise=np.min)
            search = train(validation, options, schedule)
            chosen = choices[search.best % len(choices)]
    with isolated(network, derive(seed, "modes", "training"), options.device):
        stack = _WeightsAlone(problem, [chosen] * options.restarts)
        if search:
            stack.first_logs = search.values[search.best, network.size :]
        schedule = replace(dropout_stack.SCHEDULE, label=label, summarise=summarise)
        if (start := options.start) is not None:
            stack.given = start
            schedule = replace(schedule, rate=FINE_RATE) if options.restarts == 1 else schedule
        trained = train(stack, options, schedule).after(search, "validation")
        z = array(stack.z(trained.values))
    scale = {"weight_sd": chosen.weight_sd} if network.scales else {}
    return z, replace(trained, settings={**scale, **trained.settings, "objective": trained.lowest})


class _WeightsAlone(DropoutStack):
    """The likelihood's parameters stay where they start."""

    def start(self) -> torch.Tensor:
        """Only the first replica takes a given start, or an ensemble's members would be alike."""
        values, network = super().start(), self.network
        if self.given is not None:
            named, scales = network.weights(NUMPY, self.given), len(network.scales)
            rows = [*network.parameters.values()][scales:]
            weights = np.concatenate([np.ravel(named[row.name] - row.mean) for row in rows])
            own = slice(scales, network.size)
            values[0, own] = tensor(weights) / self.to_weights[0, own]
        return values

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        found = super().gradient(values, batch)
        found[:, self.network.size :] = 0
        return found


class _Validation(DropoutStack):
    """The weights follow each fold's training rows; the likelihood's parameters, the others."""

    balance = Stack.balance  # the penalty is no part of this objective

    def __init__(
        self, problem: Problem, choices: list[Candidate], rng: np.random.Generator
    ) -> None:
        held, training = validation_folds(problem.data, tuning.ENOUGH_FOR_A_NOISE, rng)
        super().__init__(problem, choices, torch.as_tensor(training))
        self.held = DropoutStack(problem, choices, torch.as_tensor(held))

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        found, size, count = super().gradient(values, batch), self.network.size, self.held.rows
        if self.problem.likelihood.size:
            own = self.held.gradient(values, batch[:count] % count)[:, size:]
            found[:, size:] = self._over_folds(own).repeat(len(self.folds), 1)
        return found

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        def loss(batch: torch.Tensor) -> torch.Tensor:
            return -self.rows * self.log_likelihood(values, self.held.folds[:, batch], ()).mean(-1)

        each = full_data_loss(loss, self.held.rows, random=False)
        return self._over_folds(each).repeat(len(self.folds))

    def _over_folds(self, values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(0, (len(self.folds), -1)).mean(0)
