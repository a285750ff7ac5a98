"""The place of a torch module that no graph stands for. Only its draws are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ppl_compare.errors import InputError
from ppl_compare.model.namespace import Array, Namespace
from ppl_compare.model.networks.base import Masks, Network, Parameter, Site, Weights


@dataclass(frozen=True)
class Untraced(Network):
    name: str = "module"
    input_shape: Sequence[int] = ()
    tokens: Sequence[int] = ()

    def declare(self) -> Iterable[Parameter]:
        return ()

    @property
    def sites(self) -> tuple[Site, ...]:
        return ()

    def apply(self, xp: Namespace, weights: Weights, x: Array, masks: Masks = ()) -> Array:
        raise InputError(f"The {self.name} has no graph, so it cannot be fitted.")

    def describe(self) -> str:
        return f"an untraced {self.name}"
