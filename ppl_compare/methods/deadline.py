"""A time after which a fit is given up. Nothing is kept of it, so no result depends on a clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_end: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTimeError(Exception):
    pass


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _end.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _end.reset(token)


def check() -> None:
    if time.monotonic() >= _end.get():
        raise OutOfTimeError
