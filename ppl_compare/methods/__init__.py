"""The ways of fitting. A method is one module with an `Options` class and a `fit` function.

Its `REVISION` goes up whenever the same inputs would give other draws, so that no stored fit is
reused or resumed by mistake. The modules import their back ends, so they are loaded only when a
fit is asked for.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.problem import Problem
from ppl_compare.errors import require_count, unknown
from ppl_compare.model.spec import Model
from ppl_compare.posterior.posterior import Posterior

REFERENCE = "hmc"
METHODS = {
    "dropout": "ppl_compare.methods.dropout",
    "meanfield": "ppl_compare.methods.meanfield",
    REFERENCE: "ppl_compare.methods.hmc",
    "mixture": "ppl_compare.methods.mixture",
    "gp": "ppl_compare.methods.gp",
}


@dataclass(frozen=True)
class Plan:
    """A fit whose inputs have all been checked."""

    problem: Problem
    method: str
    seed: int
    options: Any
    revision: int
    run: Callable[..., Posterior]


def module_for(method: str, options: Mapping[str, Any]) -> ModuleType:
    """The method's module, if it knows each of the options by name."""
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, METHODS)
    module = importlib.import_module(METHODS[method])
    valid = [field.name for field in fields(module.Options)]
    for name in options:
        if name not in valid:
            raise unknown(f"{method} option", name, valid)
    return module


def plan(problem: Problem, method: str, seed: int, options: Mapping[str, Any]) -> Plan:
    seed, module = require_count("seed", seed, minimum=0), module_for(method, options)
    return Plan(
        problem,
        method,
        seed,
        module.Options(**options).checked(problem),
        module.REVISION,
        module.fit,
    )


def fit(model: Model, data: Dataset, method: str, *, seed: int = 0, **options: Any) -> Posterior:
    """Fit `model` to every row of `data` by "dropout", "meanfield", "hmc", "mixture" or "gp".

    The options are those of the method's `Options`, listed in docs/python.md; others are refused.
    """
    checked = plan(Problem.pose(model, data), method, seed, options)
    return checked.run(checked.problem, checked.seed, checked.options)
