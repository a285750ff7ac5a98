"""A ReLU whose corner is rounded, on which HMC's trajectories keep their energy."""

import dataclasses
from typing import Any

import jax

from ppl_compare.model.namespace import Array, Namespace


def ramp(a: Any) -> Any:
    """0 below a = 0, a²/2 up to a = 1, and a − 1/2 from there."""
    slope = a.clip(0, 1)
    return slope * (slope * -0.5 + a)


_ramp = jax.custom_jvp(ramp)
_ramp.defjvps(lambda tangent, _, a: tangent * a.clip(0, 1))


def rounded(xp: Namespace, corner: Array) -> Namespace:
    """With each ReLU rounded over the width `corner`."""
    unit = _ramp if isinstance(corner, jax.Array) else ramp
    return dataclasses.replace(xp, relu=lambda a: corner * unit(a / corner + 0.5))
