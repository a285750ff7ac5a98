"""The ways of fitting. A method is one module with an `Options` class and a `fit` function.

Its `REVISION` goes up whenever the same inputs would give other draws, so that no stored fit is
reused or resumed by mistake. The modules import their back ends, so they are loaded only when a
fit is asked for.
"""

import importlib
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.fingerprints import row_fingerprint
from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_count, unknown
from ppl_compare.methods.registered import RegisteredMethod
from ppl_compare.model.spec import Model
from ppl_compare.numerics import default_errstate
from ppl_compare.posterior.posterior import Posterior

REFERENCE = "hmc"
METHODS = {
    "dropout": "ppl_compare.methods.dropout",
    "meanfield": "ppl_compare.methods.meanfield",
    REFERENCE: "ppl_compare.methods.hmc",
    "mixture": "ppl_compare.methods.mixture",
    "gp": "ppl_compare.methods.gp",
}
REGISTERED: dict[str, RegisteredMethod] = {}
PLUGINS = "ppl_compare.methods"  # the group of entry points

# Pyro's handlers, torch's settings and the global generators belong to the whole process.
_one_fit_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Plan:
    """A fit whose inputs have all been checked."""

    problem: Problem
    method: str
    seed: int
    options: Any
    revision: int | str
    function: Callable[..., Posterior]

    def run(self, *checkpoint: Callable[[Posterior], Any]) -> Posterior:
        with _one_fit_at_a_time:
            posterior = self.function(self.problem, self.seed, self.options, *checkpoint)
        return self.attached(posterior)

    def attached(self, posterior: Posterior) -> Posterior:
        """With the rows that it was fitted to."""
        record = replace(posterior.record, rows=row_fingerprint(self.problem.x, self.problem.y))
        return replace(posterior, record=record, train=self.problem.data)


class Method(NamedTuple):
    options: Callable[..., Any]
    revision: int | str
    fit: Callable[..., Posterior]


def register_method(name: str, fit: Callable[..., Any], *, revision: int = 1) -> None:
    """Add a method of inference, for `fit`, `compare`, `grid` and `assert_faithful`.

    `fit(joint, seed, **options)` is given a `Joint`, and returns draws of its z, (draw, size) or
    (chain, draw, size); or those in a `Draws`, with its own status. A stored fit is reused until
    `revision`, or any code or value that the function reaches, changes.
    """
    require_method_name(name, METHODS)
    if not callable(fit):
        raise InputError(f"A method is a function fit(joint, seed), not a {type(fit).__name__}.")
    REGISTERED[name] = RegisteredMethod(name, fit, revision)


def require_method_name(name: object, taken: Iterable[str]) -> None:
    """It also names a file, beside data.nc, on systems that ignore letter case."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a method; use letters, digits and underscores.")
    if name.lower() in {"data", *map(str.lower, taken)}:
        raise InputError(f"The name {name!r} is taken; choose another.")


def known_methods() -> list[str]:
    return list({**METHODS, **REGISTERED, **dict.fromkeys(entry_points(group=PLUGINS).names)})


def method_for(name: str, options: Mapping[str, Any]) -> Method:
    """The method, if it knows each of the options by name."""
    if not isinstance(name, str) or (name not in METHODS and name not in known_methods()):
        raise unknown("method", name, known_methods())
    if name in METHODS:
        module = importlib.import_module(METHODS[name])
        method = Method(module.Options, module.REVISION, module.fit)
        valid = [field.name for field in fields(module.Options)]
    else:
        if name not in REGISTERED:
            register_method(name, entry_points(group=PLUGINS)[name].load())
        registered = REGISTERED[name]
        method = Method(registered.options, registered.revision, registered.fit)
        valid = list(
            dict.fromkeys(
                [*(options if registered.takes_any_option else registered.parameters), "device"]
            )
        )
    for option in options:
        if option not in valid:
            raise unknown(f"{name} option", option, valid)
    return method


def plan(problem: Problem, name: str, seed: int, options: Mapping[str, Any]) -> Plan:
    seed, method = require_count("seed", seed, minimum=0), method_for(name, options)
    checked = method.options(**options).checked(problem)
    return Plan(problem, name, seed, checked, method.revision, method.fit)


@default_errstate
def fit(model: Model, data: Dataset, method: str, *, seed: int = 0, **options: Any) -> Posterior:
    """Fit `model` to every row of `data` by "dropout", "meanfield", "hmc", "mixture" or "gp".

    The options are those of the method's `Options`, listed in docs/python.md; others are refused.
    """
    return plan(Problem.pose(model, data), method, seed, options).run()
