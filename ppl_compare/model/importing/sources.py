"""Draws on a user's own batches: from a module, an ensemble of them, or any function that draws."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import product
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ppl_compare.errors import InputError
from ppl_compare.model.importing import outputs, plain
from ppl_compare.model.importing.batches import Batch, on_device
from ppl_compare.model.importing.caller import Caller, Output, brief, likelihood_of, meant
from ppl_compare.model.importing.masking import generators_kept, seed_all
from ppl_compare.model.importing.prefix import Prefix, before_any_chance, cloned
from ppl_compare.model.importing.selection import DRAW, INPUT, PLAIN
from ppl_compare.model.importing.switches import Census, Site
from ppl_compare.model.importing.tape import Head, Tape

Parts = dict[str, torch.Tensor]
Found = dict[tuple[str, str], Any]  # by its kind, and an output's path or a layer's name


class Member:
    """One module or function. Each row of a draw has masks of its own, as in a user's loop."""

    def __init__(self, net: Any, output: Output, dropout: Sequence[str] | None) -> None:
        self.caller = Caller(net, output, dropout) if isinstance(net, nn.Module) else None
        self.net, self.output = self.caller.module if self.caller else net, output
        self.name = self.caller.name if self.caller else getattr(net, "__name__", "function")
        self.device = self.caller.device if self.caller else None
        self.prefix: list[nn.Module] = []
        self.shared: set[str] = set()
        self.dtype: torch.dtype | None = None  # of its floats, if it refuses the batch's own
        self.key: Any = None  # of the one tensor in a mapping, if it takes that alone
        self.layers = plain.Layers()
        self.examples: list[Parts] = []  # the first draws on the batch that it settled on

    def settle(self, batch: Batch) -> None:
        """Learn its dropout, its outputs, and what its draws have in common."""
        errors, caller = [], self.caller
        are_whole = torch.is_tensor(batch.inputs) and torch.equal(
            batch.inputs.long().to(batch.inputs), batch.inputs
        )
        usual = caller.dtype if caller else torch.get_default_dtype()
        items = batch.inputs.items() if isinstance(batch.inputs, Mapping) else ()
        keys = [key for key, each in items if torch.is_tensor(each)]
        ways = product([None, *keys * (len(keys) == 1)], (None, usual, *[torch.long] * are_whole))
        for self.key, self.dtype in ways:
            try:
                if caller:
                    caller.switches.settle(lambda census: self._once(batch, census), len(batch.y))
                found = self._once(batch)
                break
            except InputError:
                raise
            except Exception as error:  # the user's own code, which may raise anything
                errors.append(error)
        else:
            raise InputError(
                f"The {self.name} fails on the first batch, with {brief(errors[0])}. Give the "
                "batches that its own evaluation takes."
            ) from errors[0]
        own = outputs.by_row(found, len(batch.y), self.name)
        self.shared = {path for path, v in outputs.tensors(found) if v.ndim and path not in own}
        self.typed = likelihood_of(found, self.output)
        self.usual = outputs.usual(self._parts(found, batch), self.shared)
        if caller:
            with self._running(), caller.switches.off():
                self.layers = plain.layers(self.net, lambda: self._first_output(batch))
            prefix = before_any_chance(lambda census: self._once(batch, census), len(batch.y))
            self.prefix = prefix if prefix and self._is_unchanged_by(prefix, batch) else []

    def passes(
        self, batch: Batch, count: int, seed: int, kept: Callable[[Found], Any], plainly: bool
    ) -> list[Any]:
        """What is `kept` of each of so many draws; the module may write to it in the next.

        If `plainly`, a pass with the dropout off comes first, with the inputs of its `layers`.
        """
        prefix, found = Prefix(self.prefix), list[Any]()

        def one(kind: str, layers: Sequence[str] = ()) -> None:
            if self.caller:
                self.caller.states.reset()  # it may keep a mask, or a state, between calls
                prefix.reuse()
            with plain.inputs_of(self.net, layers) as seen:
                parts = self._parts(self._called(inputs), batch)
            named = ((kind, parts), (INPUT, seen))
            found.append(kept({(k, name): v for k, own in named for name, v in own.items()}))

        with self._running():
            inputs = self._inputs(batch)
            if plainly and self.caller:
                seed_all(seed, self.device)
                with self.caller.switches.off(), plain.DropoutOff():
                    one(PLAIN, self.layers.names)
            seed_all(seed, self.device)
            for _ in range(count):
                one(DRAW)
        return found

    def draws(self, batch: Batch, count: int) -> list[Parts]:
        found = self.passes(batch, count, 0, cloned, False)
        return [{path: values for (_, path), values in each.items()} for each in found]

    def in_train_mode(self, batch: Batch) -> list[str] | None:
        """The submodules to put in train mode for its draws; None if that would do more."""
        if not (caller := self.caller):
            return []
        caller.switches.switched.clear()
        wanted = self.draws(batch, 1)[0][self.usual[0].path]
        on = caller.switches.switched | caller.states.stay_training
        names = [name for name, each in self.net.named_modules() if id(each) in on]
        with suppress(Exception), caller.states.buffers_kept(), self._running():
            seed_all(0, self.device)
            with caller.switches.off(), plain.in_modes(self.net, names):
                return names if torch.equal(self._first_output(batch), wanted) else None
        return None

    def trained_part(self, batch: Batch, paths: Sequence[str]) -> Head:
        """What leads from the inputs of the layer `cut` to these outputs, with its dropout on."""
        with self._running(), Tape(self.net, str(self.layers.cut)) as tape:
            parts = self._parts(self._called(self._inputs(batch)), batch)
            return tape.leading_to([parts[path] for path in paths])

    def _first_output(self, batch: Batch) -> torch.Tensor:
        return self._parts(self._called(self._inputs(batch)), batch)[self.usual[0].path]

    def couples_rows(self, batch: Batch) -> bool:
        """Whether its output for the first row changes with the others of its settled batch."""
        rows = len(batch.y)

        def first_only(values: torch.Tensor) -> torch.Tensor:
            return values[[0] * rows] if values.shape[:1] == (rows,) else values

        alone = batch._replace(inputs=pytree.tree_map_only(torch.Tensor, first_only, batch.inputs))
        a, b = (each[0][self.usual[0].path][0] for each in (self.examples, self.draws(alone, 1)))
        return not torch.allclose(a, b, 1e-3, 1e-3 * float(a.abs().max()), equal_nan=True)

    def _is_unchanged_by(self, prefix: list[nn.Module], batch: Batch) -> bool:
        """A module may also pass things on by its attributes, which a skipped call would not."""

        def second(modules: list[nn.Module]) -> Parts:
            self.prefix = modules
            return self.draws(batch, 2)[-1]

        with suppress(Exception):
            quick, plain = second(prefix), second([])
            return all(torch.equal(quick[path], values) for path, values in plain.items())
        return False

    def _once(self, batch: Batch, census: Census | None = None) -> Any:
        with self._running():
            inputs = self._inputs(batch)
            with census or nullcontext():
                found = self._called(inputs)
            outputs.by_row(found, len(batch.y), self.name)
            return found

    def _running(self) -> AbstractContextManager:
        return self.caller.running() if self.caller else _as_it_is()

    def _inputs(self, batch: Batch) -> Any:
        is_keyed = self.key is not None and isinstance(batch.inputs, Mapping)
        return on_device(
            batch.inputs[self.key] if is_keyed else batch.inputs, self.device, self.dtype
        )

    def _called(self, inputs: Any) -> Any:
        inputs = cloned(inputs)  # it may write to them
        if hasattr(inputs, "to_dict") and not _takes(self.net, inputs):  # a batch of graphs
            inputs = inputs.to_dict()
        if isinstance(inputs, tuple) and _takes(self.net, *inputs):
            found = self.net(*inputs)
        elif isinstance(inputs, Mapping) and (keywords := _keywords(self.net, inputs)):
            found = self.net(**keywords)
        else:
            found = self.net(inputs)
        return meant(found, self.output)

    def _parts(self, found: Any, batch: Batch) -> Parts:
        return outputs.by_row(found, len(batch.y), self.name, self.shared)


