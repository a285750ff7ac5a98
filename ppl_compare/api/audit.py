"""From a trained torch module and its rows to verdicts on it, whatever its size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ppl_compare import progress as bars
from ppl_compare.adapters import noise
from ppl_compare.adapters.external import distinct_rows, keyed
from ppl_compare.adapters.modules import SAMPLED_ROWS, Trained, as_seen, open_module
from ppl_compare.api import audit_prior
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.result import Result
from ppl_compare.api.rivals import starting_from
from ppl_compare.api.selection import asks_for_all, method_names
from ppl_compare.api.worker import Worker
from ppl_compare.checks.finding import Finding
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.errors import InputError, notify, noting, require_count, require_positive
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.sampling import cost
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK, REFERENCE, Record
from ppl_compare.report.slices import plain_slices
from ppl_compare.report.summary import of_audit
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
    prior: Finding  # where the reference's came from
    obstacle: str | None  # why there is no reference, whatever the budget
    fixed: Sequence[str]  # the parameters that are frozen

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
        if foreseen := cost.too_large(module.trainable):
            notify(foreseen)
        with noting() as notes:
            trained = Trained.of(module, train, likelihood, plain=not foreseen or bool(others))
        if trained.untraced and asks_for_all(others) and len(others) == 1:
            others = []
        if trained.untraced and others:
            raise InputError(f"{trained.untraced} So no method can fit it; leave methods out.")
        prepare = partial(
            Comparison.prepare, data=as_seen(train), test=test, test_fraction=0,
            groups=groups, budget=budget, seed=seed, options={}, usual=(),
        )  # fmt: skip
        comparison = prepare(trained.problem.bound.spec, methods=[])
        network = _network(trained, comparison)
        # The budget has no say yet, so that it changes neither the model nor the run's identity.
        obstacle = foreseen or trained.untraced or cost.too_large(trained.problem.network.size)
        if obstacle and not foreseen:
            notify(obstacle)
        origin = Finding()
        if others or not obstacle:
            model, origin = audit_prior.reference_model(trained, network, weight_decay, prior)
            comparison = prepare(model, methods=[*others, *[REFERENCE] * (not obstacle)])
        said = [*dict.fromkeys([*comparison.notes, *notes])]
        plans = {name: starting_from(network, plan) for name, plan in comparison.plans.items()}
        frozen = [name for name, each in net.named_parameters() if not each.requires_grad]
        fixed = frozen * (module.trainable < module.size)
        comparison = replace(comparison, notes=said, plans=plans)
        return cls(comparison, network, origin, obstacle, fixed)

    @cached_property
    def identity(self) -> str:
        """Without the noise that we fitted, whose last bits depend on the processor."""
        ours = self.network.likelihood.priors
        own = {name: values for name, values in self.network.draws.items() if name not in ours}
        return digest(self.comparison.identity, keyed(replace(self.network, draws=own)).record.key)

    def run(self, cache: Cache, worker: Worker | None = None) -> Result:
        comparison = self.comparison
        obstacle = self.obstacle or _beyond_the_budget(comparison.plans[REFERENCE], cache)
        if obstacle and not self.obstacle:
            notify(obstacle)
            plans = {name: plan for name, plan in comparison.plans.items() if name != REFERENCE}
            comparison = replace(comparison, plans=plans)
        held_out = noise.cross_fitted(self.network, comparison.problem.data, comparison.test)
        completed = partial(audit_prior.beside_other_priors, comparison, cache, self.prior)
        given = {NETWORK: keyed(held_out or self.network)}
        result = comparison.run(cache, worker, given, completed=completed, obstacle=obstacle)
        network = replace(result.posteriors[NETWORK], row_parameters=None)
        found = {
            "prior": self.prior,
            "noise": _noise(network, "test_rows" if held_out else "training_rows"),
            "reading": Finding(figures={"fixed": [*self.fixed]}),
        }
        others = getattr(result.posteriors.get(REFERENCE), "other_priors", None)
        if others and not others.chosen:
            verdict = result.summary["methods"][NETWORK]["verdict"]
            found["sensitivity"] = audit_prior.sensitivity(comparison, network, others, verdict)
        summary = result.summary | {"run": self.identity, "audit": of_audit(found)}
        return replace(result, summary=summary, posteriors={**result.posteriors, NETWORK: network})


def _noise(network: Posterior, fitted_to: str) -> Finding:
    if NOISE not in network.likelihood.priors:
        return Finding()
    return Finding(cause=fitted_to, details={"sd": network.noise()[0, 0]})


def _network(trained: Trained, comparison: Comparison) -> Posterior:
    train, held_out = trained.problem.data, [comparison.test.x] if comparison.test else []

    def points() -> np.ndarray:
        lines = [line.x for line in plain_slices(train, trained.problem.encoding)]
        return distinct_rows(
            [*comparison.probes.values(), *held_out, train.spaced(SAMPLED_ROWS).x, *lines]
        )

    record = Record(NETWORK, comparison.seed, True, "Taken as it is.", {})
    found = trained.posterior(record, PROBED + sum(map(len, held_out)), points)
    return noise.fitted_to(found, train)


def _beyond_the_budget(plan: Plan, cache: Cache) -> str | None:
    """A reference that is already stored needs none."""
    from ppl_compare.methods import hmc

    problem, budget = plan.problem, plan.options.budget
    if cache.holds(plan):
        return None
    seconds = cost.least_seconds(problem.network.row_cost, problem.rows)
    if seconds <= budget:  # then it is worth compiling, to measure this machine
        seconds = hmc.least_seconds(problem, plan.seed, plan.options)
    return (
        cost.too_slow(problem.network.size, problem.rows, seconds, budget)
        if seconds > budget
        else None
    )
