"""MC dropout: the Bernoulli mixture in the limit σ → 0, where the KL term is weight decay.

The drop rate, and a prior scale that the model leaves open, are chosen on validation rows.
The choice is then refitted on all the rows. The objective is `DropoutStack.loss`.
"""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import FOLDS
from ppl_compare.errors import InputError, require_count, require_flag
from ppl_compare.methods.training.options import Candidate, RateOptions, candidates_at
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import NUMPY
from ppl_compare.model.networks.base import Network
from ppl_compare.posterior.masks import MaskPosterior, usual_draws
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.seeds import derive, generator

REVISION = 2
RATES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)
INPUT_RATES = (0.005, 0.01, 0.05, 0.1)  # the authors' own, at which they dropped the inputs too
MOST_MASK_VALUES = 10**8  # draws × units


@dataclass(frozen=True)
class Options(RateOptions):
    tune_freely: bool = False  # also tune the noise, and whether the inputs are dropped

    def checked(self, problem: Problem) -> Self:
        if not problem.network.sites:
            raise InputError(
                f"dropout needs a network with dropout, and {problem.network.describe()} has none; "
                "add some to the module, or leave the method out."
            )
        options = super().checked(problem)
        own = {*problem.likelihood.priors, *problem.likelihood.fixed}
        fixed = not problem.network.scales or problem.likelihood.fixed or own - {NOISE}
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

    def _draws(self, network: Network) -> int:
        most = MOST_MASK_VALUES // sum(site.units for site in network.sites)
        return require_count("draws", self.draws, 0, max(most, 4_000)) or usual_draws(network)


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.torch_scope import isolated
    from ppl_compare.methods.training.dropout_stack import SCHEDULE, DropoutStack
    from ppl_compare.methods.training.loop import train
    from ppl_compare.methods.training.tuning import SuccessiveHalving
    from ppl_compare.model.torch_namespace import array

    began, network = time.monotonic(), problem.network
    choices, groups = candidates(problem, options), {}
    chosen, search = choices[0], None
    if len(choices) > 1:
        with isolated(network, derive(seed, "dropout", "tuning"), options.device):
            rng = generator(seed, "dropout", "validation")
            halving = SuccessiveHalving(problem, choices, rng, options.tune_freely)
            chosen, groups["tuning"], search = halving.run(options)
    with isolated(network, derive(seed, "dropout", "training"), options.device):
        stack = DropoutStack(problem, [chosen] * options.restarts)
        trained = train(stack, options, SCHEDULE).after(search, "tuning")
        u, own = stack.z(trained.values)[trained.best].tensor_split([network.size])
        fitted = network.weights(NUMPY, array(u)) | problem.likelihood.split(array(own.exp()))
    if chosen.noise:
        fitted[NOISE] = np.array(chosen.noise, np.float32)
    if not any(chosen.rates):
        remark = "Nothing is dropped, so every draw is the same; drop_inputs would change that."
        trained = replace(trained, status=f"{trained.status} {remark}")
    settings = {
        "drop_rate": [*[0.0] * network.undropped_layers, *chosen.rates],
        "tuned": len(choices) > 1,
        **({"weight_sd": chosen.weight_sd} if network.scales else {}),
        **trained.settings,
        "objective": trained.lowest,
    }
    return MaskPosterior.of(
        problem.bound,
        problem.encoding,
        fitted,
        trained.record("dropout", seed, began, settings),
        {**groups, "training": trained.trace},
        rates=chosen.rates,
        mask_seed=derive(seed, "dropout", "masks"),
        count=options.draws,
    )


def candidates(problem: Problem, options: Options) -> list[Candidate]:
    network = problem.network
    rates = [options.rates(network, rate) for rate in RATES]
    if options.tune_freely:
        with_inputs = replace(options, drop_inputs=True)
        rates += [with_inputs.rates(network, rate) for rate in INPUT_RATES]
    return candidates_at(network, dict.fromkeys(rates))