class Source:
    """The members of an ensemble are each run as at prediction, but for any `dropout`."""

    def __init__(self, net: Any, output: Output, dropout: Sequence[str] | None) -> None:
        self.is_ensemble = isinstance(net, list | tuple | nn.ModuleList)
        nets = [*net] if self.is_ensemble else [net]
        if not nets or not all(callable(each) and not isinstance(each, type) for each in nets):
            raise InputError(
                "The network must be a trained nn.Module, a list of them, or a function from a "
                f"batch's inputs to one draw, not a {type(net).__name__}."
            )
        if dropout is not None and not all(isinstance(each, nn.Module) for each in nets):
            raise InputError("dropout names a module's submodules; leave it out for a function.")
        dropout = () if self.is_ensemble and dropout is None else dropout
        self.members = [Member(each, output, dropout) for each in nets]
        self.lead, self.is_module = (
            self.members[0],
            not self.is_ensemble and isinstance(net, nn.Module),
        )
        self.name = f"ensemble of {self.lead.name}" if self.is_ensemble else self.lead.name

    @property
    def sites(self) -> list[Site]:
        return self.lead.caller.switches.sites if self.lead.caller else []

    @property
    def unused(self) -> list[str]:
        return self.lead.caller.switches.unused if self.lead.caller else []

    @property
    def size(self) -> int:
        """Of a function, whose cost is unknown, it is taken to be large."""
        own = self.lead.net.parameters() if self.lead.caller else None
        return sum(each.numel() for each in own) if own else sys.maxsize

    def settle(self, batch: Batch) -> bool:
        """Whether any member's draws vary."""

        def varies(member: Member) -> bool:
            member.settle(batch)
            member.examples = member.draws(batch, 3)
            first, *others = (parts[member.usual[0].path] for parts in member.examples)
            return not member.caller or not all(torch.equal(first, each) for each in others)

        return any([*map(varies, self.members)])


@contextmanager
def _as_it_is() -> Iterator[None]:
    with generators_kept(), torch.no_grad():
        yield


def _signature(net: Any) -> inspect.Signature:
    forward: Callable = net.forward if isinstance(net, nn.Module) else net
    try:
        return inspect.signature(forward)
    except ValueError:  # a scripted or built-in one
        return inspect.signature(lambda *arguments, **keywords: None)


def _takes(net: Any, *arguments: Any, **keywords: Any) -> bool:
    with suppress(TypeError):
        return bool(_signature(net).bind(*arguments, **keywords))
    return False


def _keywords(net: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it takes, for a batch may also hold ids or raw text; none if it takes it whole."""
    known = {key: value for key, value in inputs.items() if key in _signature(net).parameters}
    return next((own for own in ({**inputs}, known) if _takes(net, **own)), {})
