"""A reference's chains on the Dask workers that have nothing else to do.

The worker that holds the cell never waits long: what a borrowed one has not finished in time, it
does itself. So a worker that is slow, busy again or dead costs a little time, and no draw.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ppl_compare.methods.sampling.spread import in_threads, on_behalf
from ppl_compare.parallel import cores

WORTH_SENDING = 0.1  # seconds that all the chains' jobs take; less is lost in the sending
PATIENCE = 2  # times as long as its own share took


class Borrowing:
    """A `Spread`, for use within a Dask task."""

    def __init__(self) -> None:
        from distributed import get_client

        self.client, self.seconds = get_client(), 0.0
        self.problem: Any = None  # a future, so that the rows are sent once

    def __call__(self, mover: Any, jobs: Sequence[tuple]) -> list[Any]:
        idle = self._idle() if self.seconds >= WORTH_SENDING and len(jobs) > cores() else []
        slots, sent = cores() + len(idle), {}
        for slot, worker in enumerate(idle, cores()):
            if share := range(slot, len(jobs), slots):
                sent[share] = self._send(worker, mover, [jobs[index] for index in share])
        own = [index for index in range(len(jobs)) if not any(index in share for share in sent)]
        began = time.monotonic()
        found = dict(zip(own, in_threads(mover, [jobs[index] for index in own]), strict=True))
        took = time.monotonic() - began
        self.seconds, deadline = took * len(jobs) / len(own), time.monotonic() + PATIENCE * took
        for share, future in sent.items():
            with suppress(Exception):  # of Dask's many kinds; a fault in the job recurs below
                left = max(deadline - time.monotonic(), WORTH_SENDING)
                found |= zip(share, future.result(timeout=left), strict=True)
        late = [index for index in range(len(jobs)) if index not in found]
        found |= zip(late, in_threads(mover, [jobs[index] for index in late]), strict=True)
        return [found[index] for index in range(len(jobs))]

    def _idle(self) -> list[str]:
        return sorted(worker for worker, tasks in self.client.processing().items() if not tasks)

    def _send(self, worker: str, mover: Any, jobs: list[tuple]) -> Any:
        if self.problem is None:
            self.problem = self.client.scatter([mover.landscape.problem], hash=False)[0]
        key = f"chains-{uuid.uuid4().hex}"
        arguments = type(mover), self.problem, mover.seed, _Opaque(jobs)
        return self.client.submit(_run, *arguments, key=key, workers=[worker])


class _Opaque:
    """Dask would take the tuples in a list for tasks, and rebuild them."""

    def __init__(self, jobs: list[tuple]) -> None:
        self.jobs = jobs


def _run(kind: Any, problem: Any, seed: int, packed: _Opaque) -> list[Any]:
    return on_behalf(kind, problem, seed, packed.jobs)
