"""What was fitted elsewhere, made ready to be judged against a reference."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.adapters.arrays import read_noise, tabulate, with_noise
from ppl_compare.adapters.modules import Points, Trained, open_module
from ppl_compare.data.dataset import Dataset, require_dataset
from ppl_compare.errors import InputError, require_flag
from ppl_compare.methods.sites import of_sites, sites_in
from ppl_compare.model.likelihoods.registry import DEFAULTS
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import REFERENCE, Record
from ppl_compare.posterior.tabulated import row_keys
from ppl_compare.store.keys import digest


def distinct_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(list(parts))
    return rows[list({key: index for index, key in enumerate(row_keys(rows))}.values())]


def takes_one_argument(function: Any) -> bool:
    with suppress(TypeError):
        return bool(inspect.signature(function).bind(None))
    return False


def require_callable_on_a_table(fitted: Any) -> None:
    if inspect.isfunction(fitted) and not takes_one_argument(fitted):
        raise InputError(
            "A function to judge takes one data frame; for a fit(joint, seed), use "
            "register_method and give its name."
        )


def is_module(fitted: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(fitted).__mro__)


def require_rows_of(reference: Posterior, rows: Dataset) -> None:
    require_dataset("trained_on", rows)
    if not reference.was_fitted_to(reference.encoding.align(rows)):
        raise InputError(
            f"It was trained on {len(rows):,} rows that are not the result's; compare on those, "
            "with test_fraction=0 or with other rows as test."
        )


def as_posterior(
    fitted: Any,
    name: str,
    reference: Posterior,
    train: Dataset,
    points: Points,
    noise_sd: Any = None,
    finite: bool = False,
) -> Posterior:
    """A posterior, named sites, a module, a function of a table, or its draws at `points()`."""
    require_callable_on_a_table(fitted)
    record = Record(name, reference.record.seed, True, "Fitted elsewhere, and taken as it is.", {})
    if isinstance(fitted, Posterior):
        require_same_problem(fitted, reference, train)
        posterior = replace(fitted, record=replace(fitted.record, method=name))
    elif (sites := sites_in(fitted)) is not None:
        posterior = of_sites(sites, reference, train, record)
    elif is_module(fitted):
        posterior = _of_module(fitted, reference, train, record, points)
    else:
        x = distinct_rows(points())
        f, noise_sd = (
            each(train.schema.frame(x)) if callable(each) else each for each in (fitted, noise_sd)
        )
        posterior, noise_sd = tabulate(f, noise_sd, x, reference, train, record), None
    if noise_sd is not None:
        posterior = with_noise(posterior, read_noise(noise_sd, (*posterior.shape, 1), posterior))
    if not isinstance(fitted, Posterior):
        posterior = _with_parameters_of(reference, posterior)
    finite = require_flag("finite", finite) or posterior.record.finite
    return keyed(replace(posterior, record=replace(posterior.record, finite=finite), train=train))


def keyed(posterior: Posterior) -> Posterior:
    """With a hash of its contents for a key, since no fit of ours made it."""
    record, network = posterior.record, posterior.model.network
    arrays = [v.to_numpy() for part in posterior.to_arrays().values() for v in part.values()]
    key = digest(record.method, arrays, *filter(None, [record.finite, network]))
    return replace(posterior, record=replace(record, key=key))


def _with_parameters_of(reference: Posterior, posterior: Posterior) -> Posterior:
    """Draws of f say nothing of the likelihood's own parameters, so they take the medians."""
    likelihood, record = posterior.likelihood, posterior.record
    medians = {
        name: np.median(values, axis=(0, 1))
        for name, values in reference.likelihood_parameters().items()
        if name in (*likelihood.priors, *likelihood.fixed) and name not in posterior.draws
    }
    if NOISE in medians:
        whose = "the reference" if reference.method == REFERENCE else reference.method
        record = replace(record, status=f"{record.status} Its noise is {whose}'s.")
    return replace(posterior.with_parameters(medians), record=record)


def require_same_problem(fitted: Posterior, reference: Posterior, train: Dataset) -> None:
    def columns(each: Posterior) -> tuple:
        return each.encoding.schema, each.encoding.outputs, each.encoding.task

    if columns(fitted) != columns(reference):
        raise InputError(
            "That posterior has other columns or classes than the rest; fit it to result.train."
        )
    if not fitted.was_fitted_to(train):
        raise InputError("That posterior saw other rows than the rest; fit it to result.train.")


def _of_module(
    net: Any, reference: Posterior, train: Dataset, record: Record, points: Points
) -> Posterior:
    """The module sees the inputs, and gives f, in the user's own units."""
    model, likelihood = reference.model, reference.likelihood
    module = open_module(
        net, train, (model.network or {}).get("input_shape"), reference.encoding.image
    )
    stated = {"kind": likelihood.kind, **model.likelihood.settings}
    first, *others = module.outputs.usual
    has_scale = others or module.outputs.parts[first.path].shape[-1] == 2 * likelihood.outputs
    if has_scale and likelihood.kind == DEFAULTS["regression"]:
        stated = {"kind": "heteroscedastic"}
    sets = sorted(points(), key=len, reverse=True)  # the test rows before any sample of them
    return Trained.of(module, train, stated).posterior(record, sum(map(len, sets)), lambda: sets)
