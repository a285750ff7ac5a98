"""One model, one data set, every method, and a verdict for each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ppl_compare import progress as bars
from ppl_compare.api.description import first_line, notes_on
from ppl_compare.api.helper import Helper
from ppl_compare.api.result import Result
from ppl_compare.api.rivals import held_against
from ppl_compare.api.selection import DEFAULT_METHODS, method_names, select
from ppl_compare.api.summary import entry_of, summarise
from ppl_compare.checks.base import Setting
from ppl_compare.checks.registry import Checks
from ppl_compare.data import splits
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.data.groups import with_groups
from ppl_compare.data.probes import Probes, make_probes, read_probes
from ppl_compare.data.problem import Problem
from ppl_compare.data.targets import has_classes, likelihood_of
from ppl_compare.errors import InputError, noting, require_count, require_positive
from ppl_compare.methods import deadline
from ppl_compare.methods.plan import Plan
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.findings import as_soon_as_known
from ppl_compare.store.cache import Cache
from ppl_compare.store.keys import digest, key_of

OUT_OF_TIME = "It did not finish within its share of the budget; a larger budget tries again."


@default_errstate
def compare(
    model: Model,
    data: Dataset,
    *,
    test: Dataset | None = None,
    test_fraction: float = 0.1,
    split: str | None = None,
    groups: Any = None,
    probes: Any = None,
    methods: Sequence[str] = DEFAULT_METHODS,
    tolerance: float = TOLERANCE,
    budget: float = 600,
    seed: int = 0,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    device: str = "cpu",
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
        probes: inputs at which to compare functions, in place of the usual regions: one table,
            or a mapping from a region's name to its table.
        methods: names as for `fit`; or "all", which adds those that suit, for a recommendation.
            Without "hmc" there are scores and the calibration verdict alone.
        tolerance: the largest distance, in sds of the reference, that counts as faithful.
        budget: the seconds that HMC may take. The methods that "all" adds share as many again.
        seed: it fixes the split and every fit.
        options: for each method, its options as `fit` takes them.
        device: "cpu", or "gpu" for all the fits.
        progress: whether to show progress bars on standard error.
    """
    comparison = Comparison.prepare(
        model,
        data,
        test=test,
        test_fraction=test_fraction,
        split=split,
        groups=groups,
        probes=probes,
        methods=method_names(methods),
        tolerance=tolerance,
        budget=budget,
        seed=seed,
        options=options or {},
        device=device,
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
    timed: Sequence[str]  # this and the next are as in a `Selection`
    unsuited: Mapping[str, str]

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
        probes: Any = None,
        methods: Sequence[str],
        tolerance: float = TOLERANCE,
        budget: float = 600,
        seed: int,
        options: Mapping[str, Mapping[str, Any]],
        device: str = "cpu",
        usual: Sequence[str] = DEFAULT_METHODS,
    ) -> "Comparison":
        seed, tolerance = require_count("seed", seed, 0), require_positive("tolerance", tolerance)
        budget = require_positive("budget", budget, " of seconds")
        names = method_names(methods) if methods else []
        by_class = has_classes(data, likelihood_of(model, data))
        data, kind = splits.with_blocks(data, split), "given"
        if test is None:
            kind = ":".join(data.blocks[:2]) if data.blocks else "random"
            data, test = splits.split(
                with_groups(data, groups), test_fraction, seed, by_class=by_class
            )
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
        # The reference is certified wherever a verdict leans on it.
        diagnosed = dict(regions)
        if probes is not None and "test" in standard:
            diagnosed["held-out"] = standard["test"]
        shared = {REFERENCE: {"budget": budget, "probes": diagnosed, "tolerance": tolerance}}

        def plan(name: str) -> Plan:
            own = {"device": device, **shared.get(name, {}), **options.get(name, {})}
            return Plan.of(problem, name, seed, own)

        plans, timed, unsuited = select(names, usual, options, plan)
        return cls(
            problem, test, regions, plans, tolerance, seed, kind, notes, budget, timed, unsuited
        )

    @cached_property
    def identity(self) -> str:
        """Equal for two comparisons that differ at most in their budget and their groups."""
        rows = None if self.test is None else [self.test.x, self.test.y]
        keys = sorted(map(key_of, self.plans.values()))
        return digest(keys, rows, self.probes, self.tolerance)

    def setting(self, reference: Posterior | None) -> Setting:
        train = self.problem.data
        return Setting.of(reference, train, self.test, self.probes, self.tolerance, self.seed)

    def withstanding(self, cache: Cache, reference: Posterior, fit: Posterior) -> Posterior:
        """The same reference, unless the fit's weights show that it missed a mode."""
        plan = self.plans[REFERENCE]
        left, rivals = held_against(reference, fit, plan.options.probes)
        if left.grade == reference.grade:
            return reference
        options = replace(plan.options, resume=reference, rivals=rivals)
        return _told(cache.fit(replace(plan, options=options)), REFERENCE)

    def run(
        self,
        cache: Cache,
        helper: Helper | None = None,
        given: Mapping[str, Posterior] = {},
        completed: Callable[[Posterior], Posterior] = lambda reference: reference,
    ) -> Result:
        """Each verdict is told as soon as it is known.

        `given` adds posteriors that need no fit. `completed` adds to a reference before it is used.
        """
        helper, train = helper or Helper(), self.problem.data
        untimed = [name for name in self.plans if name not in self.timed]
        helper.begin([self.plans[name] for name in untimed], cache)
        posteriors, entries = dict[str, Posterior](), dict[str, Any]()
        checks: Checks

        def fitted(name: str) -> Posterior:
            return _told(cache.fit(self.plans[name], quietly=helper.has_made(name)), name)

        def judge(name: str, posterior: Posterior) -> None:
            entries[name], reference = entry_of(posterior, checks), checks.setting.reference
            bars.notice(
                as_soon_as_known(name, entries[name], reference.grade if reference else None)
            )
            fewest = checks.fewest_draws(posterior, entries[name])
            if fewest != posterior.record.fewest_draws:
                posterior = replace(
                    posterior, record=replace(posterior.record, fewest_draws=fewest)
                )
            posteriors[name] = posterior

        def admit(name: str, fit: Posterior) -> None:
            nonlocal checks
            before = checks.setting.reference
            if before and (after := self.withstanding(cache, before, fit)) is not before:
                checks = Checks(self.setting(completed(after)))
                for earlier in [*posteriors.items()]:
                    judge(*earlier)
            judge(name, fit)

        # The reference goes first, so that a budget too small for it is reported at once.
        reference = fitted(REFERENCE) if REFERENCE in self.plans else None
        for posterior in given.values():
            reference = reference and self.withstanding(cache, reference, posterior)
        checks = Checks(self.setting(reference and completed(reference)))
        for name, posterior in given.items():
            judge(name, posterior)
        for name in (name for name in untimed if name != REFERENCE):
            if helper.is_at_work_on(name):
                _ = checks.of_run  # rather than wait
            admit(name, fitted(name))
        skipped, left = dict(self.unsuited), self.budget
        for name in self.timed:
            # Half of what is left, so that one slow method cannot starve the rest.
            began, allowed = time.monotonic(), left if name == self.timed[-1] else left / 2
            try:
                with deadline.within(allowed):
                    fit = fitted(name)
            except (deadline.OutOfTimeError, InputError) as error:
                fit, skipped[name] = None, str(error) or OUT_OF_TIME
                bars.notice(f"{name} is left out. {skipped[name]}")
            left -= time.monotonic() - began
            if fit:
                admit(name, fit)
        posteriors |= {REFERENCE: checks.setting.reference} if checks.setting.reference else {}
        posteriors = {
            name: posteriors[name] for name in (*given, *self.plans) if name in posteriors
        }
        summary = summarise(posteriors, train, checks, entries, skipped)
        summary["data"] |= {"split": self.split, "notes": [*self.notes]}
        return Result({**summary, "run": self.identity}, posteriors, train, self.test, self.probes)


def _told(fit: Posterior, name: str) -> Posterior:
    bars.notice(f"{name} ({fit.record.seconds:.0f} s): {fit.record.status}")
    return fit
