"""The options of the methods that train. They load no back end, so a run can be planned without."""

from dataclasses import dataclass, replace
from typing import Self

from ppl_compare.data.problem import Problem
from ppl_compare.data.splits import FOLDS
from ppl_compare.errors import InputError, require_count
from ppl_compare.methods.devices import Device
from ppl_compare.model.networks.base import Network

MOST_RESTARTS, MOST_VALUES = 1_000, 10**9  # the second is draws × parameters
FREE_PRODUCTS = 100_000  # rows × parameters that cost less than the overhead of a step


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
class ModeOptions:
    """Of the methods that begin by finding posterior modes."""

    batch_size: int = 0
    max_steps: int = TrainingOptions.max_steps
    device: str = "cpu"

    def checked(self, problem: Problem) -> Self:
        if problem.rows < FOLDS and (problem.likelihood.size or problem.network.scales):
            raise InputError(
                f"{problem.rows} rows are too few to validate a noise or a prior scale on; give at "
                f"least {FOLDS}, or fix them in the model."
            )
        own = self.training(1).checked(problem)
        return replace(self, batch_size=own.batch_size, max_steps=own.max_steps, device=own.device)

    def training(self, restarts: int) -> TrainingOptions:
        return TrainingOptions(self.batch_size, self.max_steps, restarts, device=self.device)
