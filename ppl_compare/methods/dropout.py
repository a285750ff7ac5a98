"""MC dropout: the Bernoulli mixture in the limit σ → 0, where the KL term is weight decay.

The drop rate, and a prior scale that the model leaves open, are chosen on validation rows.
The choice is then refitted on all the rows. The objective is `DropoutStack.loss`.
"""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import xarray as xr

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_flag, require_fraction
from ppl_compare.methods.training.backend import array, isolated, tensor
from ppl_compare.methods.training.dropout_stack import Candidate, DropoutStack
from ppl_compare.methods.training.loop import Schedule, Trained, TrainingOptions
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.network import NOISE
from ppl_compare.model.spec import is_list
from ppl_compare.posterior.posterior import Posterior, Record
from ppl_compare.seeds import derive, generator, stratified_uniform

REVISION = 1
SCHEDULE = Schedule("dropout", rate=0.12)
# Ranking the candidates takes less precision than the fit that is judged.
TUNING = Schedule("dropout: tuning", rate=0.12, leniency=2.5, summarise=np.mean)
RATES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)
WEIGHT_SDS = (0.5, 1.4142, 4.0, 12.0)  # tried where the model leaves weight_sd to be learned
FOLDS = 5
ENOUGH_VALIDATION_ROWS, MOST_VALIDATION_ROWS = 150, 5_000
VALIDATION_DRAWS = 500


@dataclass(frozen=True)
class Options(TrainingOptions):
    drop_rate: float | Sequence[float] | None = None  # tuned; one for all; or one a weight layer
    drop_inputs: bool = False

    def checked(self, problem: Problem) -> Self:
        rate: Any = self.drop_rate
        if is_list(rate):
            if len(rate) != problem.network.layers:
                raise InputError(
                    f"drop_rate has {len(rate)} numbers but the network has "
                    f"{problem.network.layers} weight layers; give one for the inputs of each."
                )
            rate = tuple(require_fraction("drop_rate", r, allow_zero=True) for r in rate)
        elif rate is not None:
            rate = require_fraction("drop_rate", rate, allow_zero=True)
        flag = require_flag("drop_inputs", self.drop_inputs)
        options = replace(super().checked(problem), drop_rate=rate, drop_inputs=flag)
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
            groups["tuning"], search = _validate(problem, choices, seed, options)
        chosen = choices[int(np.argmax(groups["tuning"]["log_likelihood"].to_numpy()))]
    with isolated(network, derive(seed, "dropout", "training"), options.device):
        stack = DropoutStack(problem, [chosen] * options.restarts, torch.arange(problem.rows)[None])
        trained = stack.train(options, SCHEDULE)
        u, noise = stack.unpack(trained.values)
    fitted = network.weights(NUMPY, array(u[trained.best]))
    if noise is not None:
        fitted[NOISE] = array(noise[trained.best])
    converged, status = trained.converged, trained.status
    if converged and search and not search.converged:
        converged, status = False, f"The tuning was cut short. {search.status}"
    if not any(chosen.rates):
        status += " Nothing is dropped, so every draw is the same; drop_inputs would change that."
    settings = {
        "drop_rate": list(chosen.rates),
        "tuned": len(choices) > 1,
        **({"weight_sd": chosen.weight_sd} if network.learns_scales else {}),
        **trained.settings,
        "objective": trained.lowest,
    }
    draws = _draw(fitted, chosen, options.draws, generator(seed, "dropout", "masks"))
    record = Record("dropout", seed, converged, status, settings, None, time.monotonic() - began)
    return Posterior(
        network, problem.encoding, draws, record, {**groups, "training": trained.trace}
    )


def candidates(problem: Problem, options: Options) -> list[Candidate]:
    network, given = problem.network, options.drop_rate
    if isinstance(given, Sequence):
        rates = [tuple(given)]
    else:
        rates = [
            (rate * options.drop_inputs, *[rate] * (network.layers - 1))
            for rate in (RATES if given is None else [given])
        ]
    scales = WEIGHT_SDS if network.learns_scales else (1.0,)
    return [Candidate(*pair) for pair in itertools.product(dict.fromkeys(rates), scales)]


def _validate(
    problem: Problem, choices: list[Candidate], seed: int, options: Options
) -> tuple[xr.Dataset, Trained]:
    """Each candidate's predictive log-likelihood on training rows held out from its fit."""
    rng = generator(seed, "dropout", "validation")
    order, size = rng.permutation(problem.rows), min(problem.rows // FOLDS, MOST_VALIDATION_ROWS)
    folds = min(FOLDS, math.ceil(ENOUGH_VALIDATION_ROWS / size))
    rotated = torch.as_tensor(np.stack([np.roll(order, -fold * size) for fold in range(folds)]))
    stack = DropoutStack(problem, choices, rotated[:, size:])
    trained = stack.train(options, TUNING)
    uniforms = [
        tensor(stratified_uniform(rng, VALIDATION_DRAWS, n, 1)) for n in problem.network.widths[:-1]
    ]
    total = torch.tensor(-math.inf)
    for draw in zip(*uniforms, strict=True):
        total = torch.logaddexp(
            total, stack.log_likelihood(trained.values, rotated[:, :size], stack.masks(draw))
        )
    score = (total - math.log(VALIDATION_DRAWS)).view(folds, len(choices), size).mean((0, 2))
    # In the target's own units, like every log-likelihood that is reported.
    score = score.nan_to_num(-math.inf, neginf=-math.inf) - np.log(problem.encoding.y_sd).sum()
    table = xr.Dataset(
        {
            "drop_rate": ("candidate", [choice.rates[-1] for choice in choices]),
            "weight_sd": ("candidate", [choice.weight_sd for choice in choices]),
            "log_likelihood": ("candidate", array(score)),
        }
    )
    return table, trained


def _draw(
    fitted: dict[str, np.ndarray], chosen: Candidate, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """One mask for each draw, shared by all rows, so that a draw is one function."""
    draws = {
        name: np.broadcast_to(value, (1, count, *np.shape(value))) for name, value in fitted.items()
    }
    for layer, rate in enumerate(chosen.rates):
        if rate:
            kept = stratified_uniform(rng, count, len(fitted[f"w{layer}"]), 1) >= rate
            draws[f"w{layer}"] = draws[f"w{layer}"] * kept
    return draws
