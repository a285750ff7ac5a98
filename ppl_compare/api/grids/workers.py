"""Where cells run: in local processes, or on the workers of a Dask scheduler.

Both take cells while they have `room`, and hand back rows from `finished`. A worker that dies
costs its own cell at most.
"""

import time
import uuid
import warnings
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppl_compare.api.grids.cell import INTERNAL_FAULT, Cell, Row, failure, run_cell
from ppl_compare.api.worker import processes
from ppl_compare.errors import InputError
from ppl_compare.methods import user_code
from ppl_compare.store.files import write_bytes
from ppl_compare.version import __version__

PATIENCE = 30  # seconds to wait for a scheduler, and then for its first worker
LONG_PATIENCE = 600  # for new workers when all have gone; a batch queue may be replacing them
POLL_SECONDS = 0.2
DIED = {
    "error": f"{INTERNAL_FAULT}: the worker died, perhaps for want of memory; "
    "run the grid again, with fewer workers if it recurs."
}


class Processes:
    """Each worker is a pool of its own, for a death breaks the whole of a pool."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.idle: list[Any] = []
        self.busy: dict[Any, tuple[int, Any]] = {}

    @property
    def room(self) -> bool:
        return len(self.busy) < self.count

    def submit(self, ticket: int, cell: Cell) -> None:
        from loky import BrokenProcessPool

        while self.idle:
            with suppress(BrokenProcessPool):  # it died while it had nothing to do
                pool = self.idle.pop()
                self.busy[pool.submit(run_cell, cell)] = ticket, pool
                return
        pool = processes()
        self.busy[pool.submit(run_cell, cell)] = ticket, pool

    def finished(self) -> tuple[int, Row]:
        from loky import BrokenProcessPool

        future = next(iter(wait(self.busy, return_when=FIRST_COMPLETED).done))
        ticket, pool = self.busy.pop(future)
        if isinstance(error := future.exception(), BrokenProcessPool):
            pool.shutdown(kill_workers=True)
            return ticket, DIED
        self.idle.append(pool)
        return ticket, failure(error) if error else future.result()

    def close(self) -> None:
        for pool in (*self.idle, *(pool for _, pool in self.busy.values())):
            pool.shutdown(kill_workers=True)


def _run_packed(content: bytes) -> Row:
    with user_code.unpacked(content) as cell:
        return run_cell(cell)


class Cluster:
    """Dask gives a dead worker's cell to another, which goes on from the shared folder."""

    def __init__(self, address: str, folder: Path) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                'A scheduler needs Dask; install it with pip install "distributed>=2025.1".'
            ) from None
        self.dask, self.busy = distributed, dict[Any, int]()
        try:
            self.client = distributed.Client(address, timeout=PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address}; start one with `dask scheduler`, and "
                "give the address that it prints."
            ) from error
        try:
            self._check_workers(folder)
        except BaseException:
            self.client.close()
            raise

    @property
    def room(self) -> bool:
        # One cell more than the workers, so that a new worker finds something to do.
        return len(self.busy) <= self._workers()

    def submit(self, ticket: int, cell: Cell) -> None:
        # A worker may be unable to import the user's modules, or hold older ones.
        content = user_code.packed(cell, [cell.registered, cell.options])
        future = self.client.submit(_run_packed, content, key=f"cell-{uuid.uuid4().hex}")
        self.busy[future] = ticket

    def finished(self) -> tuple[int, Row]:
        staffed = time.monotonic()
        while not (future := next((each for each in self.busy if each.done()), None)):
            time.sleep(POLL_SECONDS)
            if self._workers():
                staffed = time.monotonic()
            elif time.monotonic() > staffed + LONG_PATIENCE:
                raise InputError(
                    "The Dask scheduler has lost all its workers; start some, and run the same "
                    "grid to go on."
                )
        ticket = self.busy.pop(future)
        try:
            return ticket, future.result()
        except self.dask.KilledWorker:
            return ticket, DIED
        except Exception as error:
            self._workers()  # a lost scheduler is no fault of the cell's
            return ticket, failure(error)

    def close(self) -> None:
        self.client.close()

    def _workers(self) -> int:
        try:
            return len(self.client.nthreads())
        except (OSError, RuntimeError, AttributeError) as error:
            raise InputError(
                "The Dask scheduler was lost; start it again, and run the same grid to go on."
            ) from error

    def _check_workers(self, folder: Path) -> None:
        try:
            self.client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise InputError(
                "The Dask scheduler has no workers; start some with "
                "`dask worker ADDRESS --nthreads 1`."
            ) from None
        if max(self.client.nthreads().values()) > 1:
            warnings.warn(
                "A Dask worker fits one cell at a time, whatever its threads; start more workers "
                "with --nthreads 1 to use the cluster fully.",
                stacklevel=5,
            )
        mark = folder / f".{uuid.uuid4().hex}.tmp"

        def look() -> tuple[str | None, bool]:
            try:
                from ppl_compare import __version__ as theirs
            except ImportError:
                return None, False
            return theirs, mark.exists()

        write_bytes(mark, b"")
        try:
            answers = self.client.run(look)
        finally:
            mark.unlink()
        for worker, (version, shared) in answers.items():
            if version != __version__:
                raise InputError(
                    f"The worker {worker} lacks ppl-compare {__version__}; install it."
                )
            if not shared:
                raise InputError(
                    f"The worker {worker} does not see {folder}; choose a folder that has the same "
                    "path on every machine."
                )
