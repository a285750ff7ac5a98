"""From a trained torch module and its rows to verdicts on it, whatever its size."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from ppl_compare import progress as bars
from ppl_compare.adapters import noise
from ppl_compare.adapters.external import is_module, keyed
from ppl_compare.adapters.modules import SAMPLED_ROWS, Trained, as_seen, open_module
from ppl_compare.adapters.reading import Reading
from ppl_compare.adapters.rows import opened, with_labels
from ppl_compare.adapters.streams import stream
from ppl_compare.api import audit_prior
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.result import Result
from ppl_compare.api.rivals import starting_from
from ppl_compare.api.selection import asks_for_all, method_names
from ppl_compare.api.stored_run import run_in
from ppl_compare.api.worker import Worker
from ppl_compare.checks.calibration.check import calibration
from ppl_compare.checks.finding import Finding, Split
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.groups import with_groups
from ppl_compare.data.probes import held_out_probes
from ppl_compare.errors import InputError, notify, noting, require_count, require_positive
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.sampling import cost
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import NETWORK, REFERENCE, Record
from ppl_compare.report.findings import as_soon_as_known
from ppl_compare.report.reasons import audit as reasons
from ppl_compare.report.slices import plain_slices
from ppl_compare.report.summary import of_audit
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import Folder
from ppl_compare.store.keys import digest

PROBED = 1_500  # about the rows at which the network is evaluated, besides the test rows
MOST_DRAWS = 100_000
TAKEN = "Taken as it is."


@default_errstate
def audit(
    net: Any,
    train: Any = None,
    *,
    test: Any = None,
    output: Callable[[Any], Any] | None = None,
    dropout: Sequence[str] | None = None,
    draws: int | None = None,
    probes: Any = None,
    ignore_label: Any = None,
    weight_decay: float | None = None,
    likelihood: Any = None,
    prior: Any = None,
    groups: Any = None,
    methods: Sequence[str] = (),
    tolerance: float = TOLERANCE,
    budget: float = 600,
    seed: int = 0,
    folder: str | Path | None = None,
    progress: bool = False,
) -> Result:
    """Judge a trained module's MC dropout, as it stands. In the result it is the method "network".

    Args:
        net: an `nn.Module`, which is left untouched; a list of them, which is an ensemble; or a
            function from a batch's inputs to one draw.
        train: the rows that it was trained on, as it saw them: a `Dataset`, a pair (x, y), a torch
            Dataset or a DataLoader. Without them there is no reference.
        test: rows that it has not seen, in any of those forms.
        output: a function from what the module returns to f, to (mean, sd), or to a torch
            distribution. Without it, the labelled rows must show what the outputs mean.
        dropout: the names of the submodules in which whatever is random in train mode is on.
            By default all its dropout is.
        draws: how many to take. By default it follows from the network's size.
        ignore_label: a label that marks a row or a pixel with none, besides -100.
        weight_decay: as SGD or Adam took it, with a loss that is a mean over the batch. Leave it
            out for none, or for AdamW's: HMC then learns a prior scale for each layer.
        likelihood: a kind or a dict, as for `Model`. By default it follows from the outputs.
        prior: in place of `weight_decay`, a `Recipe`, or a dict as for `Model`.
        probes, groups, tolerance, seed, progress: as for `compare`.
        methods: others to fit to the same model, and to judge beside it; or "all". "langevin"
            starts from the network's own weights.
        budget: the seconds that HMC may take. A network that needs more is judged without it.
        folder: where to keep the work and the report. The same call then goes on from it.
    """
    request = Request(
        output, dropout, draws, probes, ignore_label, weight_decay, likelihood, prior, groups,
        methods, tolerance, budget, seed,
    )  # fmt: skip
    with bars.shown(progress):
        job = Audit.prepare(net, train, test, request)
        if folder is None:
            return job.run(Cache())
        return run_in(Folder(Path(folder)), job.run, job.comparison, job.identity, job.network)


@dataclass(frozen=True)
class Request:
    """The keywords of `audit`."""

    output: Callable[[Any], Any] | None = None
    dropout: Sequence[str] | None = None
    draws: int | None = None
    probes: Any = None
    ignore_label: Any = None
    weight_decay: float | None = None
    likelihood: Any = None
    prior: Any = None
    groups: Any = None
    methods: Sequence[str] = ()
    tolerance: float = TOLERANCE
    budget: float = 600
    seed: int = 0

    def checked(self) -> Self:
        if self.output is not None and not callable(self.output):
            raise InputError("output must be a function of what the module returns.")
        others = [
            name for name in (self.methods and method_names(self.methods)) if name != REFERENCE
        ]
        return replace(
            self,
            dropout=[self.dropout] if isinstance(self.dropout, str) else self.dropout,
            draws=0 if self.draws is None else require_count("draws", self.draws, 2, MOST_DRAWS),
            likelihood=audit_prior.stated_likelihood(
                self.weight_decay, self.prior, self.likelihood
            ),
            methods=others,
            tolerance=require_positive("tolerance", self.tolerance),
            budget=require_positive("budget", self.budget),
            seed=require_count("seed", self.seed, 0),
        )

    def others(self, obstacle: str) -> Sequence[str]:
        """The methods to fit beside the network, unless this `obstacle` stops any fit."""
        if not obstacle or not self.methods:
            return self.methods
        if asks_for_all(self.methods) and len(self.methods) == 1:
            return []
        raise InputError(f"{obstacle} So no method can fit it; leave methods out.")


@dataclass(frozen=True)
class Audit:
    comparison: Comparison  # of the reference and any other methods
    network: Posterior  # with the likelihood's parameters that suit the training rows, if any
    prior: Finding  # where the reference's came from
    obstacle: str | None  # why there is no reference, whatever the budget
    reading: Finding

    @classmethod
    def prepare(cls, net: Any, train: Any, test: Any, request: Request) -> Self:
        request, own_table = request.checked(), isinstance(train, Dataset)
        if train is None and test is None:
            raise InputError("Give test, rows that the network has not seen; or train; or both.")
        with bars.bar("reading the network") as bar:
            bar.update(0, 1)
            train, test = (
                opened(*each, request.seed) for each in ((train, "train"), (test, "test"))
            )
            unlabelled = 0
            if isinstance(train, Dataset):
                train = with_labels(train, request.ignore_label, "train")[0]
            if why := _why_streamed(net, train, test, own_table or bool(request.methods)):
                return cls._of_stream(net, train, test, request, why)
            if test is not None:
                test, has_label = with_labels(test, request.ignore_label, "test")
                unlabelled = int((~has_label).sum())
            return cls._of_table(net, train, test, request, unlabelled)

    @classmethod
    def _of_table(
        cls, net: Any, train: Any, test: Dataset | None, request: Request, unlabelled: int
    ) -> Self:
        module = open_module(net, train, output=request.output, dropout=request.dropout)
        # Before the seconds that tracing takes.
        if foreseen := cost.too_large(module.trainable):
            notify(foreseen)
        with noting() as notes:
            plain = not foreseen or bool(request.methods)
            trained = Trained.of(module, train, request.likelihood, plain)
        others = request.others(trained.untraced)
        prepare = partial(
            Comparison.prepare, data=as_seen(train), test=test, test_fraction=0,
            groups=request.groups, probes=_flat(request.probes), tolerance=request.tolerance,
            budget=request.budget, seed=request.seed, options={}, usual=(),
        )  # fmt: skip
        comparison = prepare(trained.problem.bound.spec, methods=[])
        network = _network(trained, comparison, request.draws or 0)
        # The budget has no say yet, so that it changes neither the model nor the run's identity.
        obstacle = foreseen or trained.untraced or cost.too_large(trained.problem.network.size)
        if obstacle and not foreseen:
            notify(obstacle)
        origin = Finding()
        if others or not obstacle:
            stated = request.weight_decay, request.prior
            model, origin = audit_prior.reference_model(trained, network, *stated)
            comparison = prepare(model, methods=[*others, *[REFERENCE] * (not obstacle)])
        said = [*dict.fromkeys([*comparison.notes, *notes])]
        plans = {name: starting_from(network, plan) for name, plan in comparison.plans.items()}
        frozen = [name for name, each in net.named_parameters() if not each.requires_grad]
        facts: dict[str, Any] = {"unlabelled": unlabelled, "coupled": module.couples_rows}
        facts["fixed"] = frozen * (module.trainable < module.size)
        reading = _reading(trained.reading, module.switches.sites, network, **facts)
        return cls(replace(comparison, notes=said, plans=plans), network, origin, obstacle, reading)

    @classmethod
    def _of_stream(cls, net: Any, train: Any, test: Any, request: Request, why: str) -> Self:
        from ppl_compare.model.importing.sources import Source

        source = Source(net, request.output, request.dropout)
        if test is None:
            raise InputError(f"{why} So it can be judged only on test rows; give test.")
        if request.others(why) or request.probes is not None:
            raise InputError(f"{why} So there is nothing to compare at probes; leave them out.")
        record = Record(NETWORK, request.seed, True, TAKEN, {})
        table = train if isinstance(train, Dataset) else None
        with noting() as notes:
            own = request.likelihood, request.draws or 0, request.ignore_label
            found = stream(source, test, table, record, *own)
        rows = with_groups(found.test, request.groups)
        probes = {"test": held_out_probes(found.problem.encoding, rows.x, request.seed)}
        comparison = Comparison(
            found.problem, rows, probes, {}, request.tolerance, request.seed, "given", notes,
            request.budget, (), {}, (),
        )  # fmt: skip
        reading = _reading(found.reading, source.sites, found.posterior, **found.facts)
        network = noise.fitted_to(found.posterior, rows)
        return cls(comparison, network, Finding(), f"{why} {cost.WITHOUT}", reading)

    @cached_property
    def identity(self) -> str:
        """Without the noise that we fitted, whose last bits depend on the processor."""
        ours = self.network.likelihood.priors
        own = {name: values for name, values in self.network.draws.items() if name not in ours}
        key = keyed(replace(self.network, draws=own)).record.key
        return digest(self.comparison.identity, key, self.network.shape)

    def run(self, cache: Cache, worker: Worker | None = None) -> Result:
        comparison = self.comparison
        bars.notice(first_line(comparison.problem))
        bars.notice(reasons.reading(self.reading))
        held_out = noise.cross_fitted(self.network, comparison.problem.data, comparison.test)
        given = {NETWORK: keyed(held_out or self.network)}
        if comparison.plans and comparison.test and bars.are_shown():  # before any long wait
            split = Split(comparison.problem.data, comparison.test, comparison.seed)
            early = {"calibration": calibration(given[NETWORK], split)}
            bars.notice(as_soon_as_known(NETWORK, early, None))
        obstacle = self.obstacle or _beyond_the_budget(comparison.plans[REFERENCE], cache)
        if obstacle and not self.obstacle:
            notify(obstacle)
            plans = {name: plan for name, plan in comparison.plans.items() if name != REFERENCE}
            comparison = replace(comparison, plans=plans)
        completed = partial(audit_prior.beside_other_priors, comparison, cache, self.prior)
        result = comparison.run(cache, worker, given, completed=completed, obstacle=obstacle)
        network = replace(result.posteriors[NETWORK], row_parameters=None)
        fitted_to = "training_rows" if len(comparison.problem.data) else "few_test_rows"
        found = {
            "prior": self.prior,
            "noise": _noise(network, "test_rows" if held_out else fitted_to),
            "reading": self.reading,
        }
        others = getattr(result.posteriors.get(REFERENCE), "other_priors", None)
        if others and not others.chosen:
            verdict = result.summary["methods"][NETWORK]["verdict"]
            found["sensitivity"] = audit_prior.sensitivity(comparison, network, others, verdict)
        summary = result.summary | {"run": self.identity, "audit": of_audit(found)}
        return replace(result, summary=summary, posteriors={**result.posteriors, NETWORK: network})


def _why_streamed(net: Any, train: Any, test: Any, wants_graph: bool) -> str:
    """Why no model of it can be fitted. A graph is otherwise made only if HMC could sample it."""
    if not is_module(net) or type(net).__name__ == "ModuleList":
        return "It is no single module, so there is no model to sample."
    if train is None:
        return "There are no training rows, which a posterior needs."
    if not all(each is None or isinstance(each, Dataset) for each in (train, test)):
        return "A reference needs rows that are each one small tensor, with one target or a few."
    size = sum(each.numel() for each in net.parameters())
    if size > cost.MOST_PARAMETERS and not wants_graph and test is not None:
        return f"The network has {size:,} parameters, too many for HMC."
    return ""


def _reading(reading: Reading, sites: Sequence[Any], network: Posterior, **facts: Any) -> Finding:
    used = [f"out{head.path}" for head in reading.heads]
    outputs = {
        "used": [*dict.fromkeys(used)],
        "likelihood": reading.spec.kind,
        "link": reading.links[0],
    }
    figures = {
        "outputs": outputs | {**reading.facts},
        "dropout": [site._asdict() for site in dict.fromkeys(sites)],
        "draws": math.prod(network.shape),
        "fixed": [],
    }
    return Finding(figures=figures | facts)


def _flat(probes: Any) -> Any:
    """Tensors of any shape, as rows of a table."""
    if isinstance(probes, Mapping):
        return {name: _flat(points) for name, points in probes.items()}
    return probes.reshape(len(probes), -1) if getattr(probes, "ndim", 0) > 2 else probes


def _noise(network: Posterior, fitted_to: str) -> Finding:
    if NOISE not in network.likelihood.priors:
        return Finding()
    return Finding(cause=fitted_to, details={"sd": network.noise()[0, 0]})


def _network(trained: Trained, comparison: Comparison, draws: int) -> Posterior:
    train, held_out = trained.problem.data, [comparison.test.x] if comparison.test else []

    def points() -> list[np.ndarray]:
        lines = [line.x for line in plain_slices(train, trained.problem.encoding)]
        return [*held_out, train.spaced(SAMPLED_ROWS).x, *comparison.probes.values(), *lines]

    record = Record(NETWORK, comparison.seed, True, TAKEN, {})
    found = trained.posterior(record, PROBED + sum(map(len, held_out)), points, draws)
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
