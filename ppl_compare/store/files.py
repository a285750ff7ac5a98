"""Writing a file whole or not at all, and saying what is wrong with one that cannot be read."""

import os
import signal
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppl_compare.errors import InputError

FORMAT = 3
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class NewerFormatError(InputError):
    """The file is sound, and must not be treated as damaged."""


def write_bytes(path: Path, *parts: bytes | memoryview) -> None:
    """Through a scratch file, which takes the place of `path` once it is whole."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path} cannot be written: {error.strerror or error}. Free some space or choose "
        "another folder; what was stored before is intact."
    )


@contextmanager
def reading(path: Path, faults: tuple[type[Exception], ...] = DAMAGE) -> Iterator[None]:
    """Report whatever goes wrong inside as damage to `path`."""
    try:
        yield
    except NewerFormatError:
        raise
    except faults as error:
        fault, first = ("damaged", "delete it and ") if path.exists() else ("missing", "")
        raise InputError(
            f"{path} is {fault}; restore it, or {first}run the comparison again."
        ) from error


def check_format(description: Mapping[str, Any], path: Path) -> None:
    if description["format"] > FORMAT:
        raise NewerFormatError(
            f"{path} has format {description['format']}, newer than the format {FORMAT} that this "
            "version reads; upgrade ppl-compare."
        )


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """It takes effect after the block. Within pandas and NumPy it could be swallowed."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
