"""Draws of f from another library. Any that could be misread are refused."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from ppl_compare.adapters import axes
from ppl_compare.data.dataset import Dataset, spaced
from ppl_compare.data.problem import bind
from ppl_compare.data.tables.table import numbers
from ppl_compare.errors import InputError, listed
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.posterior.tabulated import TabulatedPosterior
from ppl_compare.reference.certificate import mixing_fault

COMPARED = 200  # points, at which a misreading is looked for
# Errors are in units of the variation of the fit that is at hand. Another reading is the likelier
# if its error is under the first of these, and that of the given one is so many times as much.
CLOSE, CLOSER = 0.5, 3


def tabulate(
    given: Any, noise_sd: Any, x: np.ndarray, like: Posterior, train: Dataset, record: Record
) -> Posterior:
    """Draws at the points `x`, for the same problem as `like`."""
    likelihood, outputs, named = like.likelihood, like.encoding.outputs, False
    if axes.is_labelled(given):
        chained = "chain" in map(axes.role_of, given.dims)
        given = axes.labelled(given, len(x), outputs, "The draws")
        values, named = _labelled(given, len(x), like), "output" in given.coords
    else:
        values = _plain(numbers(given, "The draws"), len(x), like)
        values, chained = values.reshape(-1, *values.shape[-3:]), values.ndim == 4
    noise = None if noise_sd is None else read_noise(noise_sd, values.shape[:3], like)
    means_only = values.shape[-1] == likelihood.outputs < likelihood.functions
    if means_only and noise is None:
        raise InputError(
            f"A {likelihood.kind} likelihood has a noise at each point; give it as noise_sd."
        )
    f = values if means_only else np.array(likelihood.read_draws(values))
    _refuse_a_misreading(f, named, x, like, train)
    if noise is None or not (means_only or noise.shape[2] > 1):
        found = _checked(TabulatedPosterior.of(f, x, like, record), chained)
        return found if noise is None else with_noise(found, noise)
    if f.shape[-1] > likelihood.outputs:
        raise InputError("The draws hold a noise already; leave noise_sd out.")
    f = np.concatenate([f, np.log(np.broadcast_to(noise, f.shape))], axis=-1)
    like = like if means_only else _heteroscedastic(like)
    return _checked(TabulatedPosterior.of(f, x, like, record), chained)


def _checked(found: Posterior, chained: bool) -> Posterior:
    if not (fault := chained and mixing_fault(found.likelihood.judged(found.draws["f"]), "f")):
        return found
    status = f"{found.record.status} {fault}"
    return replace(found, record=replace(found.record, converged=False, status=status))


def read_noise(given: Any, shape: tuple[int, ...], like: Posterior) -> np.ndarray:
    """It broadcasts to `shape`, which is (chain, draw, point), and an axis of outputs."""
    outputs, what = like.encoding.outputs, "The values of noise_sd"
    sizes, noise = dict(zip(axes.AXES, (*shape, len(outputs)), strict=True)), None
    if not axes.is_labelled(given):
        noise = axes.broadcast(numbers(given, what), sizes)
    else:
        found = axes.in_order(axes.labelled(given, shape[2], outputs, what), outputs, what)
        if all(own in (1, size) for own, size in zip(found.shape, sizes.values(), strict=True)):
            noise = found
    if noise is None:
        stated = ", ".join(f"{axis} {size}" for axis, size in sizes.items() if size > 1)
        raise InputError(
            f"noise_sd has shape {tuple(np.shape(given))}, which does not show what its axes are. "
            f"Give one number, or some of the axes ({stated}) in that order; or "
            f"{axes.how_to_label(outputs)}."
        )
    if not (noise > 0).all():
        raise InputError("noise_sd must hold positive numbers, in the target's own units.")
    return noise


def with_noise(posterior: Posterior, noise: np.ndarray) -> Posterior:
    """`noise` is as from `read_noise`, and the same at every point."""
    likelihood = posterior.likelihood
    if likelihood.functions > likelihood.outputs:
        raise InputError("It gives a noise for each input already; leave noise_sd out.")
    if not likelihood.has_noise:
        raise InputError(f"A {likelihood.kind} likelihood has no noise; leave noise_sd out.")
    return posterior.with_parameters({NOISE: noise[:, :, 0]})


def _heteroscedastic(like: Posterior) -> Posterior:
    if like.encoding.kind or like.encoding.labels:
        raise InputError(
            f"A noise for each point is Gaussian, and the likelihood is {like.likelihood.kind}; "
            "change one."
        )
    encoding = replace(like.encoding, kind="heteroscedastic")
    model = replace(like.model, likelihood="heteroscedastic")  # type: ignore[arg-type]
    return replace(like, bound=bind(model, encoding), encoding=encoding)


def _labelled(found: xr.DataArray, points: int, like: Posterior) -> np.ndarray:
    outputs, widths = like.encoding.outputs, like.likelihood.given_widths
    if found.sizes["point"] != points or found.sizes["output"] not in widths or not found.size:
        raise InputError(
            f"The draws have the dims {dict(found.sizes)}; give {points} points, those of "
            f"result.points, and {' or '.join(map(str, widths))} outputs."
        )
    if found.sizes["output"] == len(outputs):
        return axes.in_order(found, outputs, "The draws")
    # A single logit is that of the second class, unless it is named after the first.
    return found.to_numpy() * (-1 if found["output"].to_numpy().tolist() == [outputs[0]] else 1)


def _plain(f: np.ndarray, points: int, like: Posterior) -> np.ndarray:
    shape, outputs, widths = f.shape, like.encoding.outputs, like.likelihood.given_widths
    if 1 in widths and shape[-1:] == (points,) and shape[-2:] != (points, len(outputs)):
        f = f[..., None]
    if f.ndim not in (3, 4) or f.shape[-2] != points or f.shape[-1] not in widths or not f.size:
        raise InputError(
            f"The draws have shape {shape}; give (draws, {points}"
            f"{f', {len(outputs)}' * (len(outputs) > 1)}), with a column for each of the {points} "
            f"points, or {axes.how_to_label(outputs)}."
        )
    sizes = [size for size in f.shape[-3:] if size > 1]
    if len({*sizes}) < len(sizes) or (f.ndim == 4 and len(f) >= max(f.shape[1], 2)):
        raise InputError(
            f"The shape {shape} does not show which axis of the draws is which; "
            f"{axes.how_to_label(outputs)}."
        )
    return f


def _refuse_a_misreading(
    f: np.ndarray, named: bool, x: np.ndarray, like: Posterior, train: Dataset
) -> None:
    """Where other units, or another order of the outputs, would match `like` far better."""
    likelihood, outputs = like.likelihood, like.encoding.outputs
    known = range(len(x)) if like.knows(x) else [i for i in range(len(x)) if like.knows(x[[i]])]
    some = np.array(known)[spaced(len(known), COMPARED)]
    drawn = np.concatenate(like.at(x[some]))[..., : len(outputs)]
    ours = f[:, :, some, : len(outputs)].mean(axis=(0, 1), dtype=float)
    drawn, ours = likelihood.identified(drawn), likelihood.identified(ours)
    sure = np.argsort(drawn.std(axis=0).sum(axis=1), kind="stable")[: len(some) // 2 + 1]
    ours, theirs = ours[sure], drawn.mean(axis=0)[sure]

    def errors(values: np.ndarray, against: np.ndarray = theirs) -> np.ndarray:
        return np.sqrt(np.square(values - against).mean(axis=-2)) / against.std(axis=0).clip(1e-30)

    def is_likelier(other: np.ndarray, which: Any = slice(None)) -> bool:
        return bool(other.max() < CLOSE and errors(ours)[which].max() > CLOSER * CLOSE)

    units = likelihood.standard_units(like.encoding.observed(train.y))
    if units and is_likelier(errors(ours * units.sd + units.mean)):
        sd, mean = (listed(f"{each:.6g}" for each in part) for part in (units.sd, units.mean))
        raise InputError(
            "The draws seem to be in standardised units; give them in the target's own, as "
            f"draws × sd + mean (the training rows have sd {sd} and mean {mean})."
        )
    means = like.predictive_at(x[some[sure]]).means.mean(axis=0)
    if not like.encoding.labels and is_likelier(errors(ours, means)):
        raise InputError(
            f"The draws seem to be means of the target, but under a {likelihood.kind} "
            "likelihood f is on the log scale; give their logarithms."
        )
    if not named and len(outputs) > 1:
        cost = np.array([errors(column[:, None]) for column in ours.T])
        _, order = linear_sum_assignment(cost)
        moved = np.flatnonzero(order != np.arange(len(order)))
        if len(moved) and is_likelier(cost[moved, order[moved]], moved):
            raise InputError(
                f"The draws' outputs seem to be in the order {listed(outputs[i] for i in order)}, "
                f"and not {listed(outputs)}; reorder the array, or {axes.how_to_label(outputs)}."
            )
