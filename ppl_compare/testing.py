"""A check of accuracy against HMC, for your own test suite."""

from os import PathLike
from pathlib import Path
from typing import Any

from ppl_compare.adapters.external import (
    as_posterior,
    is_module,
    require_callable_on_a_table,
    takes_one_argument,
)
from ppl_compare.api.comparison import Comparison
from ppl_compare.api.reference import Reference
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.download import cache_folder
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError
from ppl_compare.methods.plan import Plan
from ppl_compare.methods.registered import RegisteredMethod, name_of, second_parameter
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.summary import Entry
from ppl_compare.store.cache import Cache

__all__ = ["assert_faithful"]


@default_errstate
def assert_faithful(
    model: Model | Reference | str | Path,
    data: Any = None,
    method: Any = None,
    *,
    predictive: bool = False,
    tolerance: float | None = None,
    test: Dataset | None = None,
    probes: Any = None,
    noise_sd: Any = None,
    finite: bool = False,
    budget: float = 600,
    seed: int = 0,
    cache: str | Path | None = None,
    **options: Any,
) -> None:
    """Raise AssertionError unless the verdict on `method` is faithful.

    >>> assert_faithful("diabetes/linear", my_method)

    Args:
        model, data, tolerance, probes, budget, seed: as for `compare`. In place of both the model
            and the data, give a `Reference`, or its name or path. Nothing is then sampled, and
            the method may also be a function as for `register_method`. The tolerance is by
            default that reference's.
        method: a method's name, which is fitted with `options`; or something already fitted to all
            of `data`, as `Result.judge` takes it, with its `noise_sd` and `finite`.
        predictive: judge the predictions at the test rows rather than the function.
        test: those rows. For a method's name they are otherwise a tenth of `data`.
        cache: the folder that keeps the HMC reference; by default, one in the user's cache.
    """
    __tracebackhide__ = True
    if isinstance(model, Reference | str | PathLike):
        if test is not None or probes is not None or (data is not None and method is not None):
            raise InputError("A stored reference has its own rows and points; give only a method.")
        stored = model if isinstance(model, Reference) else Reference.load(model)
        stored = stored if tolerance is None else stored.with_tolerance(tolerance)
        fitted = _fitted(method := data if method is None else method, stored, seed, options)
        found = stored.judge(fitted, noise_sd=noise_sd, finite=finite, trained_on=stored.train)
        doubts = [stored.graded.status] * (stored.grade != "certified")
        return _require_faithful(method, found, predictive, doubts)
    method = "dropout" if method is None else method
    require_callable_on_a_table(method)
    named = isinstance(method, str)
    if not named and (options or (predictive and test is None)):
        raise InputError(
            f"What is already fitted takes no option {next(iter(options))!r}; leave it out."
            if options
            else "A predictive check needs rows that the fit has not seen; give test."
        )
    if named and (method == REFERENCE or noise_sd is not None or finite):
        raise InputError(
            "Name a method other than hmc, and no noise_sd or finite: those are its own to state."
        )
    comparison = Comparison.prepare(
        model,
        data,
        test=test,
        test_fraction=0.1 if named else 0,
        probes=probes,
        methods=[REFERENCE, *[method] * named],
        tolerance=TOLERANCE if tolerance is None else tolerance,
        budget=budget,
        seed=seed,
        options={method: options} if named else {},
    )
    store = Cache(Path(cache) if cache else cache_folder() / "references")
    reference = store.fit(comparison.plans[REFERENCE])
    judging = comparison.judging(reference, store)
    if named:
        posterior = Cache().fit(comparison.plans[method])
    else:
        points = [judging.points.x].copy
        posterior = as_posterior(method, "yours", reference, data, points, noise_sd, finite)
    judging.is_refuted_by(posterior)
    doubts = [judging.hmc.record.status] if judging.hmc and not judging.hmc.converged else []
    return _require_faithful(method, judging.entry(posterior, True), predictive, doubts)


def _fitted(method: Any, reference: Reference, seed: int, options: dict[str, Any]) -> Any:
    """A name, or a function that takes more than a table, is fitted to the reference's rows."""
    problem = Problem.pose(reference.model, reference.train)
    if method is None or isinstance(method, str):
        return Plan.of(problem, method or "dropout", seed, options).run()
    is_function = callable(method) and not is_module(method)
    if is_function and (
        second_parameter(method) in ("prior", "seed") or not takes_one_argument(method)
    ):
        own = RegisteredMethod(name_of(method), method)
        return own.fit(problem, seed, own.options(**options))
    if options:
        raise InputError(f"What is already fitted takes no option {min(options)!r}; leave it out.")
    return method


def _require_faithful(method: Any, found: Entry, predictive: bool, doubts: list[str]) -> None:
    __tracebackhide__ = True
    prefix = "predictive_" * predictive
    if (word := found[f"{prefix}verdict"]) != "faithful":
        subject = method if isinstance(method, str) else "The method"
        doubts = doubts + [found["status"]] * (not found["converged"])
        lines = [f"{subject} is {word}. {found[f'{prefix}reason']}", *doubts, *_regions(found)]
        raise AssertionError("\n".join(lines))


def _regions(found: Entry) -> list[str]:
    return [
        f"  {name}: distance {found['distance'][name]:.2f} ({low:.2f} to {high:.2f}), floor "
        f"{found['floor'][name]:.2f}, {found['sd_ratio'][name]:.2f} times HMC's sd, mean "
        f"{found['mean_shift'][name]:.2f} sds off, {found['mass_covered'][name]:.0%} of HMC's "
        f"draws covered, joint distance {found['joint_distance'][name]:.2f}"
        for name, (low, high) in found["distance_interval"].items()
    ]
