"""What is settled before training. It loads no back end, so a run can be planned without."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import FOLDS
from ppl_compare.errors import InputError, require_count, require_flag, require_fraction
from ppl_compare.methods.devices import Device
from ppl_compare.model.fields import is_list
from ppl_compare.model.networks.base import Network

MOST_RESTARTS, MOST_VALUES = 1_000, 10**9  # the second is draws × parameters
FREE_PRODUCTS = 100_000  # rows × parameters that cost less than the overhead of a step
WEIGHT_SDS = (0.5, 1.4142, 4.0, 12.0)  # tried where the model leaves weight_sd to be learned
IN_KEY_IF_GIVEN = {"optional": True}  # of an option that stored fits did not have
FIRST_SHARE = 0.2  # of y's spread: so low that the network tries to explain the data first


@dataclass(frozen=True)
class TrainingOptions:
    batch_size: int = 0  # 0: from the sizes of the network and the data
    max_steps: int = 110_000
    restarts: int = 4
    draws: int = 0  # 0: 4,000, or fewer where they would pass 200 MB
    device: str = "cpu"

    def checked(self, problem: Problem) -> Self:
        usual = max(256 if problem.rows < 20_000 else 1_024, FREE_PRODUCTS // problem.network.size)
        batch = require_count("batch_size", self.batch_size, 0) or usual
        if (device := Device.parse(self.device)).kind != "cpu":
            from ppl_compare.methods.torch_scope import torch_device

            torch_device(device)
        return replace(
            self,
            device=str(device),
            batch_size=min(batch, problem.rows),
            max_steps=require_count("max_steps", self.max_steps),
            restarts=require_count("restarts", self.restarts, most=MOST_RESTARTS),
            draws=self._draws(problem.network),
        )

    def _draws(self, network: Network) -> int:
        most = MOST_VALUES // network.size
        return require_count("draws", self.draws, 0, most) or network.affordable_draws


@dataclass(frozen=True)
class GuideOptions(TrainingOptions):
    start: Any = field(default=None, metadata=IN_KEY_IF_GIVEN)  # a z, for the guide's mean

    def checked(self, problem: Problem) -> Self:
        start = None if self.start is None else problem.vector(self.start, "start")
        return replace(super().checked(problem), start=start)


@dataclass(frozen=True)
class RateOptions(TrainingOptions):
    """They also say which units are dropped, and how often."""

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


@dataclass(frozen=True)
class ModeOptions:
    """Of the methods that begin by finding posterior modes."""

    batch_size: int = 0
    max_steps: int = TrainingOptions.max_steps
    device: str = "cpu"
    start: Any = field(default=None, metadata=IN_KEY_IF_GIVEN)  # a z, for the first restart

    def checked(self, problem: Problem) -> Self:
        if problem.rows < FOLDS and (problem.likelihood.size or problem.network.scales):
            raise InputError(
                f"{problem.rows} rows are too few to validate a noise or a prior scale on; give at "
                f"least {FOLDS}, or fix them in the model."
            )
        own = self.training(1).checked(problem)
        return replace(self, **{each.name: getattr(own, each.name) for each in fields(ModeOptions)})

    def training(self, restarts: int) -> GuideOptions:
        return GuideOptions(self.batch_size, self.max_steps, restarts, 0, self.device, self.start)


@dataclass(frozen=True)
class Candidate:
    rates: tuple[float, ...]  # at each of the network's sites
    weight_sd: float = 1.0  # stands in for a learned scale
    noise: tuple[float, ...] = ()  # for prediction, where it is tuned rather than trained


def candidates_at(network: Network, rates: Iterable[tuple[float, ...]]) -> list[Candidate]:
    """Each of the `rates` with each prior scale that is to be tried."""
    scales = WEIGHT_SDS if network.scales else (1.0,)
    return [Candidate(each, scale) for each in rates for scale in scales]


def natural_units(problem: Problem) -> np.ndarray:
    """For each entry of u, the change that moves f by about the target's own size."""
    return problem.network.natural_units(problem.x, problem.likelihood.output_scale(problem.y))


def units_of_z(problem: Problem) -> np.ndarray:
    """The natural units, or the prior's where they are smaller. They set starts and steps."""
    return np.concatenate([natural_units(problem).clip(max=1), np.ones(problem.likelihood.size)])


def first_log_parameters(problem: Problem) -> np.ndarray:
    """Of the likelihood."""
    return problem.likelihood.start(problem.y, FIRST_SHARE)
