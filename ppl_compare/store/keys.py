"""The hash under which a fit is stored."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from ppl_compare.data.dataset import fingerprint
from ppl_compare.data.problem import reading_of
from ppl_compare.data.tables.table import as_array
from ppl_compare.methods import user_code
from ppl_compare.methods.plan import Plan
from ppl_compare.posterior.record import REFERENCE

# These say how far a fit goes, not which fit it is.
NOT_IN_KEY = ("budget", "resume", "tolerance", "rivals")


def digest(*parts: object) -> str:
    def describe(value: object) -> str:
        if not hasattr(type(value), "__array__"):  # such as an option that is a function
            return user_code.fingerprint(value)
        names = [*map(str, getattr(value, "columns", ()))]  # data frames are matched by these
        return fingerprint(as_array(value, "The options"), *map(np.array, names))

    return hashlib.sha256(json.dumps(parts, default=describe).encode()).hexdigest()[:32]


def rounded(probes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For a key. The last bits of a computed point depend on the processor."""
    parts = {name: np.frexp(x) for name, x in probes.items()}
    return {name: np.ldexp(np.rint(m * 2.0**32), e - 32) for name, (m, e) in parts.items()}


def key_of(plan: Plan) -> str:
    """A hash of all that shapes the fit or its predictions."""
    reading = reading_of(plan.problem.encoding)
    return digest(key_of_draws(plan), reading) if reading else key_of_draws(plan)


def key_of_draws(plan: Plan) -> str:
    """Without how new rows are read."""
    given = {each: getattr(plan.options, each.name) for each in fields(plan.options)}
    options = {
        each.name: value
        for each, value in given.items()
        if each.name not in NOT_IN_KEY and not (each.metadata.get("optional") and value is None)
    }
    if plan.name == REFERENCE and options["probes"]:
        options["probes"] = rounded(options["probes"])
    if blocks := plan.problem.data.blocks:  # which tuning holds out together
        options["blocks"] = [blocks.kind, blocks.codes]
    return digest(plan.problem.fingerprint, plan.name, plan.method.revision, plan.seed, options)
