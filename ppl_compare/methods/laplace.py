"""The linearised Laplace approximation (MacKay 1992; Immer et al. 2021), around `map`'s mode.

u has the precision I + Σ_rows Jᵀ Λ J, where J is f's Jacobian and Λ the likelihood's curvature.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count, unknown
from ppl_compare.methods import map as mode
from ppl_compare.methods.training.options import MOST_VALUES
from ppl_compare.model.namespace import NUMPY
from ppl_compare.posterior.linearised import LinearisedPosterior
from ppl_compare.posterior.posterior import Posterior
from ppl_compare.posterior.record import Record
from ppl_compare.seeds import generator

REVISION = 1
CURVATURES = ("full", "last-layer", "diagonal")  # the last is the last layer's
LONGEST_SIDE, MOST_HELD, MOST_WORK = 6_000, 5e7, 2e12  # of a matrix; values; multiplications
ROWS_TO_SKETCH = 10  # for each parameter, from which one random direction a row is enough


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
    record = replace(record, seconds=time.monotonic() - began)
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
    return LinearisedPosterior(problem.bound, problem.encoding, draws, record, mode=weights)
