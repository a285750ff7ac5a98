"""Draws of a network or a Gaussian process, from the user's inputs to f in the user's units.

These modules have buffers only, and draw no random number.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppl_compare.errors import InputError
from ppl_compare.model.bound import BoundModel
from ppl_compare.model.networks.base import NUDGE, Masks, Weights
from ppl_compare.model.networks.kernel import Kernel
from ppl_compare.model.torch_namespace import TORCH


class Buffers(nn.Module):
    """By position, for a buffer's own name may not hold a dot, as a traced parameter's does."""

    def __init__(self, values: Mapping[Any, Iterable], dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.names = [*values]
        for index, each in enumerate(values.values()):
            self.register_buffer(
                str(index), torch.tensor(np.array(each), dtype=dtype, device="cpu")
            )

    def table(self) -> dict[Any, Tensor]:
        return {name: getattr(self, str(index)) for index, name in enumerate(self.names)}


class Encoded(nn.Module):
    """It applies an `Encoding`. A subclass gives f in the network's units."""

    def __init__(self, bound: BoundModel, encoding: Any, draws: int) -> None:
        super().__init__()
        self.bound, self.columns, self.draws = bound, len(encoding.features), draws
        levels, units = (
            np.array(encoding.indicates, float),
            bound.likelihood.f_units(encoding.units),
        )
        table = {name: getattr(encoding, name) for name in ("fill", "x_mean", "x_sd")}
        table |= {"levels": np.where(levels < 0, np.nan, levels), **units._asdict()}
        self.encoding = Buffers(table, torch.float64)
        self.register_buffer("used", torch.tensor(encoding.used, device="cpu"))

    def forward(self, x: Tensor) -> Tensor:
        units = self.encoding.table()
        with nullcontext() if x.device.type == "cpu" else x.device:
            f = self.f(self.encoded(x)) * units["sd"] + units["mean"]
        return f.to(torch.promote_types(x.dtype, torch.float32)).expand(self.draws, -1, -1)

    def f(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def encoded(self, x: Tensor) -> Tensor:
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
        filled = torch.where(chosen.isnan(), table["fill"], chosen)
        return (filled - table["x_mean"]) / table["x_sd"]


class NetworkDraws(Encoded):
    """With a `mode`, the network is linearised around it."""

    def __init__(
        self,
        bound: BoundModel,
        encoding: Any,
        draws: int,
        weights: Weights,
        masks: Masks,
        mode: Weights,
    ) -> None:
        super().__init__(bound, encoding, draws)
        self.weights, self.mode, self.sites = Buffers(weights), Buffers(mode), len(masks)
        self.masks = Buffers({i: mask[:, None] for i, mask in enumerate(masks) if mask is not None})

    def f(self, rows: Tensor) -> Tensor:
        network, weights, masks = self.bound.network, self.weights.table(), self.masks.table()
        if mode := {name: value.double() for name, value in self.mode.table().items()}:
            nudged = {n: mode[n] + NUDGE * (w.double() - mode[n]) for n, w in weights.items()}
            here = network.apply(TORCH, mode, rows.double())
            outputs = here + (network.apply(TORCH, mode | nudged, rows.double()) - here) / NUDGE
        else:
            rows = rows.to(next(iter(weights.values())).dtype)
            outputs = network.apply(TORCH, weights, rows, [*map(masks.get, range(self.sites))])
        return self.bound.likelihood.to_f(TORCH, outputs)

    def with_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """f is worked out only if it has functions that no head gives."""
        weights, likelihood = self.weights.table(), self.bound.likelihood
        rows = self.encoded(x).to(next(iter(weights.values())).dtype)
        features: Any = self.bound.network.features(TORCH, weights, rows)
        return self(x) if likelihood.functions > likelihood.outputs else features[:, :0], features


class ProcessDraws(Encoded):
    """Each row has its own distribution, but the rows of a draw are no joint draw.

    `parts` has, for the draws that share a kernel, the Cholesky `root` of the training rows'
    covariance, the mean's `coefficients` (row, draw × output) and a `normal` (draw, 1, output).
    """

    def __init__(
        self,
        bound: BoundModel,
        encoding: Any,
        train: np.ndarray,
        parts: Sequence[tuple[Kernel, Mapping[str, np.ndarray]]],
        order: np.ndarray,
    ) -> None:
        super().__init__(bound, encoding, len(order))
        self.register_buffer("order", torch.tensor(order, device="cpu"))
        self.kernels = [replace(kernel, xp=torch) for kernel, _ in parts]
        self.parts: Any = nn.ModuleList(Buffers(own, torch.float64) for _, own in parts)
        self.register_buffer("rows", torch.tensor(train, dtype=torch.float64, device="cpu"))

    def f(self, rows: Tensor) -> Tensor:
        def draws(kernel: Any, root: Tensor, coefficients: Tensor, normal: Tensor) -> Tensor:
            cross = kernel.covariance(rows, self.rows)
            explained = torch.linalg.solve_triangular(root, cross.T, upper=False).square().sum(0)
            means = (cross @ coefficients).unflatten(1, (len(normal), -1)).transpose(0, 1)
            return means + (kernel.variance(rows) - explained).clip(0).sqrt()[:, None] * normal

        pairs = zip(self.kernels, self.parts, strict=True)
        return torch.cat([draws(kernel, **part.table()) for kernel, part in pairs])[
            self.get_buffer("order")
        ]
