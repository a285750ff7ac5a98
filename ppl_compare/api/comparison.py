"""One model, one data set, every method, and a verdict for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ppl_compare import progress as bars
from ppl_compare.api.result import Result
from ppl_compare.api.summary import summarise
from ppl_compare.checks.base import Setting
from ppl_compare.checks.registry import Checks
from ppl_compare.data.dataset import Dataset, require_dataset, split
from ppl_compare.data.probes import Probes, make_probes, read_probes
from ppl_compare.data.problem import Problem
from ppl_compare.data.targets import likelihood_of
from ppl_compare.errors import InputError, require_count, require_positive, unknown
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registry import METHODS, known_methods
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.store.cache import Cache
from ppl_compare.store.keys import digest, key_of

DEFAULT_METHODS = ("dropout", "meanfield", "hmc")


@default_errstate
def compare(
    model: Model,
    data: Dataset,
    *,
    test: Dataset | None = None,
    test_fraction: float = 0.1,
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
        probes: inputs at which to compare functions, in place of the usual regions: one table,
            or a mapping from a region's name to its table.
        methods: some of "dropout", "meanfield", "hmc", "mixture", "gp" and any that are registered.
            Without "hmc" there are scores but no verdicts.
        tolerance: the largest distance, in sds of the reference, that counts as faithful.
        budget: the seconds that HMC may take.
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
        probes=probes,
        methods=methods,
        tolerance=tolerance,
        budget=budget,
        seed=seed,
        options=options or {},
        device=device,
    )
    with bars.shown(progress):
        return comparison.run(Cache())


@dataclass(frozen=True)
class Comparison:
    """A comparison whose inputs have all been checked, and on which nothing has been spent."""

    problem: Problem
    test: Dataset | None
    probes: Probes
    test_points: Any  # the inputs at which the predictive verdict is taken, if there are any
    plans: Mapping[str, Plan]
    tolerance: float
    seed: int
    split: str  # "given" where the user gave the test rows, and otherwise "random"

    @classmethod
    def prepare(
        cls,
        model: Model,
        data: Dataset,
        *,
        test: Dataset | None,
        test_fraction: float = 0.1,
        probes: Any = None,
        methods: Sequence[str],
        tolerance: float = TOLERANCE,
        budget: float = 600,
        seed: int,
        options: Mapping[str, Mapping[str, Any]],
        device: str = "cpu",
    ) -> "Comparison":
        seed, tolerance = require_count("seed", seed, 0), require_positive("tolerance", tolerance)
        budget = require_positive("budget", budget, " of seconds")
        names = method_names(methods)
        check_option_tables(options, names)
        by_class = likelihood_of(model, data).takes_labels and len(data.targets) == 1
        kind = "random" if test is None else "given"
        if test is None:
            data, test = split(data, test_fraction, seed, by_class=by_class)
        else:
            require_dataset("test", test)
        problem = Problem.pose(model, data)
        test = None if test is None else problem.encoding.align(test)
        usual = make_probes(problem.encoding, data.x, None if test is None else test.x, seed)
        regions = usual if probes is None else read_probes(problem.encoding, probes)
        # The reference is certified wherever a verdict leans on it.
        diagnosed = dict(regions)
        if probes is not None and "test" in usual:
            diagnosed["held-out"] = usual["test"]
        shared = {REFERENCE: {"budget": budget, "probes": diagnosed, "tolerance": tolerance}}
        plans = {
            name: Plan.of(
                problem,
                name,
                seed,
                {"device": device, **shared.get(name, {}), **options.get(name, {})},
            )
            for name in names
        }
        return cls(problem, test, regions, usual.get("test"), plans, tolerance, seed, kind)

    @cached_property
    def identity(self) -> str:
        """Equal for two comparisons that differ at most in their budget."""
        rows = None if self.test is None else [self.test.x, self.test.y]
        keys = sorted(map(key_of, self.plans.values()))
        return digest(keys, rows, self.probes, self.tolerance)

    def setting(self, reference: Posterior | None) -> Setting:
        return Setting(
            reference, self.test, self.probes, self.test_points, self.tolerance, self.seed,
            self.problem.data,
        )  # fmt: skip

    def run(self, cache: Cache) -> Result:
        fits = {}
        # The reference goes first, so that a budget too small for it is reported at once.
        for name in sorted(self.plans, key=lambda name: name != REFERENCE):
            fits[name] = fit = cache.fit(self.plans[name])
            bars.notice(f"{name} ({fit.record.seconds:.0f} s): {fit.record.status}")
        posteriors = {name: fits[name] for name in self.plans}
        train = self.problem.data
        summary = summarise(posteriors, train, Checks(self.setting(fits.get(REFERENCE))))
        summary["data"]["split"] = self.split
        return Result({**summary, "run": self.identity}, posteriors, train, self.test, self.probes)


def method_names(methods: Sequence[str]) -> list[str]:
    names = method_labels(methods)
    for name in names:
        if name not in METHODS and name not in known_methods():
            raise unknown("method", name, known_methods())
    return names


def method_labels(methods: Sequence[str]) -> list[str]:
    """Each label once, from a list or from text with commas between."""
    labels = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else methods
    if not (labels := list(dict.fromkeys(labels))):
        raise InputError(f"No method is named; use some of: {', '.join(METHODS)}.")
    return labels


def check_option_tables(options: Mapping[str, Any], labels: Sequence[str]) -> None:
    for label, given in options.items():
        if label not in labels:
            raise unknown("method in options", label, labels)
        if not isinstance(given, Mapping):
            raise InputError(f"options[{label!r}] must be a dict of that method's options.")
        if label == REFERENCE and "tolerance" in given:
            raise InputError(f"{label} takes the run's tolerance; leave it out of the options.")
