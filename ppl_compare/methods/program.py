"""The model as a probabilistic program, written once for Pyro and NumPyro.

Its inputs, f and y are in the user's units. Its latent sites are those of `Posterior.weights`.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.data.tables.table import as_array
from ppl_compare.errors import InputError
from ppl_compare.model.likelihoods.spec import NOISE
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.networks.base import Parameter

MOST_OFFSET = 1e4  # of a target's mean, in its sds: single precision then resolves 0.001 sd


@dataclass(frozen=True)
class Language:
    sample: Callable[..., Array]
    plate: Callable[..., Any]
    deterministic: Callable[[str, Array], Array]
    dist: Any
    xp: Namespace
    is_traced: Callable[[Any], bool]  # whether a compiler hides the values of an argument

    @classmethod
    def pyro(cls) -> "Language":
        import pyro
        import torch

        from ppl_compare.model.torch_namespace import TORCH

        return cls(
            pyro.sample,
            pyro.plate,
            lambda name, value: pyro.deterministic(name, value, event_dim=1),
            pyro.distributions,
            TORCH,
            lambda value: torch.is_tensor(value) and torch.jit.is_tracing(),
        )

    @classmethod
    def numpyro(cls) -> "Language":
        import jax
        import numpyro

        from ppl_compare.model.jax_namespace import JAX

        return cls(
            numpyro.sample,
            numpyro.plate,
            numpyro.deterministic,
            numpyro.distributions,
            JAX,
            lambda value: isinstance(value, jax.core.Tracer),
        )

    def site(self, name: str, distribution: Any, shape: tuple[int, ...]) -> Array:
        value = self.sample(name, distribution.to_event(len(shape)))
        # Vectorised particles leave an axis for the plate, which the network adds for itself.
        lead = tuple(value.shape[: value.ndim - len(shape)])
        return value.reshape(lead[:-1] + shape) if lead[-1:] == (1,) else value


def model(ppl: Language, problem: Problem, x: Any, y: Any) -> Array:
    likelihood, encoding, xp = problem.likelihood, problem.encoding, ppl.xp
    if np.max(np.abs(encoding.y_mean) / encoding.y_sd) > MOST_OFFSET:
        raise InputError(
            f"A target's mean is over {MOST_OFFSET:,.0f} times its sd, which single precision "
            "cannot resolve; subtract a round number from it."
        )
    y = problem.data.y if x is None and y is None else y
    inputs = xp.asarray(problem.x) if x is None else _inputs(ppl, problem, x)
    values = _weights(ppl, problem, lambda row: (np.zeros(row.shape), np.ones(row.shape)))
    for name, prior in likelihood.priors.items():
        arguments = (xp.asarray([each] * likelihood.outputs) for each in asdict(prior).values())  # type: ignore[call-overload]
        stock = getattr(ppl.dist, type(prior).__name__)(*arguments)
        values[name] = ppl.site(name, stock, (likelihood.outputs,))
    mean, sd = map(xp.asarray, likelihood.f_units(encoding.units))
    f = mean + sd * problem.bound.f(xp, values, inputs)
    own = {n: likelihood.value(xp, values, n) for n in (*likelihood.priors, *likelihood.fixed)}
    if NOISE in own:
        own[NOISE] = own[NOISE] * xp.asarray(encoding.y_sd)
    observed = likelihood.distribution(ppl.dist, xp, f, own)
    y = None if y is None else _targets(ppl, problem, y, len(inputs))
    if y is not None and likelihood.targets > 1:  # some may be blank
        observed, y = observed.mask(y == y), xp.where(y == y, y, 1.0)
    observed = observed.to_event(len(likelihood.target_shape))
    with ppl.plate("row", len(inputs), dim=-1):
        ppl.deterministic("f", f[..., : likelihood.outputs])
        return ppl.sample("y", observed, obs=y)


def guide(ppl: Language, problem: Problem, mean: np.ndarray, sd: np.ndarray) -> dict[str, Array]:
    """Under which z is N(mean, diag sd²)."""
    likelihood, size = problem.likelihood, problem.network.size
    values = _weights(
        ppl, problem, lambda row: [each[row.span].reshape(row.shape) for each in (mean, sd)]
    )
    means, sds = (likelihood.split(ppl.xp.asarray(each[size:])) for each in (mean, sd))
    for name in likelihood.priors:
        logs = ppl.dist.LogNormal(means[name], sds[name])
        values[name] = ppl.site(name, logs, (likelihood.outputs,))
    return values


def _weights(
    ppl: Language, problem: Problem, moments: Callable[[Parameter], Any]
) -> dict[str, Array]:
    """`moments` gives the mean and the sd of a parameter's entries of z."""
    values: dict[str, Array] = {}
    for name, row in problem.network.parameters.items():
        mean, sd = map(ppl.xp.asarray, moments(row))
        unit = row.sd
        if row.scale:  # with the plate's axis put back
            scale = values[row.scale]
            unit = unit * scale[(..., *[None] * (len(row.shape) + bool(scale.ndim)))]
        family = ppl.dist.LogNormal if row.positive else ppl.dist.Normal
        values[name] = ppl.site(name, family(row.mean + unit * mean, unit * sd), row.shape)
    return values


def _inputs(ppl: Language, problem: Problem, x: Any) -> Array:
    encoding, xp = problem.encoding, ppl.xp
    if not ppl.is_traced(x):
        return xp.asarray(encoding.encode_x(encoding.columns(x)))
    if any(level >= 0 for level in encoding.indicates):
        raise InputError("Categories cannot be read under jit; pass x as a data frame.")
    h = x.reshape(-1, len(encoding.features))[:, list(encoding.used)]
    h = xp.where(h == h, h, xp.asarray(encoding.fill))
    return xp.asarray((h - xp.asarray(encoding.x_mean)) / xp.asarray(encoding.x_sd))


def _targets(ppl: Language, problem: Problem, y: Any, rows: int) -> Array:
    encoding = problem.encoding
    shape = (rows, *problem.likelihood.target_shape)
    if len(y) != rows or np.prod(np.shape(y)) != np.prod(shape):
        raise InputError(f"y has the shape {tuple(np.shape(y))}; x calls for {shape}.")
    if not ppl.is_traced(y):
        y = np.asarray(y) if encoding.classes else as_array(y, "y")
        y = encoding.observed(y.reshape(rows, -1))
    elif encoding.classes not in (None, tuple(range(len(encoding.classes or ())))):
        raise InputError("Classes other than 0, 1, … cannot be read under jit; pass y as a list.")
    y = ppl.xp.asarray(y).reshape(shape)
    return y if problem.likelihood.target_shape else ppl.xp.whole(y)  # a class is an index
