"""A time after which a fit is given up. Nothing is kept of it, so no result depends on a clock."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Clock = Callable[[], float]  # in seconds
_end: ContextVar[tuple[float, Clock]] = ContextVar("end", default=(math.inf, time.monotonic))


class OutOfTimeError(Exception):
    pass


@contextmanager
def within(seconds: float, clock: Clock = time.monotonic) -> Iterator[None]:
    token = _end.set((clock() + seconds, clock))
    try:
        yield
    finally:
        _end.reset(token)


def check() -> None:
    end, clock = _end.get()
    if clock() >= end:
        raise OutOfTimeError
