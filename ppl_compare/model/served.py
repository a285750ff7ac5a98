"""Draws of a network as one torch module, from the user's inputs to f in the user's units."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.likelihoods.base import Units
from ppl_compare.model.networks.base import NUDGE, Masks, Weights
from ppl_compare.model.torch_namespace import TORCH


class Inputs(NamedTuple):
    """The number of the user's columns, and then the fields of an `Encoding`."""

    columns: int
    used: Sequence[int]
    indicates: Sequence[int]
    fill: Sequence[float]
    mean: Sequence[float]
    sd: Sequence[float]


class Served(nn.Module):
    """It has buffers only, and draws no random number. `torch.export` makes it self-contained.

    The likelihood's parameters, such as `noise_sd`, are buffers of shape (draw, 1, output).
    """

    def __init__(
        self,
        bound: BoundModel,
        inputs: Inputs,
        units: Units,
        weights: Weights,
        masks: Masks,
        mode: Weights,
        parameters: Mapping[str, np.ndarray],
        kept: list[int],
        draws: int,
    ) -> None:
        super().__init__()
        self.bound, self.columns, self.kept, self.draws = bound, inputs.columns, kept, draws
        levels = np.array(inputs.indicates, float)
        encoding = {"levels": np.where(levels < 0, np.nan, levels), "fill": inputs.fill}
        encoding |= {
            "x_mean": inputs.mean,
            "x_sd": inputs.sd,
            "f_mean": units.mean,
            "f_sd": units.sd,
        }
        self.encoding = _Buffers(encoding, torch.float64)
        self.weights, self.mode = _Buffers(weights, torch.float32), _Buffers(mode, torch.float32)
        self.sites = len(masks)
        own = {site: mask[:, None] for site, mask in enumerate(masks) if mask is not None}
        self.masks = _Buffers(own, torch.float32)
        self.register_buffer("used", torch.tensor(inputs.used, device="cpu"))
        for name, values in parameters.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32, device="cpu"))

    def forward(self, x: Tensor) -> Tensor:
        """f (draw, row, output), as `Posterior.functions` gives it."""
        return self.all_functions(x)[..., : self.bound.likelihood.outputs]

    def all_functions(self, x: Tensor) -> Tensor:
        """With any further ones after them, such as a heteroscedastic model's log noise sds."""
        network, rows = self.bound.network, self._encoded(x)
        weights, masks, units = self.weights.table(), self.masks.table(), self.encoding.table()
        with nullcontext() if x.device.type == "cpu" else x.device:
            if mode := {name: value.double() for name, value in self.mode.table().items()}:
                nudged = {n: mode[n] + NUDGE * (w.double() - mode[n]) for n, w in weights.items()}
                here = network.apply(TORCH, mode, rows.double())
                outputs = here + (network.apply(TORCH, mode | nudged, rows.double()) - here) / NUDGE
            else:
                rows = rows.to(next(iter(weights.values())).dtype)
                outputs = network.apply(TORCH, weights, rows, [*map(masks.get, range(self.sites))])
            f = self.bound.likelihood.to_f(TORCH, outputs) * units["f_sd"] + units["f_mean"]
        return f.to(torch.promote_types(x.dtype, torch.float32)).expand(self.draws, -1, -1)

    def _encoded(self, x: Tensor) -> Tensor:
        """A missing value, or a category that the training rows lack, is filled in."""
        table, used = self.encoding.table(), self.get_buffer("used")
        rows = (x.flatten(1) if x.ndim > 1 else x[:, None]).to(table["fill"].dtype)
        if rows.shape[1] != self.columns:
            raise InputError(
                f"Each row has {rows.shape[1]:,} values; give the {self.columns:,} input columns."
            )
        chosen = rows[:, used]
        marks = (chosen == table["levels"]).to(rows.dtype)
        seen = torch.zeros_like(rows).index_add(1, used, marks)[:, used] > 0
        chosen = torch.where(table["levels"].isnan(), chosen, torch.where(seen, marks, torch.nan))
        return (torch.where(chosen.isnan(), table["fill"], chosen) - table["x_mean"]) / table[
            "x_sd"
        ]


class _Buffers(nn.Module):
    """By position, for a buffer's own name may not hold a dot, as a traced parameter's does."""

    def __init__(self, values: Mapping[Any, Iterable], dtype: torch.dtype) -> None:
        super().__init__()
        self.names = [*values]
        for index, each in enumerate(values.values()):
            self.register_buffer(
                str(index), torch.tensor(np.array(each), dtype=dtype, device="cpu")
            )

    def table(self) -> dict[Any, Tensor]:
        return {name: getattr(self, str(index)) for index, name in enumerate(self.names)}
