"""A time by which a fit must end. One that it cuts short is kept, as not converged."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

Clock = Callable[[], float]  # in seconds
ENDING = 0.25  # the share of its time in which a fit winds down


@dataclass
class Deadline:
    end: float = math.inf
    clock: Clock = time.monotonic
    has_cut: bool = False


_current: ContextVar[Deadline] = ContextVar("deadline")


@contextmanager
def within(seconds: float, clock: Clock = time.monotonic) -> Iterator[None]:
    token = _current.set(Deadline(clock() + seconds, clock))
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Deadline:
    return _current.get(Deadline())


def left() -> float:
    return (own := current()).end - own.clock()


def countdown(share: float = 1.0) -> Callable[[], float]:
    """For a step that may take this share of what is left: 1, and near its end falling to 0."""
    own, allowed = current(), max(share * left(), 1e-9)
    end = own.clock() + allowed

    def room() -> float:
        if allowed == math.inf or (found := (end - own.clock()) / (ENDING * allowed)) >= 1:
            return 1.0
        own.has_cut = True
        return max(found, 0.0)

    return room


def has_passed() -> bool:
    """The caller then stops."""
    own = current()
    own.has_cut |= (passed := left() <= 0)
    return passed
