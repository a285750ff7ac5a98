"""Threads for work that releases the interpreter lock: NumPy on large arrays, and XLA."""

import atexit
import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Value = TypeVar("Value")


SHARED_CORES = 4  # one for each chain, so that the last cell of a grid can use idle cores
shared = ContextVar("shared", default=False)

_blas_lock, _blas_limit, _blas_holders = threading.Lock(), ExitStack(), 0


def cores() -> int:
    """The cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, SHARED_CORES) if shared.get() else count or 1


def collect_seldom() -> None:
    """For a process that the package owns. Python would spend seconds on the back ends' objects."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def sharing_the_machine() -> Iterator[None]:
    """Few threads, and one for each sum, whose rounding would otherwise depend on their number."""
    token = shared.set(True)
    try:
        with one_blas_thread():
            yield
    finally:
        shared.reset(token)


def thread_map(work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """`work` on each item, in order, with BLAS held to one thread so that cores are not shared."""
    if len(items) <= 1:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(min(cores(), len(items)))
    try:
        with one_blas_thread():
            return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit belongs to the whole process, so the last thread to leave restores it."""
    global _blas_holders
    with _blas_lock:
        if not _blas_holders:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if not _blas_holders:
                _blas_limit.close()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
