"""A check of accuracy against HMC, for your own test suite."""

from pathlib import Path
from typing import Any

from ppl_compare.adapters.external import as_posterior, require_callable_on_a_table
from ppl_compare.api.comparison import Comparison
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.download import cache_folder
from ppl_compare.errors import InputError
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.floor import TOLERANCE
from ppl_compare.posterior.record import REFERENCE
from ppl_compare.report.summary import Entry
from ppl_compare.store.cache import Cache

__all__ = ["assert_faithful"]


@default_errstate
def assert_faithful(
    model: Model,
    data: Dataset,
    method: Any = "dropout",
    *,
    predictive: bool = False,
    tolerance: float = TOLERANCE,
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

    Args:
        model, data, tolerance, probes, budget, seed: as for `compare`.
        method: a method's name, which is fitted with `options`; or something already fitted to all
            of `data`, as `Result.judge` takes it, with its `noise_sd` and `finite`.
        predictive: judge the predictions at the test rows rather than the function.
        test: those rows. For a method's name they are otherwise a tenth of `data`.
        cache: the folder that keeps the HMC reference; by default, one in the user's cache.
    """
    __tracebackhide__ = True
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
        tolerance=tolerance,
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
    found, prefix = judging.entry(posterior, only_fidelity=True), "predictive_" * predictive
    if (word := found[f"{prefix}verdict"]) != "faithful":
        subject = method if named else "The method"
        doubts = [
            fit.record.status for fit in (judging.hmc, posterior) if fit and not fit.converged
        ]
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
