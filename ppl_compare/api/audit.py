"""From a trained torch module and its rows to verdicts on it, whatever its size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ppl_compare import progress as bars
from ppl_compare.api import audit_prior
from ppl_compare.api.audit_start import starting_from
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.external import distinct_rows, keyed
from ppl_compare.api.helper import Helper
from ppl_compare.api.modules import Trained, as_seen, fitted_parameters, open_module, some_rows
from ppl_compare.api.result import Result
from ppl_compare.api.selection import asks_for_all, method_names
from ppl_compare.checks.base import NO_REFERENCE
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.errors import InputError, notify, noting, require_count, require_positive
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.sampling import reach
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK, REFERENCE, Record
from ppl_compare.report.slices import plain_slices
from ppl_compare.store.cache import Cache
from ppl_compare.store.keys import digest

PROBED = 1_500  # about the rows at which the network is evaluated, besides the test rows


@default_errstate
def audit(
    net: Any,
    train: Dataset,
    *,
    test: Dataset | None = None,
    weight_decay: float | None = None,
    likelihood: Any = None,
    prior: Any = None,
    groups: Any = None,
    methods: Sequence[str] = (),
    budget: float = 600,
    seed: int = 0,
    progress: bool = False,
) -> Result:
    """Judge a trained module's MC dropout, as it stands. In the result it is the method "network".

    Args:
        net: any `nn.Module` that takes one tensor. It is left untouched.
        train: the rows that it was trained on, in the units and the shape in which it saw them.
        test: rows that it has not seen, for the scores and the verdicts on predictions.
        weight_decay: as SGD or Adam took it, with a loss that is a mean over the batch. Leave it
            out for none, or for AdamW's: HMC then learns a prior scale for each layer.
        likelihood: a kind or a dict, as for `Model`. By default it follows from the outputs.
        prior: in place of `weight_decay`, a `Recipe`, or a dict as for `Model`.
        groups, seed, progress: as for `compare`.
        methods: others to fit to the same model, and to judge beside it; or "all". "langevin"
            starts from the network's own weights.
        budget: the seconds that HMC may take. A network that needs more is judged without it.
    """
    with bars.shown(progress):
        job = Audit.prepare(
            net, train, test, weight_decay, likelihood, prior, groups, methods, budget, seed
        )
        bars.notice(first_line(job.comparison.problem))
        return job.run(Cache())


@dataclass(frozen=True)
class Audit:
    comparison: Comparison  # of the reference and any other methods
    network: Posterior  # with the likelihood's parameters that suit the training rows
    prior: str  # where the reference's came from, in words
    implied: bool  # by a weight decay
    obstacle: str | None  # why there is no reference

    @classmethod
    def prepare(
        cls,
        net: Any,
        train: Dataset,
        test: Dataset | None,
        weight_decay: float | None,
        likelihood: Any,
        prior: Any,
        groups: Any,
        methods: Sequence[str],
        budget: float,
        seed: int,
    ) -> Self:
        seed, budget = require_count("seed", seed, 0), require_positive("budget", budget)
        others = [name for name in (method_names(methods) if methods else ()) if name != REFERENCE]
        likelihood = audit_prior.stated_likelihood(weight_decay, prior, likelihood)
        module = open_module(net, require_dataset("train", train))
        # Before the seconds that tracing takes.
        obstacle = foreseen = reach.obstacle(module.trainable, module.trainable, len(train), budget)
        if foreseen:
            notify(foreseen)
        with noting() as notes:
            trained = Trained.of(module, train, likelihood, plain=not obstacle or bool(others))
        if trained.untraced and asks_for_all(others) and len(others) == 1:
            others = []
        if trained.untraced and others:
            raise InputError(f"{trained.untraced} So no method can fit it; leave methods out.")
        prepare = partial(
            Comparison.prepare, data=as_seen(train), test=test, test_fraction=0,
            groups=groups, budget=budget, seed=seed, options={}, usual=(),
        )  # fmt: skip
        comparison = prepare(trained.problem.bound.spec, methods=[])
        network, own = _network(trained, comparison), trained.problem.network
        if not obstacle:
            obstacle = trained.untraced or reach.obstacle(
                own.size, own.row_cost, len(train), budget
            )
        words, implied = "", False
        if others or not obstacle:
            model, words, implied = audit_prior.reference_model(
                trained, network, weight_decay, prior
            )
            comparison = prepare(model, methods=[*others, *[REFERENCE] * (not obstacle)])
        if obstacle := obstacle or _measured_obstacle(comparison.plans[REFERENCE]):
            plans = {name: plan for name, plan in comparison.plans.items() if name != REFERENCE}
            comparison = replace(comparison, plans=plans)
            if not foreseen:
                notify(obstacle)
        said = [*dict.fromkeys([*comparison.notes, *notes])]
        plans = {name: starting_from(network, plan) for name, plan in comparison.plans.items()}
        return cls(replace(comparison, notes=said, plans=plans), network, words, implied, obstacle)

    @cached_property
    def identity(self) -> str:
        return digest(self.comparison.identity, keyed(self.network).record.key)

    def run(self, cache: Cache, helper: Helper | None = None) -> Result:
        comparison = self.comparison
        result = comparison.run(cache, helper, lambda hmc: {NETWORK: keyed(self._with_noise(hmc))})
        fits, network = result.posteriors, result.posteriors[NETWORK]
        summary: dict[str, Any] = result.summary | {"run": self.identity}
        summary["audit"] = {"prior": self.prior, "noise": self._noise_note(network, fits)}
        if self.obstacle:
            summary["reference"]["status"] = self.obstacle
            for entry in summary["methods"].values():
                entry |= {key: self.obstacle for key, said in entry.items() if said == NO_REFERENCE}
        elif self.implied and fits[REFERENCE].converged:
            found = audit_prior.sensitivity(comparison, network, fits[REFERENCE], cache, summary)
            summary["audit"]["sensitivity"] = found
        return replace(result, summary=summary)

    def _with_noise(self, reference: Posterior | None) -> Posterior:
        """A certified reference knows it better than errors on the training rows do."""
        if reference is None or not reference.converged:
            return self.network
        drawn = reference.likelihood_parameters()
        learned = self.network.likelihood.priors
        return self.network.with_parameters({n: np.median(drawn[n], axis=(0, 1)) for n in learned})

    def _noise_note(self, network: Posterior, fits: Mapping[str, Posterior]) -> str:
        if NOISE not in network.likelihood.priors:
            return ""
        noise = ", ".join(f"{each:.3g}" for each in network.noise()[0, 0])
        if REFERENCE in fits and fits[REFERENCE].converged:
            return f"The network gives no noise, so it takes HMC's median sd, {noise}."
        return (
            f"The network gives no noise, so its sd, {noise}, is fitted to the training rows. That "
            "is too low if the network overfits them; to state it, fix the likelihood's noise_sd."
        )


def _network(trained: Trained, comparison: Comparison) -> Posterior:
    train, held_out = trained.problem.data, [comparison.test.x] if comparison.test else []

    def points() -> np.ndarray:
        lines = [line.x for line in plain_slices(train, trained.problem.encoding)]
        return distinct_rows([*comparison.probes.values(), *held_out, some_rows(train).x, *lines])

    record = Record(NETWORK, comparison.seed, True, "Taken as it is.", {})
    found = trained.posterior(record, PROBED + sum(map(len, held_out)), points)
    return found.with_parameters(fitted_parameters(found, train))


def _measured_obstacle(plan: Plan) -> str | None:
    from ppl_compare.methods import hmc

    problem, budget = plan.problem, plan.options.budget
    if (seconds := hmc.least_seconds(problem, plan.seed, plan.options)) > budget:
        return reach.too_slow(problem.network.size, problem.rows, seconds, budget)
    return None
