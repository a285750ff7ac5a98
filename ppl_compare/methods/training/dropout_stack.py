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
from ppl_compare.methods.kernels import backprop
from ppl_compare.methods.torch_scope import draw
from ppl_compare.methods.training.balance import rescaling
from ppl_compare.methods.training.loop import Schedule, Trained, full_data_loss, train
from ppl_compare.methods.training.options import TrainingOptions
from ppl_compare.methods.training.rates import Candidate
from ppl_compare.methods.training.starts import first_log_parameters, natural_units
from ppl_compare.model.networks.base import Masks
from ppl_compare.model.networks.layers import Layers
from ppl_compare.model.torch_namespace import TORCH, tensor

SCHEDULE = Schedule("dropout", rate=0.12)


class DropoutStack:
    """One network for each fold and candidate. A row of `values` holds u in natural units, then
    the logarithms of the likelihood's parameters."""

    def __init__(self, problem: Problem, choices: Sequence[Candidate], rows: torch.Tensor) -> None:
        """`rows` (fold, row) lists what each fold trains on."""
        self.problem, self.rows, self.per_fold = problem, rows, len(choices)
        self.bound, network = problem.bound, problem.network
        self.x, self.y = tensor(problem.x), tensor(problem.y)
        replicas = [*choices] * len(rows)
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
                log_scales[:, row.span], units[:, row.span], decay[:, row.span] = (
                    np.log(scale),
                    0,
                    0,
                )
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
        self.tuned = backprop.for_stack(self.bound, len(replicas))

    def start(self) -> torch.Tensor:
        start = 0.5 * draw(torch.randn, self.penalty.shape)
        start[:, self.bound.network.size :] = tensor(first_log_parameters(self.problem))
        return start

    def train(self, options: TrainingOptions, schedule: Schedule) -> Trained:
        return train(
            self.start(),
            self.gradient,
            self.objective,
            self.bound.network,
            self.rows.shape[1],
            options,
            schedule,
            self.balance,
        )

    def balance(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        factors, saved = rescaling(self.bound.network, 0.5 * self.penalty * values.square())
        return factors * values, saved

    def parameters(self, values: torch.Tensor) -> dict[str, torch.Tensor]:
        """By name, for each replica."""
        return self.bound.parameters(TORCH, self.z(values))

    def z(self, values: torch.Tensor) -> torch.Tensor:
        u, own = values.tensor_split([self.bound.network.size], -1)
        return torch.cat([self.log_scales + self.units * u, own], -1)

    def loss(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """The objective of each replica, estimated on one batch with a mask for each row."""
        u, own = self.z(values).tensor_split([self.bound.network.size], -1)
        masks = self.masks(self._uniforms(len(batch)))
        estimate = self.log_likelihood if self.averaged is None else self._averaged_log_likelihood
        fit = estimate(values, self.rows[:, batch], masks).sum(-1)
        loss = 0.5 * (self.decay * u * u).sum(-1) - self.rows.shape[1] / len(batch) * fit
        return loss - self.bound.likelihood.log_prior(TORCH, own)

    def gradient(self, values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        """Of `loss`."""
        if self.tuned is None:
            with torch.enable_grad():
                values = values.detach().requires_grad_()
                return torch.autograd.grad(self.loss(values, batch).sum(), values)[0]
        torch.mul(values, self.to_weights, out=self.tuned.weights)
        masks = partial(self._unit_masks, self._uniforms(len(batch)))
        fit = self.tuned.of_likelihood(*self._take(self.rows[:, batch]), masks, self.averaged)
        gradient = (self.penalty * values).addcmul_(
            fit, self.to_weights, value=-self.rows.shape[1] / len(batch)
        )
        return self.tuned.less_own_prior(gradient)

    def objective(self, values: torch.Tensor) -> torch.Tensor:
        drawn = any(keep is not None and keep is not self.averaged for keep in self.keep)
        return full_data_loss(partial(self.loss, values), self.rows.shape[1], drawn)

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
        found = zip(self._unit_masks(uniforms), self.keep, self.bound.network.sites, strict=True)
        return [
            None if mask is None else (mask / keep if site.inverted else mask).mT
            for mask, keep, site in found
        ]

    def _averaged_log_likelihood(
        self, values: torch.Tensor, rows: torch.Tensor, masks: Masks
    ) -> torch.Tensor:
        network: Any = self.bound.network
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
            for keep, site in zip(self.keep, self.bound.network.sites, strict=True)
        ]

    def _take(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and targets (replica, row, column)."""
        take = torch.nn.functional.embedding  # the quickest of torch's ways to gather rows
        x, y = (
            take(rows, table)[:, None].expand(-1, self.per_fold, -1, -1).flatten(0, 1)
            for table in (self.x, self.y)
        )
        return x, y
