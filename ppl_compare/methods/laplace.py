"""The linearised Laplace approximation (MacKay 1992; Immer et al. 2021), around `map`'s mode.

u has the precision I + Σ_rows Jᵀ Λ J, where J is f's Jacobian and Λ the likelihood's curvature.

A confident classifier's posterior is skewed: it falls steeply towards smaller logits, and slowly
towards larger ones. A Gaussian at the mode would put half its mass on the steep side, and so
misclassify. Its mean is therefore moved outwards, as far as raises the ELBO.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar

from ppl_compare.data.dataset import spaced
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count, unknown
from ppl_compare.methods import map as mode
from ppl_compare.methods.training.options import MOST_VALUES
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.linearised import LinearisedPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.seeds import generator

REVISION = 2
CURVATURES = ("full", "last-layer", "diagonal")  # the last is the last layer's
LONGEST_SIDE, MOST_HELD, MOST_WORK = 6_000, 5e7, 2e12  # of a matrix; values; multiplications
ROWS_TO_SKETCH = 10  # for each parameter, from which one random direction a row is enough
ELBO_VALUES, ELBO_DRAWS, MOST_STRETCH = 2_000_000, 100, 10


class Form(NamedTuple):
    names: list[str]  # of the parameters that vary
    size: int
    diagonal: bool
    sketched: bool  # each row's curvature is taken along one random direction


@dataclass(frozen=True)
class Options(mode.Options):
    curvature: str | None = None  # by default, the first that fits
    draws: int = 0  # 0: 4,000, or fewer where they would pass 200 MB

    def checked(self, problem: Problem) -> Self:
        if self.curvature not in (None, *CURVATURES):
            raise unknown("curvature", self.curvature, CURVATURES)
        forms = {name: form for name in CURVATURES if (form := form_of(problem, name))}
        if (name := self.curvature or next(iter(forms))) not in forms:
            raise InputError(
                f"The {name} curvature is too large for {problem.network.size:,} parameters and "
                f"{problem.rows:,} rows; use {' or '.join(forms)}."
            )
        size = forms[name].size
        draws = require_count("draws", self.draws, 0, MOST_VALUES // size)
        usual = int(np.clip(MOST_HELD // size, 20, 4_000))
        return replace(super().checked(problem), curvature=name, draws=draws or usual)


def form_of(problem: Problem, curvature: str) -> Form | None:
    """None if it does not fit."""
    network = problem.network
    names = [name for name in network.parameters if name not in network.scales]
    names = names if curvature == "full" else network.last_layer
    size = sum(math.prod(network.parameters[name].shape) for name in names)
    every = problem.rows * problem.likelihood.functions
    if curvature == "diagonal":
        return Form(names, size, True, every * size > MOST_WORK / 200)
    for count in [every, *[problem.rows] * (problem.rows >= ROWS_TO_SKETCH * size)]:
        side = min(count, size)
        if side <= LONGEST_SIDE and side * size <= MOST_HELD and count * size * side <= MOST_WORK:
            return Form(names, size, False, count < every)
    return None


def fit(problem: Problem, seed: int, options: Options) -> Posterior:
    from ppl_compare.methods.training.modes import modes

    began = time.monotonic()
    z, trained = modes(problem, seed, options.training(options.restarts), "laplace")
    record = trained.record(
        "laplace", seed, began, {"curvature": options.curvature, **trained.settings}
    )
    posterior = around(problem, z[trained.best], options, record)
    record = replace(posterior.record, seconds=time.monotonic() - began)
    return replace(posterior, record=record, groups={"training": trained.trace})


def around(problem: Problem, z: np.ndarray, options: Options, record: Record) -> Posterior:
    from ppl_compare.methods.torch_scope import isolated
    from ppl_compare.methods.training.curvature import deviations

    form, centre = form_of(problem, str(options.curvature)), problem.bound.parameters(NUMPY, z)
    assert form is not None
    with isolated(problem.network, record.seed, options.device):
        rng = generator(record.seed, "laplace")
        moves = deviations(problem, centre, *form, options.draws, rng)
    draws = {name: (centre[name] + move)[None] for name, move in moves.items()}
    for name in problem.likelihood.priors:
        draws[name] = np.broadcast_to(centre[name], (1, options.draws, len(centre[name])))
    weights = {name: np.asarray(centre[name]) for name in problem.network.parameters}
    found = LinearisedPosterior(problem.bound, problem.encoding, draws, record, mode=weights)
    return _moved_outwards(problem, found) if problem.encoding.labels else found


def _moved_outwards(problem: Problem, found: LinearisedPosterior) -> Posterior:
    """By a multiple of the last layer's own weights, which multiplies the logits."""
    mode, likelihood, table = found.mode, problem.likelihood, problem.network.parameters
    last = [table[name] for name in problem.network.last_layer]
    squares = sum(np.square(mode[p.name] / p.sd / mode.get(p.scale or "", 1)).sum() for p in last)

    def moved(posterior: Posterior, stretch: float) -> Posterior:
        shifted = {p.name: posterior.draws[p.name] + stretch * mode[p.name] for p in last}
        return replace(posterior, draws={**posterior.draws, **shifted})

    rows = spaced(problem.rows, max(ELBO_VALUES // ELBO_DRAWS // likelihood.outputs, 200))
    some, x = found.take(draws=slice(ELBO_DRAWS)), problem.data.x[rows]
    f = some.at(x)[0]
    change = moved(some.take(draws=0), 1.0).at(x)[0] - f[:1]

    def loss(stretch: float) -> float:
        fit = likelihood.log_prob(NUMPY, f + stretch * change, problem.y[rows], {}).mean()
        return (1 + stretch) ** 2 * squares / 2 - problem.rows * fit

    stretch = float(minimize_scalar(loss, bounds=(0, MOST_STRETCH), options={"xatol": 1e-3}).x)
    record = replace(found.record, settings={**found.record.settings, "stretch": 1 + stretch})
    return replace(moved(found, stretch), record=record)
