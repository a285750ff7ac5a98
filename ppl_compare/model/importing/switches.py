"""Which of a module's dropout is on, with all else as at prediction.

A module asks `self.training` at several places in its code: to drop units, but also to update
statistics, to augment its inputs or to skip its last step. Each place is a switch of its own here.
It is on only if a trial shows that the module then draws more dropout masks.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from ppl_compare.errors import InputError, unknown
from ppl_compare.model.importing.masking import MASKS, NOISES, probability_of
from ppl_compare.model.importing.states import IDENTITY, States

THRESHOLDS = ("lt", "le", "gt", "ge", "floor", "sigmoid")  # which make a mask of uniform noise
RATES = ("p", "dropout_p", "dropout")  # the arguments of a GPU's fused kernels


class Site(NamedTuple):
    module: str  # by its name in the network
    rate: float | None  # None for a mask that is made by hand from uniform noise


class Census(TorchDispatchMode):
    """The dropout of one call on so many rows.

    A mask with one value a row is dropout only if it masks one value a row. Otherwise it is
    stochastic depth, or chooses an augmentation.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows, self.inside = rows, [""]
        self.sites: list[Site] = []
        self.random: list[str] = []  # the module of each random operator, of any kind
        self._waiting: dict[tuple, Site] = {}  # by the shape of a draw that may yet be a mask

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        found, name = function(*arguments, **(keywords or {})), function.overloadpacket.__name__
        shape = getattr(found, "shape", None)
        for_units = shape is not None and shape.numel() not in (1, self.rows)
        if name in MASKS:
            kept = probability_of(name, arguments)
            rate = None if kept is None else round(1 - float(torch.as_tensor(kept).mean()), 6)
            if rate is not None and for_units:
                self.sites.append(Site(self.inside[-1], rate))
            else:
                self._waiting[tuple(found.shape)] = Site(self.inside[-1], rate)
        elif torch.Tag.nondeterministic_seeded in function.tags:
            given = dict(zip((each.name for each in function._schema.arguments), arguments))  # noqa: B905
            given |= keywords or {}
            rate = next((given[key] for key in RATES if isinstance(given.get(key), float)), 0)
            if rate and given.get("train") is not False:
                self.sites.append(Site(self.inside[-1], rate))
        elif shape is not None and (site := self._waiting.get(tuple(shape))):
            alike = [getattr(each, "shape", None) for each in arguments[:2]] == [shape] * 2
            used = name.rstrip("_")
            if (used == "mul" and alike) if site.rate else (used in THRESHOLDS and for_units):
                self.sites.append(self._waiting.pop(tuple(shape)))
        self.random += [self.inside[-1]] * (name in MASKS | NOISES)
        return found


