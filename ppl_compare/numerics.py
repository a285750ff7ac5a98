"""NumPy's default handling of floating-point errors, whatever the caller has set."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def default_errstate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Densities underflow as a matter of course, which `np.seterr(all="raise")` would forbid."""

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        __tracebackhide__ = True
        with np.errstate(all="warn", under="ignore"):
            return function(*args, **kwargs)

    return wrapped
