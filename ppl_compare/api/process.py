"""A worker process of the package's own."""

import os
import signal
import threading
import time
import warnings
from typing import Any

from ppl_compare.parallel import collect_seldom
from ppl_compare.store.compilation import configure_jax


def one_process() -> Any:
    """An executor with a single worker, which ends with this process."""
    from loky import ProcessPoolExecutor

    # loky replaces a worker that has grown, as one does that loads both torch and JAX. That
    # frees memory and costs no work, but it warns of a leak, from a thread of its own.
    warnings.filterwarnings("ignore", "A worker .* memory leak", module=r"loky\.")
    return ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),))


def _start_worker(parent: int) -> None:
    def leave_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    configure_jax()
    collect_seldom()
    if os.name == "posix":
        threading.Thread(target=leave_with_the_parent, daemon=True).start()