class Switches:
    def __init__(self, root: nn.Module, states: States, chosen: Sequence[str] | None) -> None:
        """`chosen` names the submodules in which anything random is on."""
        self.states, self.chosen = states, chosen
        self.names = {id(module): name for name, module in root.named_modules()}
        self.allowed = {id(each) for each in states.modules}
        if chosen is not None:
            known = dict(root.named_modules(remove_duplicate=False))
            for name in chosen:
                if name not in known:
                    raise unknown("submodule", name, [each for each in known if each])
            self.allowed = {id(each) for name in chosen for each in known[name].modules()}
        self.sites: list[Site] = []
        self.left_off: list[str] = []  # the modules whose dropout its owner has switched off
        self.unused: list[str] = []  # those that are random in train mode, but drop no units
        self.switched: set[int] = set()  # the modules that have met a place that is on
        self._on: dict[Hashable, bool] = {}
        self._met: dict[Hashable, None] = {}
        self._unknown = False  # how a place that has had no trial is set

    @contextmanager
    def applied(self) -> Iterator[None]:
        """torch keeps `training` in each module's dict, which a property of the class overrides."""

        def get(module: nn.Module) -> bool:
            if "training" not in vars(module):  # a scripted one, which has it elsewhere
                raise AttributeError("training")
            if vars(module)["training"] or vars(module).get(IDENTITY) not in self.allowed:
                return vars(module)["training"]
            frame = sys._getframe(1)
            if is_on := self._is_on(_place(frame.f_code, frame.f_lasti)):
                self.switched.add(vars(module)[IDENTITY])
            return is_on

        def put(module: nn.Module, mode: bool) -> None:
            vars(module)["training"] = mode

        self._set_scripted()
        nn.Module.training = property(get, put)  # type: ignore[assignment]
        try:
            yield
        finally:
            del nn.Module.training

    @contextmanager
    def off(self) -> Iterator[None]:
        """Within `applied`."""
        allowed, self.allowed = self.allowed, set()
        self._set_scripted()
        try:
            yield
        finally:
            self.allowed = allowed
            self._set_scripted()

    def _set_scripted(self) -> None:
        for each in self.states.modules:
            if isinstance(each, torch.jit.ScriptModule):  # its class is its only switch
                each.training = id(each) in self.allowed and self._is_on(each.original_name)

    def settle(self, run: Callable[[Census], object], rows: int) -> None:
        """`run` calls the module within the census, and raises if it gives no draw of the rows."""
        self._on, self._met, errors = {}, {}, list[Exception]()
        everyone = self.allowed

        def census() -> Census | None:
            try:
                with self.states.buffers_kept(), self._tracking(found := Census(rows)):
                    run(found)
            except Exception as error:  # the user's own code, which may raise anything
                errors.append(error)
                return None
            return found

        def count(found: Census | None) -> int:
            if found is None:
                return -1
            return len(found.sites) + len(found.random) * (self.chosen is not None)

        best, unused = census(), list[str]()
        while place := next((each for each in self._met if each not in self._on), None):
            # Places that are met only now may be needed with it, so they start on.
            self._on = dict.fromkeys(self._met, False) | self._on
            waiting, self._on[place], self._unknown = [*self._on], True, True
            trial, self._unknown = census(), False
            inner = [each for each in self._met if each not in waiting]
            self._on[place] = count(trial) > count(best)
            self._on |= dict.fromkeys(inner, self._on[place])
            if trial and best and not self._on[place]:
                unused += [name for name in trial.random if name not in best.random]
            for each in inner * self._on[place]:
                self._on[each] = False
                self._on[each] = count(census()) < count(trial)
            best = trial if self._on[place] else best
            for each in waiting[waiting.index(place) + 1 :]:
                del self._on[each]
        if best is None:
            raise errors[0]
        if self.chosen and not count(best):
            raise InputError(
                f"Nothing in {', '.join(self.chosen)} is random, even in train mode; name other "
                "submodules in dropout, or leave it out."
            )
        self.sites, self.unused = best.sites, [*dict.fromkeys(unused)]
        own = self.states.stay_training or self.states.were_training
        if self.chosen is None and own and own != everyone:  # mixed modes are its owner's choice
            self.allowed = own | {id(m) for m in self.states.modules if not self._drops(m)}
            if (theirs := census()) and theirs.sites:
                off = (site.module for site in best.sites if site not in theirs.sites)
                self.sites, self.left_off = theirs.sites, [*dict.fromkeys(off)]
            else:
                self.allowed = everyone

    def _drops(self, module: nn.Module) -> bool:
        return self.names.get(id(module), "") in {site.module for site in self.sites}

    def _is_on(self, place: Hashable) -> bool:
        self._met[place] = None
        return self._on.get(place, self._unknown)

    @contextmanager
    def _tracking(self, census: Census) -> Iterator[None]:
        def enter(module: nn.Module, *_: Any) -> None:
            census.inside.append(self.names.get(id(module), census.inside[-1]))

        def leave(*_: Any) -> None:
            census.inside.pop()

        with ExitStack() as scope:
            scope.enter_context(nn.modules.module.register_module_forward_pre_hook(enter))
            scope.enter_context(nn.modules.module.register_module_forward_hook(leave))
            yield


@cache
def _place(code: CodeType, instruction: int) -> Hashable:
    """By its position in the source, which Python's rewriting of hot code leaves alone."""
    return code, next(islice(code.co_positions(), instruction // 2, None))
