"""MC dropout: the Bernoulli mixture in the limit σ → 0, where the KL term is weight decay.

The drop rate, and a prior scale that the model leaves open, are chosen on validation rows.
The choice is then refitted on all the rows. The objective is `DropoutStack.loss`.
"""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_flag
from ppl_compare.methods.training.backend import array, isolated
from ppl_compare.methods.training.dropout_stack import Candidate, DropoutStack
from ppl_compare.methods.training.loop import Schedule
from ppl_compare.methods.training.rates import RateOptions
from ppl_compare.methods.training.tuning import FOLDS, Search
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import NOISE
from ppl_compare.posterior.posterior import Posterior, Record
from ppl_compare.seeds import derive, generator, stratified_uniform

REVISION = 2
SCHEDULE = Schedule("dropout", rate=0.12)
RATES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)
INPUT_RATES = (0.005, 0.01, 0.05, 0.1)  # the authors' own, at which they dropped the inputs too
WEIGHT_SDS = (0.5, 1.4142, 4.0, 12.0)  # tried where the model leaves weight_sd to be learned


@dataclass(frozen=True)
class Options(RateOptions):
    tune_freely: bool = False  # also tune the noise, and whether the inputs are dropped

    def checked(self, problem: Problem) -> Self:
        options = super().checked(problem)
        network = problem.network
        fixed = not network.learns_scales or network.fixed_noise is not None
        if require_flag("tune_freely", self.tune_freely) and fixed:
            raise InputError(
                'tune_freely needs a model whose weight_sd and noise_sd are "learned".'
            )
        if problem.rows < FOLDS and len(candidates(problem, options)) > 1:
            raise InputError(
                f"{problem.rows} rows are too few to tune dropout on; give at least {FOLDS}, "
                "or fix drop_rate and weight_sd."
            )
        return options


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    began, network = time.monotonic(), problem.network
    choices, groups = candidates(problem, options), {}
    chosen, search = choices[0], None
    if len(choices) > 1:
        with isolated(network, derive(seed, "dropout", "tuning"), options.device):
            rng = generator(seed, "dropout", "validation")
            chosen, groups["tuning"], search = Search(
                problem, choices, rng, options.tune_freely
            ).run(options)
    with isolated(network, derive(seed, "dropout", "training"), options.device):
        stack = DropoutStack(problem, [chosen] * options.restarts, torch.arange(problem.rows)[None])
        trained = stack.train(options, SCHEDULE)
        u, noise = stack.unpack(trained.values)
    fitted = network.weights(NUMPY, array(u[trained.best]))
    if noise is not None:
        fitted[NOISE] = (
            np.array(chosen.noise, np.float32) if chosen.noise else array(noise[trained.best])
        )
    converged, status = trained.converged, trained.status
    if converged and search and not search.converged:
        converged, status = False, f"The tuning was cut short. {search.status}"
    if not any(chosen.rates):
        status += " Nothing is dropped, so every draw is the same; drop_inputs would change that."
    settings = {
        "drop_rate": [*[0.0] * len(network.model.conv), *chosen.rates],
        "tuned": len(choices) > 1,
        **({"weight_sd": chosen.weight_sd} if network.learns_scales else {}),
        **trained.settings,
        "objective": trained.lowest,
    }
    draws = masked_draws(fitted, chosen.rates, options.draws, generator(seed, "dropout", "masks"))
    record = Record("dropout", seed, converged, status, settings, None, time.monotonic() - began)
    return Posterior(
        network, problem.encoding, draws, record, {**groups, "training": trained.trace}
    )


def candidates(problem: Problem, options: Options) -> list[Candidate]:
    network = problem.network
    rates = [options.rates(network.layers, rate) for rate in RATES]
    if options.tune_freely:
        with_inputs = replace(options, drop_inputs=True)
        rates += [with_inputs.rates(network.layers, rate) for rate in INPUT_RATES]
    scales = WEIGHT_SDS if network.learns_scales else (1.0,)
    return [Candidate(*pair) for pair in itertools.product(dict.fromkeys(rates), scales)]


def means(dropout: Posterior) -> dict[str, np.ndarray]:
    """M and the rest, as one draw. Each weight is M or zero, and some draw has kept it."""
    return {
        name: np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), axis=1)
        for name, values in dropout.draws.items()
    }


def weight_average(dropout: Posterior) -> Posterior:
    """The one network of weights p M, with which dropout is usually tested."""
    draws, layers = means(dropout), dropout.network.layers
    for layer, rate in enumerate(dropout.record.settings["drop_rate"][-layers:]):
        draws[f"w{layer}"] = draws[f"w{layer}"] * (1 - rate)
    return replace(dropout, draws=draws)


def redrawn(dropout: Posterior, rng: np.random.Generator) -> Posterior:
    """The same fit, with as many new masks."""
    fitted = {name: values[0, 0] for name, values in means(dropout).items()}
    rates = dropout.record.settings["drop_rate"][-dropout.network.layers :]
    return replace(dropout, draws=masked_draws(fitted, rates, dropout.shape[1], rng))


def masked_draws(
    fitted: dict[str, np.ndarray], rates: Sequence[float], count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One mask for each draw, shared by all rows, so that a draw is one function."""
    draws = {
        name: np.broadcast_to(value, (1, count, *np.shape(value))) for name, value in fitted.items()
    }
    for layer, rate in enumerate(rates):
        if rate:
            kept = stratified_uniform(rng, count, len(fitted[f"w{layer}"]), 1) >= rate
            draws[f"w{layer}"] = draws[f"w{layer}"] * kept
    return draws
