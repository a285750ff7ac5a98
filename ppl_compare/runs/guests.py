"""What was fitted elsewhere, made ready to be judged against a reference."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.posterior.posterior import Posterior, Record
from ppl_compare.posterior.tabulated import TabulatedPosterior, row_keys
from ppl_compare.runs.cache import digest


def distinct_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(list(parts))
    return rows[list({key: index for index, key in enumerate(row_keys(rows))}.values())]


def require_callable_on_a_table(guest: Any) -> None:
    if inspect.isfunction(guest):
        try:
            inspect.signature(guest).bind(None)
        except TypeError:
            raise InputError(
                "A function to judge takes one data frame; for a fit(joint, seed), use "
                "register_method and give its name."
            ) from None


def is_module(guest: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(guest).__mro__)


def require_rows_of(reference: Posterior, rows: Dataset) -> None:
    if not isinstance(rows, Dataset):
        raise InputError(f"trained_on must be a Dataset(x, y), not a {type(rows).__name__}.")
    if not reference.was_fitted_to(reference.encoding.align(rows)):
        raise InputError(
            f"It was trained on {len(rows):,} rows that are not HMC's; fit HMC to those, with "
            "test_fraction=0 or with other rows as test."
        )


def admit(
    guest: Any,
    name: str,
    reference: Posterior,
    train: Dataset,
    points: Callable[[], np.ndarray],
    noise_sd: Any,
) -> Posterior:
    """A posterior, a torch module, a function of a data frame, or its draws at `points()`."""
    require_callable_on_a_table(guest)
    record = Record(name, reference.record.seed, True, "Fitted elsewhere, and taken as it is.", {})
    if isinstance(guest, Posterior):
        _require_same_columns(guest, reference)
        if not guest.was_fitted_to(train):
            raise InputError("That posterior saw other rows than HMC; fit it to result.train.")
        posterior = replace(guest, record=replace(guest.record, method=name))
    elif is_module(guest):
        from ppl_compare.methods.torch_import import posterior_of

        posterior = posterior_of(guest, reference, train, record)
    else:
        x = points()
        f = guest(train.schema.frame(x)) if callable(guest) else guest
        posterior = TabulatedPosterior.of(f, x, reference, record)
    if noise_sd is not None or not (isinstance(guest, Posterior) or reference.network.categorical):
        posterior = _with_noise(posterior, reference, noise_sd)
    key = digest(name, list(posterior.draws.values()))
    return replace(posterior, record=replace(posterior.record, key=key), train=train)


def _with_noise(posterior: Posterior, reference: Posterior, noise_sd: Any) -> Posterior:
    if reference.network.categorical:
        raise InputError("Classes have no noise; leave noise_sd out.")
    record, shape = posterior.record, (*posterior.shape, posterior.network.outputs)
    if noise_sd is None:
        noise_sd = np.median(reference.noise(), axis=(0, 1))
        record = replace(record, status=f"{record.status} Its noise is the reference's.")
    noise = as_array(noise_sd, "The values of noise_sd")
    if noise.dtype.kind not in "iuf" or not ((noise > 0) & (noise < np.inf)).all():
        raise InputError("noise_sd must hold positive numbers, in the target's own units.")
    chains, draws, outputs = shape
    leads = ((chains * draws,), (chains, draws))
    if noise.size == 1 or noise.shape in ((outputs,), (1, outputs)):
        noise = noise.ravel()
    elif noise.shape in [lead + last for lead in leads for last in ((), (1,), (outputs,))]:
        noise = noise.reshape(chains, draws, -1)
    else:
        raise InputError(
            f"noise_sd has shape {noise.shape}; give one number, one for each output, one for each "
            f"draw, or the shape ({chains * draws}, {outputs})."
        )
    noise = np.broadcast_to(noise, shape) / posterior.encoding.y_sd
    return replace(posterior.with_noise(noise), record=record)


def _require_same_columns(guest: Posterior, reference: Posterior) -> None:
    def columns(each: Posterior) -> tuple:
        return each.encoding.schema, each.encoding.outputs, each.network.categorical

    if columns(guest) != columns(reference):
        raise InputError(
            "That posterior has other columns or classes than HMC; fit it to result.train."
        )
