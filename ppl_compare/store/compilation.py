"""JAX's cache of compiled samplers, which spares a later process several seconds."""

import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ppl_compare.data.download import cache_folder


def configure_jax() -> None:
    """JAX's settings are global, so only a process that the package owns may call this."""
    # JAX would otherwise take most of a GPU's memory, which torch and other workers need too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    folder = cache_folder() / "compiled"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            remove_damaged(folder)


def remove_damaged(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one that a kill or a full disk cut short."""
    from_time = stamp.stat().st_mtime_ns if (stamp := folder / "checked").exists() else 0
    (began := folder / "checking").touch()
    for entry in folder.glob("*-cache"):
        if entry.stat().st_ctime_ns >= from_time and not _is_whole(entry):
            entry.unlink(missing_ok=True)
    began.replace(stamp)


def _is_whole(entry: Path) -> bool:
    content = entry.read_bytes()
    for codec in ("zlib", "compression.zstd", "zstandard"):  # JAX uses the best that is installed
        with suppress(Exception):  # each has errors of its own
            return bool(import_module(codec).decompress(content))
    return False
