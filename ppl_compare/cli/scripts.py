"""FILE.py:NAME on the command line."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import cloudpickle

from ppl_compare.api.selection import method_labels, method_names
from ppl_compare.errors import InputError
from ppl_compare.methods.registry import register_method


@contextmanager
def named(text: str) -> Iterator[Any]:
    """The object, or None. The file finds its neighbours, but does not run as `__main__`."""
    file, _, name = text.rpartition(":")
    if not (path := Path(file)).is_file() or path.suffix != ".py":
        raise InputError(f"{text!r} names no Python file; give FILE.py:NAME.")
    spec: Any = importlib.util.spec_from_file_location(f"script_{path.stem}", path.resolve())
    sys.modules[spec.name] = source = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(source)  # a grid's workers cannot import it by name
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [file]
    try:
        with redirect_stdout(sys.stderr):
            # Cached bytecode would miss an edit within the same second.
            exec(compile(path.read_bytes(), spec.origin, "exec"), vars(source))
            yield getattr(source, name, None)
    except (Exception, SystemExit) as error:  # the user's own code
        raise InputError(f"{text} failed with {type(error).__name__}: {error}; mend it.") from error
    finally:
        sys.argv = arguments


def methods(listed: str) -> list[str]:
    """The names in --methods. Each FILE.py:NAME is registered as NAME."""
    names: dict[str, str] = {}
    for text in method_labels(listed):
        name = text.rpartition(":")[2]
        if name != text or text.endswith(".py"):
            with named(text) as fit:
                pass
            if not callable(fit):
                raise InputError(
                    f"{text} is no function; name a fit(joint, seed) or a fit(net, prior, rows)."
                )
            register_method(name, fit)
        if names.setdefault(name, text) != text:
            raise InputError(f"{names[name]} and {text} have the same name; rename one.")
    return method_names([*names])
