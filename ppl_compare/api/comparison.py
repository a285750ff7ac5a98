"""One model, one data set, every method, and a verdict for each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap
from typing import Any

from ppl_compare import progress as bars
from ppl_compare.api.description import first_line, notes_on
from ppl_compare.api.folds import Folds
from ppl_compare.api.judging import Judging, plain_network
from ppl_compare.api.result import Result
from ppl_compare.api.selection import DEFAULT_METHODS, method_names, select
from ppl_compare.api.worker import Worker
from ppl_compare.checks.finding import Findings, Split
from ppl_compare.checks.judge import OPTIONAL
from ppl_compare.data import splits
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.data.groups import with_groups
from ppl_compare.data.others import Other, read_others
from ppl_compare.data.probes import Probes, make_probes, read_probes
from ppl_compare.data.problem import Problem
from ppl_compare.data.targets import has_classes, likelihood_of
from ppl_compare.errors import InputError, noting, require_count, require_positive, unknown
from ppl_compare.methods import deadline
from ppl_compare.methods.plan import Plan
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.draws import Points
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import DROPOUT, REFERENCE
from ppl_compare.report.findings import as_soon_as_known
from ppl_compare.report.summary import of_method
from ppl_compare.store.cache import Cache
from ppl_compare.store.folder import FOLDS
from ppl_compare.store.keys import digest, key_of, rounded


@default_errstate
def compare(
    model: Model,
    data: Dataset,
    *,
    test: Dataset | None = None,
    test_fraction: float = 0.1,
    split: str | None = None,
    groups: Any = None,
    folds: int | None = None,
    probes: Any = None,
    shifted: Any = None,
    methods: Sequence[str] = DEFAULT_METHODS,
    tolerance: float = TOLERANCE,
    budget: float = 600,
    seed: int = 0,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    device: str = "cpu",
    skip: Sequence[str] = (),
    progress: bool = False,
) -> Result:
    """Fit `model` by each method, and judge each against HMC.

    Args:
        model: the network, its prior and its likelihood.
        data: the rows to fit.
        test: rows to score on. Without them, `test_fraction` of `data` is held out.
        split: "time:COLUMN" holds out the latest rows, and "group:COLUMN" whole groups, both for
            testing and for dropout's tuning. By default rows are held out at random.
        groups: columns within whose values calibration is tested; or a mapping from a name to
            a label for each row of `test`, if that is given, or else of `data`.
        folds: fit each method so many more times, to score and calibrate it on every row.
        probes: inputs at which to compare functions, in place of the usual regions, and to tell
            from the test rows: one table, or a mapping from a region's name to its table.
        shifted: labelled rows from elsewhere: a `Dataset`, or a mapping from names to them.
        methods: names as for `fit`; or "all", which adds those that suit, for a recommendation.
            Without "hmc" there are scores and the calibration verdict alone.
        tolerance: the largest distance, in sds of the reference, that counts as faithful.
        budget: the seconds that HMC may take. The methods that "all" adds share as many again.
        seed: it fixes the split and every fit.
        options: for each method, its options as `fit` takes them.
        device: "cpu", or "gpu" for all the fits.
        skip: checks that are not wanted, of "calibration", "mixture_test" and "baselines".
        progress: whether to show progress bars on standard error.
    """
    comparison = Comparison.prepare(
        model,
        data,
        test=test,
        test_fraction=test_fraction,
        split=split,
        groups=groups,
        folds=folds,
        probes=probes,
        shifted=shifted,
        methods=method_names(methods),
        tolerance=tolerance,
        budget=budget,
        seed=seed,
        options=options or {},
        device=device,
        skip=skip,
    )
    with bars.shown(progress):
        bars.notice(first_line(comparison.problem))
        return comparison.run(Cache())


@dataclass(frozen=True)
class Comparison:
    """A comparison whose inputs have all been checked, and on which nothing has been spent."""

    problem: Problem
    test: Dataset | None
    probes: Probes
    plans: Mapping[str, Plan]
    tolerance: float
    seed: int
    split: str  # as in summary.json
    notes: Sequence[str]  # what was skipped, left out, filled in or guessed
    budget: float
    timed: Sequence[str] = ()  # this and the next are as in a `Selection`
    unsuited: Mapping[str, str] = field(default_factory=dict)
    skip: Sequence[str] = ()  # checks
    others: Mapping[str, Other] = field(default_factory=dict)
    folds: Folds | None = None

    @classmethod
    def prepare(
        cls,
        model: Model,
        data: Dataset,
        *,
        test: Dataset | None,
        test_fraction: float = 0.1,
        split: str | None = None,
        groups: Any = None,
        folds: int | None = None,
        probes: Any = None,
        shifted: Any = None,
        methods: Sequence[str],
        tolerance: float = TOLERANCE,
        budget: float = 600,
        seed: int,
        options: Mapping[str, Mapping[str, Any]],
        device: str = "cpu",
        usual: Sequence[str] = DEFAULT_METHODS,
        skip: Sequence[str] = (),
    ) -> "Comparison":
        seed, tolerance = require_count("seed", seed, 0), require_positive("tolerance", tolerance)
        budget = require_positive("budget", budget, " of seconds")
        names = method_names(methods) if methods else []
        for name in (skip := sorted({skip} if isinstance(skip, str) else {*skip})):
            if name not in OPTIONAL:
                raise unknown("check to skip", name, OPTIONAL)
        by_class = has_classes(data, likelihood_of(model, data))
        data, kind = splits.with_blocks(data, split), "given"
        if test is None:
            kind = ":".join(data.blocks[:2]) if data.blocks else "random"
            every = with_groups(data, groups)
            data, test = splits.split(every, test_fraction, seed, by_class=by_class)
        elif folds is not None:
            raise InputError("folds and test exclude each other; give one.")
        else:
            test = with_groups(require_dataset("test", test), groups)
            if data.blocks and data.blocks.kind == "group":
                test = splits.with_blocks(test, split)
        with noting() as said:
            problem = Problem.pose(model, data)
        notes = notes_on(problem, data, said, test if kind == "given" else None)
        test = None if test is None else problem.encoding.align(test)
        standard = make_probes(problem.encoding, data.x, None if test is None else test.x, seed)
        regions = standard if probes is None else read_probes(problem.encoding, probes)
        diagnosed = Points.of(regions, standard.get("test")).diagnosed
        shared = {REFERENCE: {"budget": budget, "probes": diagnosed, "tolerance": tolerance}}

        def plan(name: str) -> Plan:
            own = {"device": device, **shared.get(name, {}), **options.get(name, {})}
            return Plan.of(problem, name, seed, own)

        plans, timed, unsuited = select(names, usual, options, plan)
        others = read_others(problem.encoding, probes, shifted)
        parts = None if folds is None else Folds.of(problem, every, folds, by_class, seed)
        own = problem, test, regions, plans, tolerance, seed, kind, notes, budget, timed, unsuited
        return cls(*own, skip, others, parts)

    @cached_property
    def identity(self) -> str:
        """Equal for two comparisons that differ at most in their budget and their groups."""
        rows = None if self.test is None else [self.test.x, self.test.y]
        keys = sorted(map(key_of, self.plans.values()))
        shifted = [[name, each.x] for name, each in self.others.items() if name not in self.probes]
        folds = [len(self.folds.problems)] if self.folds else []
        return digest(
            keys, rows, rounded(self.probes), self.tolerance, *self.skip, *shifted, *folds
        )

    @property
    def rows(self) -> Split:
        return Split(self.problem.data, self.test, self.seed, self.others)

    def judging(self, hmc: Posterior | None, cache: Cache | None = None, **more: Any) -> Judging:
        """With a `cache`, a reference that a fit refutes is sampled again."""

        def resampled(before: Posterior, rivals: Any) -> Posterior:
            assert cache is not None
            plan = self.plans[REFERENCE]
            options = replace(plan.options, resume=before, rivals=rivals)
            return _told(cache.fit(replace(plan, options=options)), REFERENCE)

        own = self.rows, self.probes, self.tolerance, self.skip
        return Judging(hmc, *own, resampled=resampled if cache else None, **more)

    def run(
        self,
        cache: Cache,
        worker: Worker | None = None,
        given: Mapping[str, Posterior] = {},
        skipped: Mapping[str, str] = {},
        **more: Any,
    ) -> Result:
        """Each verdict is told as soon as it is known.

        `given` adds posteriors that need no fit, `skipped` says why others are absent, and `more`
        is for the `Judging`.
        """
        worker = worker or Worker()
        untimed = [name for name in self.plans if name not in self.timed]
        worker.begin([self.plans[name] for name in untimed], cache)
        fits, found = dict[str, Posterior](), dict[str, Findings]()

        def fitted(name: str) -> Posterior:
            return _told(cache.fit(self.plans[name], quietly=worker.has_made(name)), name)

        def admit(name: str, fit: Posterior) -> None:
            fits[name] = fit
            if judging.is_refuted_by(fit):
                found.clear()
            for each in [each for each in fits if each not in found]:
                found[each] = judging.findings(fits[each])
                grade = judging.hmc.grade if judging.hmc else None
                if grade or each not in given:  # an audit has told the rest
                    bars.notice(as_soon_as_known(each, found[each], grade))

        # The reference goes first, so that a budget too small for it is reported at once.
        judging = self.judging(
            fitted(REFERENCE) if REFERENCE in self.plans else None, cache, **more
        )
        for name, fit in given.items():
            admit(name, fit)
        for name in (name for name in untimed if name != REFERENCE):
            if judging.hmc and worker.is_at_work_on(name):
                _ = judging.of_run  # rather than wait
            admit(name, fitted(name))
        skipped = {**skipped, **self.unsuited, **self._within_the_budget(fitted, admit)}
        with bars.bar("judging") as bar:
            bar.update(0, 1, "the reference")
            if fidelity := judging.setting.fidelity:
                for name, fit in fits.items():
                    fewest = fidelity.faithful_draws(fit, judging.points, found[name])
                    fits[name] = replace(fit, faithful_draws=fewest) if fewest else fit
            if hmc := judging.hmc:
                fits[REFERENCE], found[REFERENCE] = hmc, judging.findings(hmc)
            fits = {name: fits[name] for name in (*given, *self.plans) if name in fits}
            plain, data = judging.plain(fits.get(DROPOUT)), dict[str, Any](split=self.split)
            if self.folds:
                plain = self._out_of_fold(self.folds, fits, found, plain, cache)
                data |= {"folds": len(self.folds.problems), "rows_in_folds": len(self.folds.rows)}
            entries = {name: of_method(fit, found[name]) for name, fit in fits.items()}
            lead, data = [*fits.values()][-1], data | {"notes": [*self.notes]}
            summary = judging.summary(lead, entries, skipped, plain, **data) | {
                "run": self.identity
            }
        return Result(summary, fits, self.problem.data, self.test, self.probes)

    def _out_of_fold(
        self,
        folds: Folds,
        fits: Mapping[str, Posterior],
        found: dict[str, Findings],
        plain: Findings,
        cache: Cache,
    ) -> Findings:
        """Put the findings on all the rows in those that are `found`, and in the `plain` ones."""
        cache = Cache(cache.folder and cache.folder.parent / FOLDS)
        seconds = dict.fromkeys(self.timed, self.budget / max(len(self.timed), 1))
        every = folds.fit({name: self.plans[name] for name in fits}, seconds, cache)
        cache.keep_only([fit for own in every.values() for fit in own])
        for name, own in every.items():
            judged = folds.findings(fits[name], own, self.seed).items()
            found[name] |= {check: each for check, each in judged if check not in self.skip}
        if DROPOUT not in every:
            return plain
        pairs = zip(every[DROPOUT], folds.held_out, strict=True)
        return plain | folds.findings(fits[DROPOUT], [*starmap(plain_network, pairs)], self.seed)

    def _within_the_budget(
        self, fitted: Callable[[str], Posterior], admit: Callable[[str, Posterior], None]
    ) -> dict[str, str]:
        """Fit the `timed` methods as far as their time allows, and say why any is refused."""
        skipped, left = {}, self.budget
        for name in self.timed:
            # Twice an even share of what is left, since the cheap ones come first and leave some.
            waiting = len(self.timed) - self.timed.index(name)
            began, allowed = time.monotonic(), 2 * left / (waiting + 1)
            try:
                with deadline.within(allowed):
                    fit = fitted(name)
            except InputError as error:
                fit, skipped[name] = None, str(error)
                bars.notice(f"{name} is left out. {error}")
            left -= time.monotonic() - began
            if fit:
                admit(name, fit)
        return skipped


def _told(fit: Posterior, name: str) -> Posterior:
    bars.notice(f"{name} ({fit.record.seconds:.0f} s): {fit.record.status}")
    return fit
