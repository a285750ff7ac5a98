"""A user's function as a hash of all that it can reach, and as bytes for another machine."""

import dis
import hashlib
import importlib.metadata
import importlib.util
import pickle
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from ppl_compare import progress
from ppl_compare.data.tables.table import as_array

CODE_PARTS = ("co_code", "co_consts", "co_names", "co_varnames", "co_exceptiontable")
CACHES = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")  # in the namespace of a class


def fingerprint(value: Any) -> str:
    """It changes with the code, files, defaults, closures and globals that `value` reaches.

    Installed libraries count by their version. What cannot be hashed gets a value that never
    recurs, so that no stored fit answers for it.
    """
    try:
        return _explored(value)[0]
    except Exception as error:  # pickling runs the user's own code
        name = getattr(value, "__qualname__", type(value).__name__)
        progress.notice(f"{name} cannot be fingerprinted ({error}), so no stored fit is reused.")
        return uuid.uuid4().hex


def packed(value: Any, function: Any) -> bytes:
    """`value`, with the code of each of the user's modules that `function` reaches."""
    with suppress(Exception), ExitStack() as by_value:
        hasher = _explored(function)[1]
        for module in hasher.modules.values():
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                by_value.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((value, hasher.modules if hasher.imports_late else {}))
    return cloudpickle.dumps((value, {}))  # by name, for a machine that has the modules


@contextmanager
def unpacked(content: bytes) -> Iterator[Any]:
    """The value. Meanwhile, imports within its functions find the modules that came with it."""
    value, modules = pickle.loads(content)
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(modules)
    try:
        yield value
    finally:
        for name, module in before.items():
            del sys.modules[name]
            sys.modules.update({name: module} if module else {})


class _Hasher:
    """Pickles into a hash, with code described by its content where pickle would give its name."""

    def __init__(self, root: Any) -> None:
        # A method's own package is the user's code, even where it is installed.
        own = isinstance(root, FunctionType) and not root.__closure__
        self.package = _top(root.__module__) if own else None
        self.seen: dict[int, tuple[int, Any]] = {}
        self.modules: dict[str, ModuleType] = {}  # the user's
        self.imports_late = False

    def digest(self, value: Any) -> str:
        total, describe = hashlib.sha256(), self._describe

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, each: Any) -> Any:
                return describe(each)

        pickler = Pickler(SimpleNamespace(write=total.update))
        pickler.fast = True  # no memo, whose layout depends on which equal objects are one
        pickler.dump(value)
        return total.hexdigest()

    def _describe(self, value: Any) -> Any:
        """None for what pickle writes well enough."""
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, sorted(value, key=repr)))
        if isinstance(value, CodeType):
            return [getattr(value, name) for name in CODE_PARTS]
        if isinstance(value, FunctionType | ModuleType | type):
            if id(value) in self.seen:
                return [self.seen[id(value)][0]]
            self.seen[id(value)] = len(self.seen), value
            if isinstance(value, FunctionType):
                return self._function(value)
            return self._class(value) if isinstance(value, type) else self._module(value)
        if hasattr(type(value), "detach"):  # a tensor's pickle holds its address
            return [str(value.dtype), as_array(value, "Its tensors")]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        wraps = callable(value) and hasattr(value, "__wrapped__")
        if wraps and not self._is_users(type(value).__module__):  # as jit and caches do
            return [type(value).__name__, value.__wrapped__]
        return None

    def _function(self, function: FunctionType) -> list[Any]:
        code, names = function.__code__, function.__globals__
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        parts = [code, function.__defaults__, function.__kwdefaults__, closure]
        if not self._is_users(names.get("__name__") or "__main__"):
            return [*parts, _version(names["__name__"])]
        steps = list(_instructions(code))
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        imported = [
            self._import(step.argval, names, listed.argval, level.argval)
            for level, listed, step in zip(steps, steps[1:], steps[2:], strict=False)
            if step.opname == "IMPORT_NAME"
        ]
        reached = {name: names[name] for name in sorted(used & names.keys())}
        return [*parts, vars(function), reached, imported, _source(code.co_filename)]

    def _class(self, kind: type) -> list[Any]:
        if not self._is_users(kind.__module__):
            return [kind.__module__, kind.__qualname__, _version(kind.__module__)]
        members = {name: value for name, value in vars(kind).items() if name not in CACHES}
        return [kind.__qualname__, kind.__bases__, members]

    def _module(self, module: ModuleType) -> list[Any]:
        if not self._is_users(module.__name__):
            return [module.__name__, _version(module.__name__)]
        names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
        return [names, _source(getattr(module, "__file__", None) or "")]

    def _import(self, name: str, names: dict[str, Any], listed: Any, level: int) -> Any:
        """What an import statement inside a function will find. Libraries are left unloaded."""
        spec = None if level else importlib.util.find_spec(_top(name))
        if not level and spec is None:
            return name
        if spec and _is_library(spec) and _top(name) != self.package:
            # Not its __version__, which is there only once it has been imported.
            return [name, _installed(_top(name)) or _source(spec.origin or "")]
        self.imports_late = True
        return importlib.__import__(name, names, None, listed or (), level)

    def _is_users(self, name: str) -> bool:
        module = sys.modules.get(name)
        if module is None or name == "__main__":
            return True
        spec = getattr(sys.modules.get(_top(name)), "__spec__", None)
        if _top(name) == "ppl_compare" or (_top(name) != self.package and _is_library(spec)):
            return False
        while name in sys.modules:  # with the packages above it
            self.modules[name], name = sys.modules[name], name.rpartition(".")[0]
        return True


def _explored(value: Any) -> tuple[str, _Hasher]:
    """Its hash, from a pass that imports nothing: an import alters a package that was hashed."""
    while True:
        loaded, hasher = len(sys.modules), _Hasher(value)
        found = hasher.digest(value)
        if len(sys.modules) == loaded or not hasher.imports_late:
            return found, hasher


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_library(spec: Any) -> bool:
    if spec is None:
        return False
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return place in ("built-in", "frozen") or any(
        Path(place).is_relative_to(folder) for folder in _library_folders()
    )


@cache
def _library_folders() -> list[str]:
    standard = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    return [*standard, *site.getsitepackages(), site.getusersitepackages()]


def _source(path: str) -> bytes:
    """Empty for code that has no file, as in a notebook."""
    return Path(path).read_bytes() if Path(path).is_file() else b""


def _version(module: str) -> str:
    top = _top(module)
    return str(getattr(sys.modules.get(top), "__version__", "")) or _installed(top)


def _installed(package: str) -> str:
    """The versions of the distributions that provide it, found without importing it."""
    names = () if package in sys.stdlib_module_names else _distributions().get(package, ())
    return " ".join(map(importlib.metadata.version, sorted(set(names))))


@cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


def _top(module: str) -> str:
    return module.partition(".")[0]
