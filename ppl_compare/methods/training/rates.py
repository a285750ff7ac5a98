"""The options that say which units are dropped, and how often."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ppl_compare.data.problem import Problem
from ppl_compare.errors import InputError, require_flag, require_fraction
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.model.fields import is_list
from ppl_compare.model.networks.base import Network

WEIGHT_SDS = (0.5, 1.4142, 4.0, 12.0)  # tried where the model leaves weight_sd to be learned


@dataclass(frozen=True)
class Candidate:
    rates: tuple[float, ...]  # at each of the network's sites
    weight_sd: float = 1.0  # stands in for a learned scale
    noise: tuple[float, ...] = ()  # for prediction, where it is tuned rather than trained


@dataclass(frozen=True)
class RateOptions(TrainingOptions):
    drop_rate: float | Sequence[float] | None = None  # left open; one for all; or one a layer
    drop_inputs: bool = False

    def checked(self, problem: Problem) -> Self:
        rate: Any = self.drop_rate
        if is_list(rate):
            convolutions = problem.network.undropped_layers
            if len(rate) != (layers := convolutions + len(problem.network.sites)):
                raise InputError(
                    f"drop_rate has {len(rate)} numbers but the network has {layers} weight "
                    "layers; give one for the inputs of each."
                )
            rate = tuple(require_fraction("drop_rate", r, allow_zero=True) for r in rate)
            if any(rate[:convolutions]):
                raise InputError("Only dense layers' inputs are dropped; give each convolution 0.")
            rate = rate[convolutions:]
        elif rate is not None:
            rate = require_fraction("drop_rate", rate, allow_zero=True)
        flag = require_flag("drop_inputs", self.drop_inputs)
        return replace(super().checked(problem), drop_rate=rate, drop_inputs=flag)

    def rates(self, network: Network, if_open: float) -> tuple[float, ...]:
        """At each of its sites."""
        rate = if_open if self.drop_rate is None else self.drop_rate
        if isinstance(rate, Sequence):
            return tuple(rate)
        return tuple(rate * (self.drop_inputs or not site.on_inputs) for site in network.sites)
