"""What a model's likelihood makes of a data set's targets."""

import numpy as np

from ppl_compare.data.dataset import Dataset, are_two_classes, require_dataset
from ppl_compare.data.screening import is_constant
from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.base import Likelihood, Units
from ppl_compare.model.likelihoods.categorical import MAX_CLASSES
from ppl_compare.model.likelihoods.registry import DEFAULTS, LIKELIHOODS
from ppl_compare.model.spec import Model

Label = str | int | float | bool
MULTI_LABEL = 'for a yes or no each, --likelihood bernoulli, or Model(likelihood="bernoulli")'


def likelihood_of(model: Model, data: Dataset) -> type[Likelihood]:
    """The one that the model states, or that the targets suggest."""
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, such as Model.load('mlp-50'), not {model!r}.")
    require_dataset("data", data)
    if stated := model.likelihood.stated:
        if data.task and LIKELIHOODS[stated].takes_labels != data.categorical:
            raise InputError(
                f"The task is {data.task}, but the model's likelihood is {stated}; change one."
            )
        return LIKELIHOODS[stated]
    if not data.task and len(data.targets) > 1 and {*data.y[data.y == data.y]} == {0, 1}:
        raise InputError(
            f"The {len(data.targets)} targets hold only 0 and 1. For classes, give one column of "
            f"labels; {MULTI_LABEL}; to regress on them, --task regression, or "
            'task="regression".'
        )
    return LIKELIHOODS[DEFAULTS["classification" if data.categorical else "regression"]]


def has_classes(data: Dataset, likelihood: type[Likelihood]) -> bool:
    """Whether each row is of one class."""
    return likelihood.takes_labels and len(data.targets) == 1


def classes_of(
    data: Dataset, likelihood: type[Likelihood], count: int | None = None
) -> tuple[Label, ...] | None:
    """The labels of a single target, if the likelihood takes them. The model may `count` them."""
    if len(data.targets) > 1 and likelihood.one_hot:
        raise InputError(
            f"Classification takes one target column of labels; give only one, or {MULTI_LABEL}."
        )
    if not has_classes(data, likelihood):
        return None
    levels, name = np.unique(data.y), data.targets[0]
    if not likelihood.one_hot and levels.dtype.kind in "iuf" and not are_two_classes(data.y):
        require_suitable(data, likelihood)
        return (0, 1)
    if levels.dtype.kind == "f" and (levels == np.round(levels)).all():
        levels = levels.astype(int)
    if count:
        if others := [label for label in levels.tolist() if label not in range(count)]:
            raise InputError(
                f"The target {name!r} has the label {others[-1]!r}, but the {count:,} classes are "
                f"0 to {count - 1}; label each row by the position of its class's output, from 0."
            )
        return tuple(range(count))
    if len(levels) < 2:
        raise InputError(
            f"The target {name!r} has the single class {levels[0].item()!r} in the training rows; "
            "give rows of at least two classes."
        )
    if len(levels) > MAX_CLASSES or (len(data) > 20 and len(levels) > len(data) / 2):
        raise InputError(
            f"The target {name!r} has {len(levels)} classes in {len(data)} rows, which looks like "
            "numbers or identifiers; choose another target, or make it numeric and Gaussian."
        )
    if len(levels) > 2 and not likelihood.one_hot:
        raise InputError(
            f"The target {name!r} has {len(levels)} classes, and a {likelihood.kind} likelihood "
            "takes two; use categorical."
        )
    return tuple(levels.tolist())


def require_suitable(data: Dataset, likelihood: type[Likelihood]) -> None:
    """Refuse, by its row, a number that the likelihood cannot give."""
    if data.y.dtype.kind not in "biuf":
        raise InputError(
            f"The target {data.targets[0]!r} holds text such as {str(data.y[0, 0])!r}, which a "
            f'{likelihood.kind} likelihood cannot fit; give numbers, or use kind = "categorical" '
            "and no noise_sd."
        )
    y = data.y.astype(float)
    if len(bad := np.argwhere(~likelihood.suits(y) & ~np.isnan(y))):
        row, target = bad[data.places[bad[:, 0]].argmin()]
        raise InputError(
            f"{y[row, target]:.12g} in {data.place(row, data.targets[target])} does not suit a "
            f"{likelihood.kind} likelihood, which takes {likelihood.takes}; mend it, or choose "
            "another likelihood."
        )


def require_every_target(data: Dataset) -> None:
    if len(empty := np.flatnonzero((data.y != data.y).all(axis=0))):
        raise InputError(
            f"The target {data.targets[empty[0]]!r} is blank in all {len(data):,} training rows; "
            "give it some values, or leave it out."
        )


def standard_units(data: Dataset, likelihood: type[Likelihood]) -> Units | None:
    if likelihood.takes_labels:
        return None
    for name, column in zip(data.targets, data.y.astype(float).T, strict=True):
        if is_constant(known := column[~np.isnan(column)]):
            raise InputError(
                f"The target {name!r} is constant over its {len(known)} training rows, so it "
                "cannot be standardised; choose another, or set standardize = false."
            )
    return likelihood.standard_units(data.y.astype(float))
