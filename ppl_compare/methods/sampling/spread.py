"""Where a sampler's chains run: in threads, or wherever the caller has arranged.

A chain's moves are a pure function of its job, so the draws are the same anywhere.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ppl_compare.data.problem import Problem
from ppl_compare.methods.devices import Device
from ppl_compare.parallel import one_blas_thread, thread_map

# From a mover, which is a `Sampler` or a `Pool`, and its jobs, to what its `moved` gives for each.
Spread = Callable[[Any, Sequence[tuple]], list[Any]]


def in_threads(mover: Any, jobs: Sequence[tuple]) -> list[Any]:
    return thread_map(lambda job: mover.moved(*job), jobs)


_spread: ContextVar[Spread] = ContextVar("spread", default=in_threads)
_latest: dict[tuple, Any] = {}  # the mover that this process last made for another


def each_chain(mover: Any, jobs: Sequence[tuple]) -> list[Any]:
    on_cpu = mover.landscape.device.platform == "cpu"
    return (_spread.get() if on_cpu else in_threads)(mover, jobs)


@contextmanager
def spreading(spread: Spread) -> Iterator[None]:
    token = _spread.set(spread)
    try:
        yield
    finally:
        _spread.reset(token)


def on_behalf(kind: Any, problem: Problem, seed: int, jobs: Sequence[tuple]) -> list[Any]:
    """In another process than the mover's own."""
    from ppl_compare.methods.sampling.landscape import Landscape
    from ppl_compare.methods.sampling.model import jax_device

    if (mover := _latest.get(key := (kind, problem.fingerprint, seed))) is None:
        with one_blas_thread():
            mover = kind.of(Landscape.of(problem, jax_device(Device.parse("cpu"))), seed)
        _latest.clear()
        _latest[key] = mover
    return [mover.moved(*job) for job in jobs]
