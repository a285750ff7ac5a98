"""What a module computes before its first random number is the same in every draw."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ppl_compare.model.importing.switches import Census


def before_any_chance(run: Callable[[Census], object], rows: int) -> list[nn.Module]:
    """The outermost submodules that are called once, and return before anything is drawn."""
    census, calls, done, starts = Census(rows), Counter[nn.Module](), list[nn.Module](), []

    def enter(module: nn.Module, *_: Any) -> None:
        calls[module] += 1
        starts.append(len(done))

    def leave(module: nn.Module, *_: Any) -> None:
        start = starts.pop()
        if starts and not (census.random or census.sites):
            done[start:] = [module]

    with ExitStack() as scope:
        scope.enter_context(nn.modules.module.register_module_forward_pre_hook(enter))
        scope.enter_context(nn.modules.module.register_module_forward_hook(leave))
        run(census)
    return [each for each in done if calls[each] == 1]


class Prefix:
    """For one batch: the outputs of those modules, which only its first draw computes."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self.modules = modules
        self._known: dict[nn.Module, tuple[Any, Any, list[int]]] = {}

    def reuse(self) -> None:
        """Until the modules' attributes are next reset."""
        for module in self.modules:
            vars(module)["forward"] = self._remembering(module, module.forward)

    @contextmanager
    def reused(self) -> Iterator[None]:
        with ExitStack() as scope:
            for module in self.modules:
                scope.enter_context(mock.patch.dict(vars(module)))
            self.reuse()
            yield

    def _remembering(self, module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def remembered(*arguments: Any, **keywords: Any) -> Any:
            if module not in self._known:
                lent = forward(*arguments, **keywords)
                self._known[module] = cloned(lent), lent, _versions(lent)
            kept, lent, versions = self._known[module]
            if _versions(lent) != versions:  # a later step has written to it
                lent = cloned(kept)
                self._known[module] = kept, lent, _versions(lent)
            return lent

        return remembered


def cloned(found: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, found)


def _versions(found: Any) -> list[int]:
    return [each._version for each in pytree.tree_leaves(found) if torch.is_tensor(each)]
