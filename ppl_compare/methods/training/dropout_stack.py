"""Dropout's objective, for many networks at once.

With keep probability p and plain 0/1 masks z, it is

    −(N/B) Σ_batch log p(y | x, M·z) + Σ_layers p ‖M‖² / (2 s²) + ‖m‖² / (2 bias_sd²).

In the network's whitened vector u, the penalty is ½ Σ p u². Under a quadratic likelihood the last
layer's masks are averaged exactly: a rare drop would otherwise swamp the gradient's other terms.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ppl_compare.data.problem import Problem
from ppl_compare.methods.kernels.backprop import Backprop, is_dense, prior_slope
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.loop import Schedule, Stack, full_data_loss
from ppl_compare.methods.training.optimiser import rescaling
from ppl_compare.methods.training.options import Candidate, natural_units
from ppl_compare.model.networks.base import Masks
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, tensor

SCHEDULE = Schedule("dropout", rate=0.12)


class DropoutStack(Stack):
    """One network for each fold and candidate. A row of `values` holds u in natural units, then
    the logarithms of the likelihood's parameters."""

    def __init__(
        self, problem: Problem, choices: Sequence[Candidate], folds: torch.Tensor | None = None
    ) -> None:
        """`folds` (fold, row) lists what each trains on; by default, one has all the rows."""
        super().__init__(problem)
        self.folds = torch.arange(problem.rows)[None] if folds is None else folds
        self.rows = self.folds.shape[1]
        self._hold(choices)

    def _hold(self, choices: Sequence[Candidate]) -> None:
        problem, network, self.per_fold = self.problem, self.network, len(choices)
        replicas = [*choices] * len(self.folds)
        keep = 1 - np.array([replica.rates for replica in replicas])
        scale = np.array([[replica.weight_sd] for replica in replicas])
        # One probability where all replicas share it, so that they share one mask too.
        self.keep = [
            None if (p == 1).all() else tensor(p if np.ptp(p) else p[:1])[:, None, None]
            for p in keep.T
        ]
        exactly = type(network) is Layers and problem.likelihood.quadratic
        self.averaged = self.keep[-1] if exactly else None
        shape = (len(replicas), network.size)
        sd, decay, log_scales = np.zeros(shape), np.ones(shape), np.zeros(shape)
        units = np.tile(natural_units(problem), (len(replicas), 1))
        for row in network.parameters.values():
            if row.positive:
                log_scales[:, row.span] = np.log(scale)
                units[:, row.span] = decay[:, row.span] = 0
            else:
                sd[:, row.span] = row.sd * (scale if row.scale else 1)
                units[:, row.span] *= row.sd / sd[:, row.span]
        for index, site in enumerate(network.sites):
            if site.weights:
                decay[:, network.parameters[site.weights].span] = keep[:, [index]]
        for row in network.parameters.values():
            if row.site is not None:  # under an inverted mask, the weights are p M
                decay[:, row.span] = 1 / keep[:, [row.site]]
        units = np.minimum(units, 1)
        self.units, self.log_scales, self.decay = tensor(units), tensor(log_scales), tensor(decay)

        own = np.ones((len(replicas), problem.likelihood.size))
        self.to_weights = tensor(np.hstack([units * sd, own]))
        self.penalty = tensor(np.hstack([units**2 * decay, 0 * own]))
        self.written = (
            Backprop(network, problem.likelihood, len(replicas)) if is_dense(network) else None
        )

    def start(self) -> torch.Tensor:
        start = 0.5 * draw(torch.randn, self.penalty.shape)
        start[:, self.network.size :] = self.first_logs
        return start

    def balance(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        factors, saved = rescaling(self.network, 0.5 * self.penalty * values.square())
        return factors * values, saved

    def parameters(self, values: torch.Tensor) -> dict[str, torch.Tensor]:
        """By name, for each replica."""
        return self.bound.parameters(TORCH, self.z(values))

    def z(self, values: torch.Tensor) -> torch.Tensor:
        u, own = values.tensor_split([self.network.size], -1)
        return torch.cat([self.log_scales + self.units * u, own], -1)

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """The objective of each replica, estimated on one batch with a mask for each row."""
        u, own = self.z(values).tensor_split([self.network.size], -1)
        masks = self.masks(self._uniforms(len(batch)))
        estimate = self.log_likelihood if self.averaged is None else self._averaged_log_likelihood
        fit = estimate(values, self.folds[:, batch], masks).sum(-1)
        loss = 0.5 * (self.decay * u * u).sum(-1) - self.rows / len(batch) * fit
        return loss - self.bound.likelihood.log_prior(TORCH, own)

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        if self.written is None:
            return super().gradient(values, batch)
        torch.mul(values, self.to_weights, out=self.written.weights)
        masks = partial(self._unit_masks, self._uniforms(len(batch)))
        fit = self.written.of_likelihood(*self._take(self.folds[:, batch]), masks, self.averaged)
        gradient = (self.penalty * values).addcmul_(
            fit, self.to_weights, value=-self.rows / len(batch)
        )
        if (likelihood := self.bound.likelihood).size:
            own = slice(self.network.size, None)
            gradient[:, own].sub_(prior_slope(likelihood, self.written.weights[:, own]))
        return gradient

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        drawn = any(keep is not None and keep is not self.averaged for keep in self.keep)
        return full_data_loss(partial(self.loss, values), self.rows, drawn)

    def log_likelihood(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> torch.Tensor:
        """(replica, row), for `rows` (fold, row)."""
        return self.bound.log_likelihood(TORCH, self.parameters(values), *self._take(rows), masks)

    def f_and_y(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each (replica, row, output)."""
        x, y = self._take(rows)
        return self.bound.f(TORCH, self.parameters(values), x, masks), y

    def masks(self, uniforms: Iterable[torch.Tensor | None]) -> Masks:
        """(replica, row, unit) for each site, from uniform numbers (unit, row)."""
        found = zip(self._unit_masks(uniforms), self.keep, self.network.sites, strict=True)
        return [
            None if mask is None else (mask / keep if site.inverted else mask).mT
            for mask, keep, site in found
        ]

    def _averaged_log_likelihood(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> torch.Tensor:
        network: Any = self.network
        keep: Any = self.averaged
        weights, (x, y), last = self.parameters(values), self._take(rows), network.depth - 1
        h = network.last_inputs(TORCH, weights, x, masks)
        mean = network.sums(weights, last, keep * h, ())
        variance = keep * (1 - keep) * weights[f"w{last}"].square().mT @ h.square()
        return self.bound.likelihood.expected_log_prob(TORCH, mean.mT, variance.mT, y, weights)

    def _unit_masks(
        self, uniforms: Iterable[torch.Tensor | None], group: slice | None = None
    ) -> Masks:
        """Replicas share their random numbers, which is cheaper and sharpens their comparison."""
        return [
            None
            if keep is None or uniform is None
            else ((keep[group] if group and len(keep) > 1 else keep) - uniform).ceil_()
            for keep, uniform in zip(self.keep, uniforms, strict=True)
        ]

    def _uniforms(self, rows: int) -> list[torch.Tensor | None]:
        return [
            None if keep is None or keep is self.averaged else draw(torch.rand, (site.units, rows))
            for keep, site in zip(self.keep, self.network.sites, strict=True)
        ]

    def _take(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and targets (replica, row, column)."""
        take = torch.nn.functional.embedding  # the quickest of torch's ways to gather rows
        x, y = (
            take(rows, table)[:, None].expand(-1, self.per_fold, -1, -1).flatten(0, 1)
            for table in (self.x, self.y)
        )
        return x, y
