"""From a trained torch module and its rows to verdicts on it, whatever its size."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from ppl_compare import progress as bars
from ppl_compare.adapters.external import is_module, keyed
from ppl_compare.adapters.modules import SAMPLED_ROWS, TAKEN, Trained, as_seen, open_module
from ppl_compare.adapters.reading import Reading
from ppl_compare.adapters.rows import Given, with_labels
from ppl_compare.adapters.streams import TEST, Stream
from ppl_compare.api import audit_prior, remedies
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.description import first_line
from ppl_compare.api.result import Result
from ppl_compare.api.rivals import starting_from
from ppl_compare.api.selection import asks_for_all, method_names
from ppl_compare.api.stored_run import run_in
from ppl_compare.api.worker import Worker
from ppl_compare.checks.finding import Finding, Findings
from ppl_compare.checks.judge import OPTIONAL, on_held_out_rows
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.groups import with_groups
from ppl_compare.data.probes import held_out_probes
from ppl_compare.errors import InputError, notify, noting, require_count, require_positive
from ppl_compare.methods.head import Rows
from ppl_compare.methods.registry import require_method_name
from ppl_compare.methods.sampling import cost
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import AUDITED, HEAD, NETWORK, PLAIN, REFERENCE, Record
from ppl_compare.posterior.rescaling import cross_fitted, fitted_to
from ppl_compare.report.answers import ADVICE, BARS, READ, USES, so_far
from ppl_compare.report.slices import plain_slices
from ppl_compare.report.summary import of_audit
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import Folder
from ppl_compare.store.keys import digest

PROBED = 1_500  # about the rows at which the network is evaluated, besides the test rows
MOST_DRAWS = 100_000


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
    shifted: Any = None,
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

    Beside it are "plain", with its dropout off, and the remedies "scaled" and "head".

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
        probes: by name, unlabelled inputs in any of those forms: novel ones, or those that matter.
        shifted: by name, labelled rows from elsewhere.
        ignore_label: a label that marks a row or a pixel with none, besides -100.
        weight_decay: as SGD or Adam took it, with a loss that is a mean over the batch. Leave it
            out for none, or for AdamW's: HMC then learns a prior scale for each layer.
        likelihood: a kind or a dict, as for `Model`. By default it follows from the outputs.
        prior: in place of `weight_decay`, a `Recipe`, or a dict as for `Model`.
        groups, tolerance, seed, progress: as for `compare`.
        methods: others to fit to the same model, and to judge beside it; or "all". Those that
            can start from the network's own weights do.
        budget: the seconds that HMC may take. A network that needs more is judged without it.
        folder: where to keep the work and the report. The same call then goes on from it.
    """
    request = Request(
        output, dropout, draws, probes, shifted, ignore_label, weight_decay, likelihood, prior,
        groups, methods, tolerance, budget, seed,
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
    shifted: Any = None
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
        for name in others:
            require_method_name(name, AUDITED)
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
    plain: Posterior | None  # of a single module
    training: Callable[[], Rows | None] | None  # for the last layer, if there are training rows
    module: Mapping[str, Any]  # what serving needs
    prior: Finding  # where the reference's came from
    obstacle: str | None  # why there is no reference, whatever the budget
    reading: Finding
    output: Callable[[Any], Any] | None = None

    @classmethod
    def prepare(cls, net: Any, train: Any, test: Any, request: Request) -> Self:
        request, own_table = request.checked(), isinstance(train, Dataset)
        if train is None and test is None:
            raise InputError("Give test, rows that the network has not seen; or train; or both.")
        with bars.bar("reading the network") as bar:
            bar.update(0, 1)
            given = Given.of(
                train, test, request.probes, request.shifted, request.ignore_label, request.seed
            )
            if isinstance(given.test, Dataset):  # while each row is still at its place
                given = given._replace(test=with_groups(given.test, request.groups))
                request = replace(request, groups=None)
            if why := _why_streamed(net, given, own_table or bool(request.methods)):
                found = cls._of_stream(net, given, request, why)
            else:
                found = cls._of_table(net, given, request)
        return replace(found, output=request.output)

    @classmethod
    def _of_table(cls, net: Any, given: Given, request: Request) -> Self:
        train, test, unlabelled = given.train, given.test, 0
        if test is not None:
            test, has_label = with_labels(test, given.ignored, "test")
            unlabelled = int((~has_label).sum())
        module = open_module(net, train, output=request.output, dropout=request.dropout)
        # Before the seconds that tracing takes.
        if foreseen := cost.too_large(module.trainable):
            notify(foreseen)
        with noting() as notes:
            plain = not foreseen or bool(request.methods)
            trained = Trained.of(module, train, request.likelihood, plain)
        others = request.others(trained.untraced)
        shifted = {n: with_labels(rows, given.ignored, n)[0] for n, rows in given.shifted.items()}
        prepare = partial(
            Comparison.prepare, data=as_seen(train), test=test, test_fraction=0, shifted=shifted,
            probes={name: rows.x for name, rows in given.probes.items()} or None,
            tolerance=request.tolerance, budget=request.budget, seed=request.seed, options={},
            usual=(),
        )  # fmt: skip
        comparison = prepare(trained.problem.bound.spec, methods=[])
        points = partial(_points, trained, comparison)
        record = Record(NETWORK, comparison.seed, True, TAKEN, {})
        rows = PROBED + len(test or ()) + sum(len(each.x) for each in comparison.others.values())
        network = trained.posterior(record, rows, points, request.draws or 0)
        network = fitted_to(network, trained.problem.data)
        off, facts = trained.plain(network, points)
        off = fitted_to(off, trained.problem.data)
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
        found = {"unlabelled": unlabelled, "coupled": module.couples_rows, "fixed": _frozen(net)}
        reading = _reading(trained.reading, module.switches.sites, network, **found)
        comparison, training = (
            replace(comparison, notes=said, plans=plans),
            partial(remedies.rows_of, off),
        )
        return cls(comparison, network, off, training, facts, origin, obstacle, reading)

    @classmethod
    def _of_stream(cls, net: Any, given: Given, request: Request, why: str) -> Self:
        from ppl_compare.model.importing.sources import Source

        source = Source(net, request.output, request.dropout)
        if given.test is None:
            raise InputError(f"{why} So it can be judged only on test rows; give test.")
        if not _frozen(net):
            request.others(why)
        record = Record(NETWORK, request.seed, True, TAKEN, {})
        with noting() as notes:
            stated = request.likelihood, request.draws or 0, request.groups
            stream = Stream.of(source, given, record, *stated)
        if head := stream.trained_head():
            return cls._of_head(stream, *head, request)
        request.others(why)
        rows, problem, others = stream.sets[TEST][0], stream.problem, stream.others
        regions = {"test": rows.x} | {name: others[name].x for name in given.probes}
        probes = {n: held_out_probes(problem.encoding, x, request.seed) for n, x in regions.items()}
        network, plain = (
            each and fitted_to(each, rows) for each in (stream.network(), stream.plain())
        )
        assert network is not None
        reading = _reading(stream.reading, source.sites, network, **stream.facts)
        training = None if given.train is None else stream.for_head
        comparison = Comparison(
            problem, rows, probes, {}, request.tolerance, request.seed, "given", notes,
            request.budget, others=others,
        )  # fmt: skip
        obstacle = f"{why} {cost.WITHOUT}"
        return cls(
            comparison, network, plain, training, stream.module, Finding(), obstacle, reading
        )

    @classmethod
    def _of_head(cls, stream: Stream, head: Any, given: Given, request: Request) -> Self:
        """What follows a frozen backbone is audited on its features, as a small network is."""
        source, heads = stream.collector.source, stream.reading.heads
        paths = [*dict.fromkeys(each.path for each in heads)]
        heads = tuple(each._replace(path=f"[{paths.index(each.path)}]") for each in heads)
        reading = replace(stream.reading, heads=heads)
        request = replace(request, output=None, dropout=None, likelihood=reading, groups=None)
        found = cls._of_table(head, given, request)
        network, comparison = found.network, found.comparison
        if head.drops < len(source.sites):
            # The backbone's dropout is on too, so only the module itself gives the network's draws.
            assert comparison.test is not None
            network = fitted_to(stream.network(found.network), comparison.test)
            probes = {n: x for n, x in comparison.probes.items() if network.knows(x)}
            comparison = replace(comparison, probes=probes)
        facts = stream.facts | {"fixed": _frozen(source.lead.net)}
        return replace(
            found,
            comparison=comparison,
            network=network,
            module=stream.module | {"cut": source.lead.layers.cut},
            reading=_reading(stream.reading, source.sites, network, **facts),
        )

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
        given, known, skipped = self._before_any_reference(cache)
        obstacle = self.obstacle or self._beyond_the_budget(cache)
        if obstacle and not self.obstacle:
            notify(obstacle)
            plans = {name: plan for name, plan in comparison.plans.items() if name != REFERENCE}
            comparison = replace(comparison, plans=plans)
        completed = partial(audit_prior.beside_other_priors, comparison, cache, self.prior)
        more = {"completed": completed, "obstacle": obstacle, "known": known}
        result = comparison.run(cache, worker, given, skipped, **more)
        fits = {
            name: replace(fit, row_parameters=None).of_module(self.module, self.output)
            for name, fit in result.posteriors.items()
        }
        network, rows = (
            fits[NETWORK],
            "training_rows" if comparison.problem.data else "few_test_rows",
        )
        found = {
            "prior": self.prior,
            "noise": _noise(network, "test_rows" if given[NETWORK].row_parameters else rows),
            "reading": self.reading,
        }
        others = getattr(result.posteriors.get(REFERENCE), "other_priors", None)
        if others and not others.chosen:
            verdict = result.summary["methods"][NETWORK]["verdict"]
            found["sensitivity"] = audit_prior.sensitivity(comparison, network, others, verdict)
        summary = result.summary | {"run": self.identity, "audit": of_audit(found)}
        return replace(result, summary=summary, posteriors=fits)

    def _beyond_the_budget(self, cache: Cache) -> str | None:
        """A reference that is already stored needs none."""
        from ppl_compare.methods import hmc

        plans = self.comparison.plans
        if cache.holds(plan := plans[REFERENCE]):
            return None
        problem, budget = plan.problem, plan.options.budget
        size = problem.network.size, problem.rows
        if (seconds := cost.least_seconds(problem.network.row_cost, problem.rows)) > budget:
            return cost.too_slow(*size, seconds, budget)
        # Other methods share the reference's prior, so one pool can convict them.
        unstated = self.prior.cause not in ("implied", "stated") and len(plans) == 1
        pools = audit_prior.POOLS_TO_DECIDE if unstated else 1
        with bars.bar("timing hmc") as bar:
            bar.update(0, 1)
            seconds = hmc.least_seconds(problem, plan.seed, plan.options, pools)
        return cost.too_slow(*size, seconds, budget, unstated) if seconds > budget else None

    def _before_any_reference(
        self, cache: Cache
    ) -> tuple[dict[str, Posterior], dict[str, Findings], dict[str, str]]:
        """The network and its remedies, their findings on held-out rows, and why any is absent."""
        rows, fits, known, skipped = self.comparison.rows, {}, {}, {}

        def admit(fit: Posterior | None) -> None:
            if fit is not None:
                fits[fit.method] = fit = fit.of_module(self.module)
                known[fit.method] = on_held_out_rows(fit, rows)

        def tell(*questions: str) -> None:
            if bars.are_shown() and rows.test:
                judging = replace(self.comparison.judging(None, known=known), skipped=OPTIONAL[1:])
                entries = {name: judging.entry(fit) for name, fit in fits.items()}
                found = {"prior": Finding(), "noise": Finding(), "reading": self.reading}
                summary = judging.summary(self.network, entries) | {"audit": of_audit(found)}
                bars.notice(so_far(summary, questions))

        for each in filter(None, (self.network, self.plain)):
            admit(keyed(cross_fitted(each, rows.train, rows.test) or each))
        admit(remedies.scaled(fits[NETWORK], fits.get(PLAIN), rows))
        if (has_head := bool(self.training and self.plain)) or self.comparison.plans:
            tell(READ, BARS, USES)
        if has_head and self.training:
            try:
                admit(remedies.last_layer(fits[PLAIN], self.training, rows, cache))
            except InputError as error:
                skipped[HEAD] = str(error)
                bars.notice(f"{HEAD} is left out. {error}")
        if self.comparison.plans:
            tell(ADVICE)
        return fits, known, skipped


def _why_streamed(net: Any, given: Given, wants_graph: bool) -> str:
    """Why no model of it all is fitted. Unless wanted, a graph is made only for HMC."""
    if not is_module(net) or type(net).__name__ == "ModuleList":
        return "It is no single module, so there is no model to sample."
    if given.train is None:
        return "There are no training rows, which a posterior needs."
    if not (isinstance(given.train, Dataset) and given.is_table):
        return "A reference needs rows that are each one small tensor, with one target or a few."
    size = sum(each.numel() for each in net.parameters())
    is_wanted = wants_graph and not _frozen(net)
    if size > cost.MOST_PARAMETERS and not is_wanted and given.test is not None:
        return f"With {size:,} parameters, it is out of HMC's reach."
    return ""


def _frozen(net: Any) -> list[str]:
    """Some people freeze a whole network before they predict, and that does not count."""
    learns = {n: p.requires_grad for n, p in net.named_parameters()} if is_module(net) else {}
    return [name for name, each in learns.items() if not each] * any(learns.values())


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


def _noise(network: Posterior, fitted_to: str) -> Finding:
    if NOISE not in network.likelihood.priors:
        return Finding()
    return Finding(cause=fitted_to, details={"sd": network.noise()[0, 0]})


def _points(trained: Trained, comparison: Comparison) -> list[np.ndarray]:
    """At which a module with no graph is run, in sets that may each share a batch."""
    train, held_out = trained.problem.data, [comparison.test.x] if comparison.test else []
    lines = [line.x for line in plain_slices(train, trained.problem.encoding)]
    others = [each.x for each in comparison.others.values()]
    return [*held_out, *others, train.spaced(SAMPLED_ROWS).x, *comparison.probes.values(), *lines]
