"""The methods, by name.

A built-in method is a module with:

- `Options`, a frozen dataclass whose `checked(problem)` refuses what it cannot fit;
- `fit(problem, seed, options)`, which gives a `Posterior`;
- `REVISION`, which goes up whenever stored fits must no longer be reused or resumed;
- for a fit that can be continued, `can_go_on(stored, options)`. Its `fit` then also takes a
  `checkpoint` function, and its `Options` a posterior to `resume`.

The modules import their back ends, so they are loaded only when a fit is asked for.
"""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from ppl_compare.errors import InputError, unknown
from ppl_compare.methods.registered import RegisteredMethod
from ppl_compare.posterior.posterior import Posterior

METHODS = {
    "dropout": "ppl_compare.methods.dropout",
    "meanfield": "ppl_compare.methods.meanfield",
    "hmc": "ppl_compare.methods.hmc",
    "mixture": "ppl_compare.methods.mixture",
    "gp": "ppl_compare.methods.gp",
    "map": "ppl_compare.methods.map",
    "ensemble": "ppl_compare.methods.ensemble",
    "laplace": "ppl_compare.methods.laplace",
    "lowrank": "ppl_compare.methods.lowrank",
    "langevin": "ppl_compare.methods.langevin",
}
RESERVED = ("dropout", "meanfield", "hmc", "mixture", "gp")  # the others give way to a user's own
# The order in which "all" tries them, by their usual cost; any that is not listed comes last.
CHEAPEST_FIRST = ("gp", "map", "laplace", "ensemble", "langevin", "meanfield", "dropout", "lowrank")
# Those that a second process may fit beside the reference, with the module that loads the back end.
TRAINED = {
    "dropout": "ppl_compare.methods.training.tuning",
    "meanfield": "ppl_compare.methods.training.guides",
    "mixture": METHODS["mixture"],
}
REGISTERED: dict[str, RegisteredMethod] = {}
PLUGINS = "ppl_compare.methods"  # the group of entry points


class Method(NamedTuple):
    options: Callable[..., Any]
    revision: int | str
    fit: Callable[..., Posterior]
    can_go_on: Callable[[Posterior, Any], bool] | None = None


def register_method(name: str, fit: Callable[..., Any], *, revision: int = 1) -> None:
    """Add a method of inference, for `fit`, `compare`, `grid`, `benchmark` and `assert_faithful`.

    Args:
        name: letters, digits and underscores. It takes the place of a built-in "map", "ensemble",
            "laplace", "lowrank" or "langevin".
        fit: a function `fit(joint, seed, **options)`, which returns draws of a `Joint`'s z,
            (draw, size) or (chain, draw, size), or of its named sites. Or a training loop
            `fit(net, prior, rows, **options)`, which returns or yields modules. Either may wrap
            them in a `Draws`, with its own status.
        revision: raise it to have stored fits made again. They are anyway when any code or value
            that the function reaches has changed.
    """
    require_method_name(name, RESERVED)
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


def is_built_in(name: str) -> bool:
    if name in RESERVED or name not in METHODS:
        return name in RESERVED
    return name not in REGISTERED and name not in entry_points(group=PLUGINS).names


def method_for(name: str, options: Mapping[str, Any]) -> Method:
    """The method, if it knows each of the options by name."""
    if not isinstance(name, str) or (name not in METHODS and name not in known_methods()):
        raise unknown("method", name, known_methods())
    if is_built_in(name):
        module = importlib.import_module(METHODS[name])
        method = Method(
            module.Options, module.REVISION, module.fit, getattr(module, "can_go_on", None)
        )
        valid = [field.name for field in fields(module.Options)]
    else:
        if name not in REGISTERED:
            register_method(name, entry_points(group=PLUGINS)[name].load())
        registered = REGISTERED[name]
        method = Method(registered.options, registered.revision, registered.fit)
        valid = registered.known_options(options)
    for option in options:
        if option not in valid:
            raise unknown(f"{name} option", option, valid)
    return method
